#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

namespace ferrule::ops {

/// The 32-bit MurmurHash3 of each string, or of the bytes of each number of 32 or 64 bits.
OpPtr make_murmur_hash(const Attributes& attributes);

}  // namespace ferrule::ops
