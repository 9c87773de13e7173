#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// The linear models and support vector machines of ai.onnx.ml.
namespace ferrule::ops {

OpPtr make_linear_classifier(const Attributes& attributes);
OpPtr make_linear_regressor(const Attributes& attributes);
OpPtr make_svm_classifier(const Attributes& attributes);
OpPtr make_svm_regressor(const Attributes& attributes);

}  // namespace ferrule::ops
