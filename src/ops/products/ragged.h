#pragma once

#include "graph/op.h"

namespace ferrule::ops {

/// (starts [B + 1], tokens) to (rows [B, L], places [tokens], lengths [B]), all int64: how
/// sequences that lie end to end become a batch that is padded to the longest. `rows` has the token
/// for each place of the batch, or `tokens` for padding. `places` is the reverse, in the flattened
/// batch.
OpPtr make_ragged_layout();

}  // namespace ferrule::ops
