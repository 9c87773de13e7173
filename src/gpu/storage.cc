#include "gpu/storage.h"

#include <numeric>
#include <ranges>
#include <utility>

#include "gpu/kernel.h"
#include "ops/elements.h"
#include "runtime/plain.h"

namespace ferrule::gpu {
namespace {

using runtime::Segment;
using runtime::Step;
using runtime::ValueId;

const Kernel* device_kernel(const Step& step) {
  return dynamic_cast<const Kernel*>(step.kernel.get());
}

/// Views, the parts of a Concat and what a gather takes are not converted, so they share one
/// decision with their source or their whole.
class StorageChoice {
 public:
  explicit StorageChoice(const Segment& segment)
      : segment_(segment), leaders_(segment.readers.size()), states_(leaders_.size()) {
    std::iota(leaders_.begin(), leaders_.end(), 0);
    for (const Step& step : segment.steps) {
      for (std::size_t i = 0; i < step.inputs.size(); ++i) {
        if (!keeps_bits(step, i)) continue;
        for (const ValueId id : step.outputs) leaders_[leader(id)] = leader(step.inputs[i]);
      }
    }
  }

  std::vector<bool> decide() {
    for (const Segment::Input& input : segment_.inputs) refuse(input.value);
    for (const Segment::Constant& constant : segment_.constants) refuse(constant.value);
    for (const Segment::Output& output : segment_.outputs) refuse(output.value);
    for (const Step& step : segment_.steps) {
      const Kernel* kernel = device_kernel(step);
      if (keeps_bits(step, 0) || (kernel != nullptr && kernel->writes_halves())) continue;
      for (const ValueId id : step.outputs) refuse(id);
    }
    // A refusal takes back the wishes that were forwarded from its value, which may lead to more.
    find_wishes();
    while (find_refusals()) find_wishes();
    std::vector<bool> halves(leaders_.size());
    for (ValueId id = 0; id < halves.size(); ++id) halves[id] = is_half(id);
    return halves;
  }

 private:
  struct State {
    bool is_wanted = false;
    bool is_refused = false;
  };

  static bool keeps_bits(const Step& step, std::size_t input) {
    if (const Kernel* kernel = device_kernel(step))
      return kernel->reads_halves(input) == Halves::Copied;
    return step.kind == Step::Kind::Concat || (step.kind == Step::Kind::View && input == 0);
  }

  static Halves reading_of(const Step& step, std::size_t input) {
    if (keeps_bits(step, input) || step.op->reads_only_shapes()) return Halves::Accepted;
    const Kernel* kernel = device_kernel(step);
    return kernel != nullptr ? kernel->reads_halves(input) : Halves::Refused;
  }

  void find_wishes() {
    for (State& each : states_) each.is_wanted = false;
    until_settled([&](const Step& step, std::size_t input, Halves halves) {
      const bool wants =
          halves == Halves::Wanted || (halves == Halves::Forwarded && is_half(step.outputs[0]));
      return wants && !std::exchange(state(step.inputs[input]).is_wanted, true);
    });
  }

  /// Returns whether there are new ones.
  bool find_refusals() {
    return until_settled([&](const Step& step, std::size_t input, Halves halves) {
      const bool refuses = halves == Halves::Refused ||
                           (halves == Halves::IfOutputIsSo && !is_half(step.outputs[0]));
      return refuses && refuse(step.inputs[input]);
    });
  }

  /// Visits each read, the last first, until `visit` reports no more changes. Returns whether it
  /// reported any.
  template <class Visit>
  bool until_settled(const Visit& visit) {
    int rounds = 0;
    for (bool has_changed = true; std::exchange(has_changed, false); ++rounds) {
      for (const Step& step : segment_.steps | std::views::reverse) {
        for (std::size_t i = 0; i < step.inputs.size(); ++i) {
          if (step.passes(i) && visit(step, i, reading_of(step, i))) has_changed = true;
        }
      }
    }
    return rounds > 1;
  }

  ValueId leader(ValueId id) {
    while (leaders_[id] != id) id = leaders_[id] = leaders_[leaders_[id]];
    return id;
  }

  State& state(ValueId id) { return states_[leader(id)]; }
  bool is_half(ValueId id) { return state(id).is_wanted && !state(id).is_refused; }
  bool refuse(ValueId id) { return !std::exchange(state(id).is_refused, true); }

  const Segment& segment_;
  std::vector<ValueId> leaders_;
  std::vector<State> states_;
};

Tensor converted(const Tensor& from, DataType type) {
  Tensor to = Tensor::uninitialized(type, from.shape());
  ops::convert(from, to);
  return to;
}

Operand as_operand(Tensor& tensor) {
  return {Strided::dense(tensor.shape()), tensor.type(), tensor.bytes().data()};
}

}  // namespace

std::vector<bool> find_halves(const Segment& segment) { return StorageChoice(segment).decide(); }

void run_plain_in_floats(const runtime::Command& command, const Segment& segment,
                         runtime::Stream& stream) {
  const Step& step = *command.step;
  Call call = command.call;
  std::vector<Tensor> inputs(call.inputs.size());
  std::vector<Tensor> outputs(call.outputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!call.inputs[i] || !segment.halves[step.inputs[i]]) continue;
    inputs[i] = converted(runtime::to_tensor(call.inputs[i]), DataType::Float32);
    call.inputs[i] = as_operand(inputs[i]);
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!segment.halves[step.outputs[i]]) continue;
    outputs[i] = Tensor::uninitialized(DataType::Float32, call.outputs[i].shape);
    call.outputs[i] = as_operand(outputs[i]);
  }
  runtime::run_plain(*step.op, call, stream);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i]) continue;
    const Tensor halves = converted(outputs[i], DataType::Float16);
    const Operand& to = command.call.outputs[i];
    copy_strided(element_size(to.type), halves.bytes().data(), Strided::dense(to.shape), to.buffer,
                 to);
  }
}

}  // namespace ferrule::gpu
