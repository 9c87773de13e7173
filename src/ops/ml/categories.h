#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// The operators of ai.onnx.ml that look up categories, or that take or give maps.
namespace ferrule::ops {

OpPtr make_cast_map(const Attributes& attributes);
OpPtr make_category_mapper(const Attributes& attributes);
OpPtr make_dict_vectorizer(const Attributes& attributes);
OpPtr make_label_encoder(const Attributes& attributes);
OpPtr make_one_hot_encoder(const Attributes& attributes);
OpPtr make_zip_map(const Attributes& attributes);

}  // namespace ferrule::ops
