#pragma once

#include <nanobind/nanobind.h>

#include "ferrule/plan.h"

namespace ferrule::python {

/// Appends the fields of a ferrule.BuildProblem for each.
void list_problems(const BuildError& error, nanobind::list problems);

/// Defines what ferrule._plans is made of.
void define_plans(nanobind::module_& module);

}  // namespace ferrule::python
