#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

namespace ferrule::ops {

OpPtr make_negative_log_likelihood_loss(const Attributes& attributes);

}  // namespace ferrule::ops
