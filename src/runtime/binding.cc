#include "runtime/binding.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <ranges>
#include <utility>

#include "base/errors.h"
#include "base/spans.h"
#include "graph/evaluate.h"
#include "ops/movement/concat.h"
#include "ops/products/fused.h"
#include "runtime/arena.h"

namespace ferrule::runtime {
namespace {

/// Inputs that decide shapes are remembered up to this size. Larger ones bind on every run.
constexpr std::size_t kMaxRememberedBytes = 4096;

constexpr std::size_t kNoBuffer = SIZE_MAX;

struct Place {
  std::size_t buffer = kNoBuffer;
  Strided view;
};

struct BoundValue {
  const Fact& fact() const { return planned != nullptr ? *planned : found; }
  DataType stored_type() const { return is_half ? DataType::Float16 : fact().type; }

  const Fact* planned = nullptr;  ///< For a constant of the plan's.
  Fact found;
  Place place;
  bool is_half = false;
  bool has_moved = false;  ///< Whether its view is not, or may not be, that of the first sweep.
  std::unique_ptr<Place>
      preferred;                ///< Where a Concat or the caller wants it, so as not to copy it.
  std::unique_ptr<Place> copy;  ///< The last that a kernel needed, which may suit the next too.
};

std::size_t byte_count(DataType type, const Shape& shape) {
  return element_count(shape) * element_size(type);
}

bool is_empty(const Strided& view) { return std::ranges::count(view.shape, 0) > 0; }

bool ends_in_program(const Op& op) {
  if (const auto* conv = dynamic_cast<const ops::FusedConv*>(&op))
    return conv->epilogue.program != nullptr;
  const auto* linear = dynamic_cast<const ops::Linear*>(&op);
  return linear != nullptr && linear->epilogue.program != nullptr;
}

/// For two places of one shape.
bool is_same(const Place& a, const Place& b) {
  for (std::size_t axis = 0; axis < a.view.rank(); ++axis) {
    if (a.view.shape[axis] > 1 && a.view.strides[axis] != b.view.strides[axis]) return false;
  }
  return a.buffer == b.buffer && a.view.offset == b.view.offset;
}

/// Binds in three sweeps. Forwards, each value gets its shape and the order of its axes. Backwards,
/// it gets its memory, inside a Concat or an output where it can. Forwards again, steps become
/// commands, with a copy wherever a tensor does not lie as its reader needs. Most of the time goes
/// to the heap, so lists that last one step are used again.
class Binder {
 public:
  Binder(const Plan& plan, const Segment& segment, MemoryBudget& budget)
      : plan_(plan),
        segment_(segment),
        values_(segment.readers.size()),
        binding_{Charge(budget)},
        has_limit_(budget.is_limited()) {
    for (ValueId id = 0; id < segment.halves.size(); ++id) values_[id].is_half = segment.halves[id];
  }

  Binding bind(std::span<const Tensor> slots, const std::function<void()>& checkpoint) {
    binding_.buffers.reserve(values_.size());
    binding_.commands.reserve(segment_.steps.size());
    place_sources(slots);
    for (const Step& step : segment_.steps) {
      if (step.kind == Step::Kind::Host) checkpoint();
      in_context([&] { return step.describe(); }, [&] { settle_shapes(step); });
    }
    const std::vector<Place> outputs = place_outputs();
    for (const Step& step : segment_.steps | std::views::reverse) settle_memory(step);
    for (const Step& step : segment_.steps) add_commands(step);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      copy(nullptr, values_[segment_.outputs[i].value], outputs[i]);
    }
    lay_out_arena();
    return std::move(binding_);
  }

 private:
  std::size_t add_buffer(Buffer buffer) {
    binding_.buffers.push_back(std::move(buffer));
    return binding_.buffers.size() - 1;
  }

  std::size_t add_arena_buffer(const BoundValue& value) {
    return add_buffer({.bytes = byte_count(value.stored_type(), value.place.view.shape)});
  }

  void place_constant(BoundValue& value, const Resident* resident = nullptr) {
    const Fact& fact = value.fact();
    Shape shape = bound_shape(fact);
    const std::size_t buffer =
        add_buffer({Buffer::Kind::Constant, 0, byte_count(fact.type, shape), fact.data, resident});
    value.place = {buffer, Strided::dense(std::move(shape))};
  }

