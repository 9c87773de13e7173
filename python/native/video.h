#pragma once

#include <nanobind/nanobind.h>

namespace ferrule::python {

/// Adds `_core.Video`.
void define_video(nanobind::module_& module);

}  // namespace ferrule::python
