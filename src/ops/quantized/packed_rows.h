#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

namespace ferrule::ops {

/// uint8 [..., bytes] to float32 [..., K]: rows of a GGUF tensor, by the attributes of a
/// GatherPacked.
OpPtr make_unpack_rows(const Attributes& attributes);

}  // namespace ferrule::ops