  void place_sources(std::span<const Tensor> slots) {
    for (const Segment::Input& input : segment_.inputs) {
      const Tensor& tensor = slots[input.slot];
      BoundValue& value = values_[input.value];
      value.found = Fact::of(tensor);
      if (!input.decides_shapes) value.found.data = {};
      value.place = {add_buffer({Buffer::Kind::Slot, input.slot, tensor.bytes().size()}),
                     Strided::dense(tensor.shape())};
      const bool remembered = input.decides_shapes && tensor.bytes().size() <= kMaxRememberedBytes;
      binding_.inputs.push_back({tensor.shape(), remembered ? tensor.clone() : Tensor()});
    }
    for (const Segment::Constant& constant : segment_.constants) {
      BoundValue& value = values_[constant.value];
      value.planned = &constant.fact;
      if (constant.resident) {
        place_constant(value, &constant.resident);
      } else if (constant.fact.data) {
        place_constant(value);
      }
    }
  }

  /// Valid until the next call.
  InputFacts input_facts(const Step& step) {
    facts_.clear();
    for (const ValueId id : step.inputs) {
      facts_.push_back(id != kOmitted ? &values_[id].fact() : nullptr);
    }
    return facts_;
  }

  void settle_shapes(const Step& step) {
    const InputFacts inputs = input_facts(step);
    std::vector<Fact> facts = infer_outputs(*step.op, inputs, step.outputs.size());
    if (step.kind == Step::Kind::Host) {
      for (const Fact& fact : facts) {
        binding_.host_results.add(byte_count(fact.type, bound_shape(fact)));
      }
      const std::vector<Tensor> results = evaluate(*step.op, inputs, facts.size());
      for (std::size_t i = 0; i < results.size(); ++i) {
        values_[step.outputs[i]].found = Fact::of(results[i]);
        place_constant(values_[step.outputs[i]]);
      }
      return;
    }
    for (std::size_t i = 0; i < facts.size(); ++i) {
      BoundValue& output = values_[step.outputs[i]];
      output.place.view.shape = bound_shape(facts[i]);
      output.found = {facts[i].type, std::move(facts[i].shape)};
    }
    if (const ValueId part = lone_part(step); part != kOmitted) {
      values_[step.outputs[0]].place.view = values_[part].place.view;
      return;
    }
    if (step.kind == Step::Kind::View) {
      const Place& source = values_[step.inputs[0]].place;
      if (set_views(step, source)) return;
      set_views(step, {kNoBuffer, Strided::dense(source.view.shape)});
      for (const ValueId id : step.outputs) values_[id].has_moved = true;
      return;
    }
    for (const ValueId id : step.outputs) {
      Strided& view = values_[id].place.view;
      const AxisOrder order = output_order(step, view.shape);
      view = Strided::dense(std::move(view.shape), order);
    }
  }

  /// The one input of a Concat that is not empty, which the output then just views. Or kOmitted.
  ValueId lone_part(const Step& step) const {
    if (step.kind != Step::Kind::Concat) return kOmitted;
    const auto has_elements = [&](ValueId id) { return !is_empty(values_[id].place.view); };
    if (std::ranges::count_if(step.inputs, has_elements) != 1) return kOmitted;
    return *std::ranges::find_if(step.inputs, has_elements);
  }

  AxisOrder output_order(const Step& step, const Shape& shape) {
    views_.clear();
    for (std::size_t i = 0; i < step.inputs.size(); ++i) {
      views_.push_back(step.passes(i) ? &values_[step.inputs[i]].place.view : nullptr);
    }
    if (step.kind == Step::Kind::Kernel) return step.kernel->output_order(views_, shape);
    const auto size = [](const Strided* view) { return element_count(view->shape); };
    return std::ranges::max(views_, {}, size)->order();
  }

