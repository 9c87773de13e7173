#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

namespace ferrule::ops {

OpPtr make_det(const Attributes& attributes);

}  // namespace ferrule::ops
