#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// The optimisers of ai.onnx.preview.training.
namespace ferrule::ops {

OpPtr make_adagrad(const Attributes& attributes);
OpPtr make_adam(const Attributes& attributes);
OpPtr make_momentum(const Attributes& attributes);

}  // namespace ferrule::ops
