#pragma once

#include <nanobind/nanobind.h>

namespace ferrule::python {

/// What ferrule.tensorrt is made of.
void define_tensorrt(nanobind::module_& module);

}  // namespace ferrule::python
