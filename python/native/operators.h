#pragma once

#include <nanobind/nanobind.h>

#include <vector>

#include "ferrule/options.h"

namespace ferrule::python {

/// Those of a list of `_core.Operators`, in order.
std::vector<CustomOperator> operators_of(const nanobind::list& groups);

void define_operators(nanobind::module_& module);

}  // namespace ferrule::python
