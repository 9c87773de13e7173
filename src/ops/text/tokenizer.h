#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

namespace ferrule::ops {

/// Strings [C] or [N, C] to their tokens, along a new last axis that is padded to one length.
OpPtr make_tokenizer(const Attributes& attributes);

}  // namespace ferrule::ops
