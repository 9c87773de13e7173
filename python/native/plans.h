#pragma once

#include <nanobind/nanobind.h>

namespace ferrule::python {

/// Defines what ferrule._plans is made of.
void define_plans(nanobind::module_& module);

}  // namespace ferrule::python
