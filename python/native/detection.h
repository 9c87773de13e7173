#pragma once

#include <nanobind/nanobind.h>

#include "ferrule/session.h"

namespace ferrule::python {

/// The Session inside a `_core.Session`.
using SessionOf = const Session& (*)(nanobind::handle);

/// Adds `_core.Detector`.
void define_detection(nanobind::module_& module, SessionOf session_of);

}  // namespace ferrule::python
