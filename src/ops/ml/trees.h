#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// The tree ensembles of ai.onnx.ml.
namespace ferrule::ops {

OpPtr make_tree_ensemble(const Attributes& attributes);
OpPtr make_tree_ensemble_classifier(const Attributes& attributes);
OpPtr make_tree_ensemble_regressor(const Attributes& attributes);

}  // namespace ferrule::ops
