#include "runtime/inference.h"

#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "graph/contents.h"
#include "graph/evaluate.h"
#include "ops/control.h"

namespace ferrule::runtime {
namespace {

bool has_sizes(const Fact& fact) { return fact.shape && to_shape(*fact.shape); }

/// Conditions and sizes are computed from tensors as small as this.
bool is_small(const Fact& fact) {
  return has_sizes(fact) && std::cmp_less_equal(element_count(bound_shape(fact)), kMaxContents);
}

/// Applies one step to `facts`. An output stays without a shape if an input has none.
template <class AnyStep>
void apply_rule(const AnyStep& step, bool is_host, std::vector<Fact>& facts) {
  std::vector<const Fact*> inputs;
  bool is_computable = true;
  for (const std::size_t id : step.inputs) {
    inputs.push_back(id != kOmitted ? &facts[id] : nullptr);
    if (id == kOmitted) continue;
    if (!facts[id].shape) return;
    is_computable &= step.op->reads_only_shapes() ? has_sizes(facts[id]) : bool(facts[id].data);
  }
  std::vector<Fact> outputs = infer_at_load(*step.op, inputs, step.outputs.size());
  const bool is_eager = dynamic_cast<const EagerOp*>(step.op.get()) != nullptr;
  if (is_computable && !is_eager && (is_host || std::ranges::all_of(outputs, is_small))) {
    std::ranges::transform(evaluate(*step.op, inputs, outputs.size()), outputs.begin(), Fact::of);
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) facts[step.outputs[i]] = std::move(outputs[i]);
}

/// Follows an If whose condition is known. Of any other bodies, nothing is.
void apply_bodies(const EagerStep& step, std::vector<Fact>& slots) {
  if (dynamic_cast<const ops::If*>(step.op.get()) == nullptr) return;
  const Tensor& condition = slots[step.inputs[0]].data;
  if (condition.size() != 1) return;
  std::vector<Fact> captures;
  for (const std::size_t slot : std::span(step.inputs).subspan(1)) captures.push_back(slots[slot]);
  const std::vector<Fact> results =
      infer_plan(*step.bodies[condition.data<bool>()[0] ? 0 : 1], captures);
  for (std::size_t i = 0; i < results.size(); ++i) slots[step.outputs[i]] = results[i];
}

void apply_segment(const Segment& segment, std::vector<Fact>& slots) {
  std::vector<Fact> values(segment.readers.size());
  for (const Segment::Input& input : segment.inputs) values[input.value] = slots[input.slot];
  for (const Segment::Constant& constant : segment.constants) {
    values[constant.value] = constant.fact;
  }
  for (const Step& step : segment.steps) {
    in_context([&] { return step.describe(); },
               [&] { apply_rule(step, step.kind == Step::Kind::Host, values); });
  }
  for (const Segment::Output& output : segment.outputs) slots[output.slot] = values[output.value];
  for (const EagerStep& step : segment.eager_steps) {
    in_context(
        [&] { return format("node \"{}\" ({})", step.name, step.op->name()); },
        [&] { step.bodies.empty() ? apply_rule(step, false, slots) : apply_bodies(step, slots); });
  }
}

}  // namespace

std::vector<Fact> infer_plan(const Plan& plan, std::span<const Fact> inputs) {
  std::vector<Fact> slots(plan.slot_count);
  std::ranges::copy(inputs, slots.begin());
  for (const auto& [slot, tensor] : plan.constants) slots[slot] = Fact::of(tensor);
  for (const Segment& segment : plan.segments) apply_segment(segment, slots);
  std::vector<Fact> outputs;
  for (const Plan::Output& output : plan.outputs) {
    outputs.push_back(slots[output.slot].shape ? slots[output.slot] : output.fact);
  }
  return outputs;
}

}  // namespace ferrule::runtime
