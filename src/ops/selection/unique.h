#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

namespace ferrule::ops {

OpPtr make_unique(const Attributes& attributes);

}  // namespace ferrule::ops
