#include "runtime/residence.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "graph/control.h"
#include "ops/products/cache.h"

namespace ferrule::runtime {
namespace {

using Source = Segment::Output::Source;

void raise(Readers& readers, Readers more) { readers = std::max(readers, more); }

std::size_t first_capture(const EagerStep& step) {
  return step.inputs.size() - static_cast<const ControlOp&>(*step.op).captures;
}

/// Adds the segment's steps to the readers of its inputs.
void add_readers(const Segment& segment, std::vector<Readers>& of_slots) {
  std::vector<Readers> of_values(segment.readers.size());
  for (const Segment::Output& output : segment.outputs) {
    if (of_slots[output.slot] == Readers::Device) of_values[output.value] = Readers::Device;
  }
  for (const Step& step : segment.steps | std::views::reverse) {
    if (step.kind == Step::Kind::Host) continue;
    if (step.kind == Step::Kind::View) {
      for (const ValueId id : step.outputs) raise(of_values[step.inputs[0]], of_values[id]);
      continue;
    }
    const bool is_remote = !step.kernel || step.kernel->is_remote();
    for (const ValueId id : step.inputs) {
      if (id != kOmitted) raise(of_values[id], is_remote ? Readers::Device : Readers::HostKernels);
    }
  }
  for (const Segment::Input& input : segment.inputs) {
    raise(of_slots[input.slot], input.decides_shapes ? Readers::Runtime : of_values[input.value]);
  }
}

void find_sources(Segment& segment) {
  std::vector<Source> sources(segment.readers.size(), Source::Host);
  for (const Segment::Input& input : segment.inputs) sources[input.value] = Source::Inputs;
  for (const Step& step : segment.steps) {
    Source source = step.kernel && step.kernel->is_remote() ? Source::Device : Source::Host;
    if (step.kind == Step::Kind::View) source = sources[step.inputs[0]];
    if (step.kind == Step::Kind::Concat) {
      for (const ValueId id : step.inputs) source = std::max(source, sources[id]);
    }
    for (const ValueId id : step.outputs) sources[id] = source;
  }
  for (Segment::Output& output : segment.outputs) output.source = sources[output.value];
}

}  // namespace

void find_residence(Plan& plan) {
  plan.slot_readers.resize(plan.slot_count);
  for (Segment& segment : plan.segments | std::views::reverse) {
    for (const EagerStep& step : segment.eager_steps) {
      for (std::size_t i = 0; i < step.inputs.size(); ++i) {
        if (step.inputs[i] != kOmitted)
          raise(plan.slot_readers[step.inputs[i]], readers_of(step, i));
      }
    }
    add_readers(segment, plan.slot_readers);
    find_sources(segment);
  }
}

Readers readers_of(const EagerStep& step, std::size_t input) {
  if (ops::is_only_measured(*step.op, input)) return Readers::None;
  if (step.bodies.empty() || (input < first_capture(step) && !is_loop_state(step, input))) {
    return Readers::Runtime;
  }
  // Its last inputs are a body's last.
  Readers readers = Readers::None;
  for (const auto& body : step.bodies) {
    raise(readers, body->slot_readers[body->input_count - (step.inputs.size() - input)]);
  }
  return readers;
}

bool is_loop_state(const EagerStep& step, std::size_t input) {
  return step.op->name() == "Loop" && input >= 2 && input < first_capture(step) &&
         !is_container(step.bodies[0]->outputs[input - 1].fact.type);
}

bool is_only_read_remotely(const Plan& plan, std::size_t input) {
  return plan.slot_readers[input] == Readers::Device &&
         std::ranges::count(plan.outputs, input, &Plan::Output::slot) == 0;
}

bool appends_remotely(const Plan& plan, std::size_t output) {
  for (const Segment& segment : plan.segments) {
    const auto made =
        std::ranges::find(segment.outputs, plan.outputs[output].slot, &Segment::Output::slot);
    if (made == segment.outputs.end()) continue;
    return std::ranges::any_of(segment.steps, [&](const Step& step) {
      return step.outputs.size() == 1 && step.outputs[0] == made->value &&
             ops::writes_input(*step.op) && step.kernel && step.kernel->is_remote();
    });
  }
  return false;
}

}  // namespace ferrule::runtime
