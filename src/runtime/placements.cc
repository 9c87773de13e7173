// Where the steps of a plan run.
#include <algorithm>
#include <iterator>

#include "ferrule/error.h"
#include "runtime/binding.h"
#include "runtime/plan.h"

namespace ferrule::runtime {
namespace {

/// A segment whose arithmetic on sizes takes more memory than this is not bound just to be listed.
constexpr std::size_t kMaxHostBytes = std::size_t{16} << 20;

/// A tensor of which only the type and the shape may be used. None for strings and containers.
Tensor stand_in(DataType type, Shape shape) {
  static constexpr std::max_align_t kNothing{};
  if (type == DataType::String || is_container(type)) return {};
  return Tensor::view(type, std::move(shape), &kNothing);
}

/// None unless its sizes are the same in every run.
Tensor stand_in(const TensorInfo& input) {
  if (!input.shape) return {};
  Shape shape;
  for (const Dimension& axis : *input.shape) {
    if (!axis.size) return {};
    shape.push_back(*axis.size);
  }
  return stand_in(input.type, std::move(shape));
}

/// Elements that strides repeat count once.
std::uint64_t moved_bytes(const Command& command, const Binding& binding) {
  std::uint64_t total = 0;
  auto buffer = command.buffers.begin();
  for (const std::vector<Operand>* operands : {&command.call.inputs, &command.call.outputs}) {
    for (const Operand& operand : *operands) {
      const std::size_t id = *buffer++;
      if (!operand || binding.buffers[id].kind == Buffer::Kind::Constant) continue;
      std::uint64_t bytes = element_size(operand.type);
      for (std::size_t axis = 0; axis < operand.rank(); ++axis) {
        const int64_t size = operand.shape[axis];
        bytes *= operand.strides[axis] != 0 ? size : std::min<int64_t>(size, 1);
      }
      total += bytes;
    }
  }
  return total;
}

class Lister {
 public:
  Lister(const Plan& plan, std::span<const TensorInfo> inputs)
      : plan_(plan), inputs_(inputs), slots_(plan.slot_count) {}

  // NOLINTNEXTLINE(misc-no-recursion): the importer limits how deep bodies nest.
  std::vector<StepPlacement> list() && {
    for (const Segment& segment : plan_.segments) {
      if (!plan_.copier->is_remote() || !add_commands(segment)) add_steps(segment);
      for (const EagerStep& step : segment.eager_steps) {
        add(step, "plain", false);
        for (const auto& body : step.bodies) {
          std::ranges::move(Lister(*body, {}).list(), std::back_inserter(all_));
        }
      }
    }
    return std::move(all_);
  }

 private:
  const std::string& device_name(bool is_remote) const {
    return is_remote ? remote_name_ : host_name_;
  }

  template <class AnyStep>
  void add(const AnyStep& step, std::string_view kernel, bool is_remote) {
    all_.push_back(
        {step.name, std::string(step.op->name()), std::string(kernel), device_name(is_remote)});
  }

  void add_steps(const Segment& segment) {
    for (const Step& step : segment.steps) {
      if (step.kind == Step::Kind::Host) add(step, "shape", false);
      if (step.kind == Step::Kind::Concat) add(step, plan_.copier->name(), true);
      if (step.kind == Step::Kind::Kernel) add(step, step.kernel->name(), step.kernel->is_remote());
    }
  }

  /// None if the segment's sizes may differ from run to run, or if a run would fail on them.
  std::optional<Binding> bind(const Segment& segment) {
    try {
      for (const Segment::Input& input : segment.inputs) {
        if (input.slot < inputs_.size()) slots_[input.slot] = stand_in(inputs_[input.slot]);
        if (input.decides_shapes || !slots_[input.slot]) return std::nullopt;
      }
      Binding binding = Binding::bind(plan_, segment, slots_, budget_, [] {});
      for (std::size_t i = 0; i < binding.outputs.size(); ++i) {
        const auto& [type, shape] = binding.outputs[i];
        slots_[segment.outputs[i].slot] = stand_in(type, shape);
      }
      return binding;
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  /// Returns whether the segment could be bound.
  bool add_commands(const Segment& segment) {
    const std::optional<Binding> binding = bind(segment);
    if (!binding) return false;
    for (const Step& step : segment.steps) {
      if (step.kind == Step::Kind::Host) add(step, "shape", false);
    }
    for (const Command& command : binding->commands) {
      const Step* step = command.step;
      all_.push_back({step != nullptr ? step->name : "(output)",
                      std::string(step != nullptr ? step->op->name() : "Identity"),
                      std::string(command.kernel->name()), device_name(command.kernel->is_remote()),
                      moved_bytes(command, *binding)});
    }
    return true;
  }

  const Plan& plan_;
  const std::span<const TensorInfo> inputs_;
  const std::string remote_name_ = plan_.device->name();
  const std::string host_name_ = plan_.device->host().name();
  MemoryBudget budget_{kMaxHostBytes};
  std::vector<Tensor> slots_;
  std::vector<StepPlacement> all_;
};

}  // namespace

std::vector<StepPlacement> Plan::placements(std::span<const TensorInfo> inputs) const {
  return Lister(*this, inputs).list();
}

}  // namespace ferrule::runtime
