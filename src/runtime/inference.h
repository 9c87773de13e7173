#pragma once

#include <span>
#include <vector>

#include "runtime/plan.h"

namespace ferrule::runtime {

/// What is known about a plan's outputs before a run, given what is known about its inputs. It
/// applies the shape rules and computes the Host steps, and throws what those do.
std::vector<Fact> infer_plan(const Plan& plan, std::span<const Fact> inputs);

}  // namespace ferrule::runtime
