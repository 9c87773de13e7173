#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <vector>

#include "ferrule/policy.h"
#include "source.h"

/// Providers, options and profiles: `ferrule/policy.h` for Python.
namespace ferrule::python {

/// `fields` is what `_engine.py` makes of the options. `cancelled` is asked without the GIL.
policy::Loaded load(const Source& source, const policy::Choice& choice,
                    const nanobind::dict& fields,
                    const std::function<bool(ReleasedGil&)>& cancelled);

void define_policy(nanobind::module_& module);

}  // namespace ferrule::python
