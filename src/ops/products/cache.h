#pragma once

#include <cstdint>

#include "graph/op.h"

// A decoder's cache of keys and values. It has a capacity, and how much of it is in use is data, so
// the shapes stay the same from token to token. No model names these operators.
namespace ferrule::ops {

/// (total_length, past [B, H, C, D]?) to int64 [1]: the larger of the two lengths, or C alone for a
/// cache that `slides`. It runs between segments, so that the decoder's steps do not bind again
/// when the total grows within the capacity.
OpPtr make_cache_capacity(bool slides);

/// Where one step's tokens go.
struct CacheRules {
  /// If positive, the cache holds only the latest positions: at least so many, from its first row.
  int64_t window = 0;

  int64_t table_rows = INT64_MAX;  ///< Of the rotary embedding.
};

/// (sizes, capacity, last_positions [B], total_length, new_lengths [B]?, positions [B, S]?) to
/// (writes [B, 3], spans [B, 1, 1, 1, 3], positions [B, S]), all int64. It checks the lengths. The
/// sizes are B, S, and the number of new keys, which is S or 0. The writes are for AppendToCache,
/// the spans for Attention, and the positions for the rotary embedding.
OpPtr make_cache_layout(CacheRules rules);

/// (past [B, H, P, D]?, update [B, H, S, D], writes, capacity) to (present, evicted?). For each
/// sequence, `writes` has the rows of the past that are in use, those of the update that follow
/// them, and how many then drop off the front. `evicted` has the last S - 1 that dropped off, which
/// the step's first queries may still see. Other rows are zero, or in place stay as they are.
OpPtr make_append_to_cache();

}  // namespace ferrule::ops
