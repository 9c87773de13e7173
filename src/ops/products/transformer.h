#pragma once

#include "graph/op.h"
#include "ops/attributes.h"

// The parts of transformers that are no composition of other operators.
namespace ferrule::ops {

/// Which keys a query sees, beside what a mask says.
struct Visibility {
  int64_t left = -1;   ///< How many before its own position; -1 for all.
  int64_t right = -1;  ///< How many after it; 0 is causal.

  /// Whether a mask with one column hides the other keys, or is repeated over them.
  bool pads_one_column = false;
};

/// (sizes, mask?, key_counts [B]?) to (bias, blind): what attention adds to its scores, in `type`,
/// and which queries see no key. No model names it. The sizes are [B, heads, group, L, S, past],
/// where `group` heads of queries share each head of keys. The mask broadcasts to
/// [B, heads * group, L, S], and the outputs to [B, heads, group, L, S].
OpPtr make_attention_bias(DataType type, Visibility visibility);

OpPtr make_grouped_mat_mul(const Attributes& attributes);
OpPtr make_linear_attention(const Attributes& attributes);

}  // namespace ferrule::ops
