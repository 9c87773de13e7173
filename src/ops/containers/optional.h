#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// Optionals. A value of any other type counts as an optional that holds it.
namespace ferrule::ops {

OpPtr make_optional(const Attributes& attributes);
OpPtr make_optional_get_element(const Attributes& attributes);
OpPtr make_optional_has_element(const Attributes& attributes);

}  // namespace ferrule::ops
