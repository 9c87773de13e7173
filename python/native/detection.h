#pragma once

#include <nanobind/nanobind.h>

#include <span>

#include "ferrule/detector.h"
#include "ferrule/session.h"

namespace ferrule::python {

/// The Session inside a `_core.Session`.
using SessionOf = const Session& (*)(nanobind::handle);

/// Adds `_core.Detector`.
void define_detection(nanobind::module_& module, SessionOf session_of);

/// The Detector inside a `_core.Detector`. A copy may be the last, so drop it without the GIL.
const Detector& detector_of(nanobind::handle detector);

/// What was found in a picture of that size, as `ferrule._detection.detections` takes it.
nanobind::list list_of(std::span<const Detection> found, int width, int height);

}  // namespace ferrule::python
