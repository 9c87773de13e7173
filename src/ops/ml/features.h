#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// The operators of ai.onnx.ml that prepare numeric features.
namespace ferrule::ops {

OpPtr make_array_feature_extractor(const Attributes& attributes);
OpPtr make_binarizer(const Attributes& attributes);
OpPtr make_feature_vectorizer(const Attributes& attributes);
OpPtr make_imputer(const Attributes& attributes);
OpPtr make_normalizer(const Attributes& attributes);
OpPtr make_scaler(const Attributes& attributes);

}  // namespace ferrule::ops
