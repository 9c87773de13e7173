#pragma once

#include <cstdint>

#include "graph/op.h"

namespace ferrule::ops {

/// (row_starts [layouts, blocks + 1], columns [layouts, N], positions [B, S], total_length) to
/// float32 [B, heads, S, total_length]: a mask for Attention. A layout is a compressed sparse row
/// matrix of the blocks of keys that each block of queries sees. The heads take the layouts in
/// turn.
OpPtr make_block_sparse_mask(int64_t heads, int64_t block);

}  // namespace ferrule::ops