  /// Places a View step's outputs within `source`, if strides can express them all.
  bool set_views(const Step& step, const Place& source) {
    const auto& op = static_cast<const ViewOp&>(*step.op);
    const InputFacts inputs = input_facts(step);
    if (shapes_.size() < step.outputs.size()) shapes_.resize(step.outputs.size());
    const std::span shapes(shapes_.data(), step.outputs.size());
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      shapes[i] = values_[step.outputs[i]].place.view.shape;
    }
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      std::optional<Strided> view = op.view(source.view, inputs, shapes, i);
      if (!view) return false;
      if (is_empty(*view)) view = Strided::dense(shapes[i]);
      values_[step.outputs[i]].place = {source.buffer, *std::move(view)};
    }
    return true;
  }

  std::vector<Place> place_outputs() {
    std::vector<Place> places;
    for (const Segment::Output& output : segment_.outputs) {
      BoundValue& value = values_[output.value];
      const Shape& shape = value.place.view.shape;
      binding_.outputs.push_back({value.fact().type, shape});
      const std::size_t bytes = byte_count(value.fact().type, shape);
      places.push_back(
          {add_buffer({Buffer::Kind::Slot, output.slot, bytes}), Strided::dense(shape)});
      prefer(output.value, places.back());
    }
    return places;
  }

  /// A value's first preference is the one that counts.
  void prefer(ValueId id, const Place& place) {
    if (!values_[id].preferred && !is_empty(place.view))
      values_[id].preferred = std::make_unique<Place>(place);
  }

  /// Calls `visit(input, place)` for each input of a Concat, with its part of the output.
  template <class Visit>
  void for_each_part(const Step& step, const Visit& visit) const {
    const Place& whole = values_[step.outputs[0]].place;
    const std::size_t axis =
        resolve_axis(static_cast<const ops::Concat&>(*step.op).axis, whole.view.rank());
    int64_t start = 0;
    for (const ValueId id : step.inputs) {
      if (is_empty(values_[id].place.view)) continue;
      const int64_t size = values_[id].place.view.shape[axis];
      visit(id, Place{whole.buffer, whole.view.sliced(axis, start, size)});
      start += size;
    }
  }

  bool takes_preferred_place(const Step& step, ValueId id) const {
    const BoundValue& value = values_[id];
    if (!value.preferred) return false;
    const bool same_order = value.preferred->view.order() == value.place.view.order();
    if (step.kind == Step::Kind::Concat) return same_order || segment_.readers[id] == 1;
    return same_order && step.kernel->can_write(value.preferred->view);
  }

  void settle_memory(const Step& step) {
    if (step.kind == Step::Kind::Host) return;
    if (const ValueId part = lone_part(step); part != kOmitted) {
      if (const Place* result = values_[step.outputs[0]].preferred.get()) prefer(part, *result);
      return;
    }
    if (step.kind == Step::Kind::View) {
      const Place* result = values_[step.outputs[0]].preferred.get();
      if (result == nullptr) return;
      const Shape& shape = values_[step.inputs[0]].place.view.shape;
      if (auto view = static_cast<const ViewOp&>(*step.op).reverse_view(result->view, shape)) {
        prefer(step.inputs[0], {result->buffer, *std::move(view)});
      }
      return;
    }
    for (const ValueId id : step.outputs) {
      BoundValue& value = values_[id];
      if (value.preferred && takes_preferred_place(step, id)) {
        value.place = *value.preferred;
        value.has_moved = true;
      } else {
        value.place.buffer = add_arena_buffer(value);
      }
    }
    if (step.kind == Step::Kind::Concat) {
      for_each_part(step, [&](ValueId id, const Place& part) { prefer(id, part); });
    }
  }

  void copy(const Step* step, const BoundValue& value, const Place& to) {
    if (is_empty(to.view) || is_same(value.place, to)) return;
    const DataType type = value.stored_type();
    binding_.commands.push_back({step,
                                 plan_.copier.get(),
                                 {{{value.place.view, type}}, {{to.view, type}}},
                                 {value.place.buffer, to.buffer}});
  }

  Place dense_copy(const Step& step, const BoundValue& value, const AxisOrder& order) {
    Place place{add_arena_buffer(value), Strided::dense(value.place.view.shape, order)};
    copy(&step, value, place);
    return place;
  }

  void settle_views(const Step& step) {
    const BoundValue& source = values_[step.inputs[0]];
    const bool again = source.has_moved || values_[step.outputs[0]].has_moved;
    for (const ValueId id : step.outputs) {
      values_[id].place.buffer = source.place.buffer;
      values_[id].has_moved = again;
    }
    if (!again || set_views(step, source.place)) return;
    set_views(step, dense_copy(step, source, row_major(source.place.view.rank())));
  }

  void add_commands(const Step& step) {
    if (step.kind == Step::Kind::View) {
      settle_views(step);
    } else if (const ValueId part = lone_part(step); part != kOmitted) {
      values_[step.outputs[0]].place = values_[part].place;
      values_[step.outputs[0]].has_moved = values_[part].has_moved;
    } else if (step.kind == Step::Kind::Concat) {
      for_each_part(step, [&](ValueId id, const Place& part) { copy(&step, values_[id], part); });
    } else if (step.kind == Step::Kind::Kernel) {
      add_kernel_command(step);
    }
  }

  const Place& readable_place(const Step& step, std::size_t input) {
    BoundValue& value = values_[step.inputs[input]];
    const std::optional<AxisOrder> order = step.kernel->needs_copy(input, value.place.view);
    if (!order) return value.place;
    if (value.copy && !step.kernel->needs_copy(input, value.copy->view)) return *value.copy;
    value.copy = std::make_unique<Place>(dense_copy(step, value, *order));
    return *value.copy;
  }

  void add_kernel_command(const Step& step) {
    const auto has_nothing = [&](ValueId id) { return is_empty(values_[id].place.view); };
    if (std::ranges::all_of(step.outputs, has_nothing)) return;
    Command command{&step, step.kernel.get()};
    command.call.inputs.reserve(step.inputs.size());
    command.buffers.reserve(step.inputs.size() + step.outputs.size());
    for (std::size_t i = 0; i < step.inputs.size(); ++i) {
      if (!step.passes(i)) {
        command.call.inputs.emplace_back();
        command.buffers.push_back(kNoBuffer);
        continue;
      }
      const Place& place = readable_place(step, i);
      command.call.inputs.push_back({place.view, values_[step.inputs[i]].stored_type()});
      command.buffers.push_back(place.buffer);
    }
    for (const ValueId id : step.outputs) {
      command.call.outputs.push_back({values_[id].place.view, values_[id].stored_type()});
      command.buffers.push_back(values_[id].place.buffer);
    }
    binding_.commands.push_back(std::move(command));
  }

  /// A buffer lives from the first command that touches it to the last. On a remote device a small
  /// one lives a few commands longer, unless memory is limited: to use it again at once would make
  /// branches take turns.
  void lay_out_arena() {
    constexpr std::size_t kSmallBytes = std::size_t{16} << 20;
    const std::size_t overlap = plan_.device->is_remote() && !has_limit_ ? 6 : 0;
    std::vector<Buffer>& buffers = binding_.buffers;
    const auto in_arena = [&](std::size_t id) {
      return id != kNoBuffer && buffers[id].kind == Buffer::Kind::Arena;
    };
    std::vector<std::size_t> uses_left(buffers.size());
    for (const Command& command : binding_.commands) {
      for (const std::size_t id : command.buffers | std::views::filter(in_arena)) ++uses_left[id];
    }
    std::vector<bool> placed(buffers.size());
    ArenaPlanner planner;
    std::vector<std::pair<std::size_t, const Buffer*>> resting;  // With the last command of each.
    std::size_t freed = 0;
    for (std::size_t i = 0; i < binding_.commands.size(); ++i) {
      const std::vector<std::size_t>& touched = binding_.commands[i].buffers;
      for (; freed < resting.size() && resting[freed].first + overlap < i; ++freed) {
        planner.remove(resting[freed].second->place, resting[freed].second->bytes);
      }
      for (const std::size_t id : touched | std::views::filter(in_arena)) {
        if (!placed[id]) buffers[id].place = planner.add(buffers[id].bytes);
        placed[id] = true;
      }
      for (const std::size_t id : touched | std::views::filter(in_arena)) {
        if (--uses_left[id] != 0) continue;
        if (overlap > 0 && buffers[id].bytes <= kSmallBytes) {
          resting.emplace_back(i, &buffers[id]);
        } else {
          planner.remove(buffers[id].place, buffers[id].bytes);
        }
      }
    }
    binding_.arena_bytes = planner.size();
  }

  const Plan& plan_;
  const Segment& segment_;
  std::vector<BoundValue> values_;
  Binding binding_;
  const bool has_limit_;
  std::vector<const Fact*> facts_;
  std::vector<const Strided*> views_;
  std::vector<Shape> shapes_;
};

}  // namespace

std::string Command::describe() const { return step != nullptr ? step->describe() : "an output"; }

StepProfile Command::profile() const {
  std::string name(kernel->name());
  if (name == "plain") name = format("plain {}", step->op->name());
  if (step != nullptr && name != "copy" && ends_in_program(*step->op)) name += " + chain";
  return {.node = step != nullptr ? step->name : "(output)",
          .kernel = std::move(name),
          .shapes = format("{} -> {}", call.inputs.empty() ? "" : to_string(call.inputs[0].shape),
                           to_string(call.outputs[0].shape)),
          .flop = kernel->flop(call)};
}

Binding Binding::bind(const Plan& plan, const Segment& segment, std::span<const Tensor> slots,
                      MemoryBudget& budget, const std::function<void()>& checkpoint) {
  return Binder(plan, segment, budget).bind(slots, checkpoint);
}

bool Binding::suits(const Segment& segment, std::span<const Tensor> slots) const {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& tensor = slots[segment.inputs[i].slot];
    if (tensor.shape() != inputs[i].shape) return false;
    if (segment.inputs[i].decides_shapes &&
        !same_bytes(tensor.bytes(), inputs[i].elements.bytes())) {
      return false;
    }
  }
  return true;
}

}  // namespace ferrule::runtime
