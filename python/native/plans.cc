#include "plans.h"

namespace ferrule::python {

void define_plans(nanobind::module_& /*module*/) {}

}  // namespace ferrule::python
