#include "detection.h"

namespace ferrule::python {

void define_detection(nanobind::module_&, SessionOf) {}

}  // namespace ferrule::python
