// Where the steps of a plan run.
#include <algorithm>
#include <iterator>

#include "runtime/plan.h"

namespace ferrule::runtime {

std::vector<StepPlacement> Plan::placements() const {
  std::vector<StepPlacement> all;
  const auto add = [&](const auto& step, std::string_view kernel, const Device& where) {
    all.push_back({step.name, std::string(step.op->name()), std::string(kernel), where.name()});
  };
  for (const Segment& segment : segments) {
    for (const Step& step : segment.steps) {
      if (step.kind == Step::Kind::Host) add(step, "shape", device->host());
      if (step.kind == Step::Kind::Concat) add(step, copier->name(), *device);
      if (step.kind != Step::Kind::Kernel) continue;
      add(step, step.kernel->name(), step.kernel->is_remote() ? *device : device->host());
    }
    for (const EagerStep& step : segment.eager_steps) {
      add(step, "plain", device->host());
      for (const auto& body : step.bodies) {
        std::ranges::move(body->placements(), std::back_inserter(all));
      }
    }
  }
  return all;
}

}  // namespace ferrule::runtime
