#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// Counts of n-grams.
namespace ferrule::ops {

OpPtr make_tf_idf_vectorizer(const Attributes& attributes);

}  // namespace ferrule::ops
