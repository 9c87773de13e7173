#pragma once

#include <cstddef>
#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

#include "onnx/composer.h"

// Operators that are compositions of those in the table. The importer adds the parts in their
// place, so the passes fuse them and every device runs them on its tuned kernels.
namespace ferrule::onnx {

struct Lowering {
  std::string_view type;
  std::size_t max_inputs;

  /// Returns every output that the operator can have.
  Values (*lower)(Composer&);

  /// For one that may throw LeftOpen: the input whose type all the outputs have.
  std::size_t typed_like = 0;
};

std::vector<Lowering> lowerings();

// The tables of two families, each in alphabetical order.
std::span<const Lowering> contrib_lowerings();
std::span<const Lowering> transformer_lowerings();

/// Null for any other type.
const Lowering* find_lowering(std::string_view type);

/// The node's inputs, with null for those that it omits.
Values all_inputs(const Composer& c);

/// Throws Unsupported if the node sets one of these integer attributes.
void refuse_flags(Composer& c, std::initializer_list<std::string_view> names);

/// The int64 numbers from 0 up to a size.
Value* count_to(Composer& c, Value* size, int64_t step = 1);

/// One size over another, as a constant if both are.
Value* quotient(Composer& c, Value* a, Value* b);

/// `x` without its last axis, and with axes of these sizes in its place.
Value* split_last_axis(Composer& c, Value* x, Values sizes);

/// The activation that the attributes of a FusedConv name, applied to y.
Value* with_fused_activation(Composer& c, Value* y);

/// The attention of `com.microsoft`, from queries, keys and values side by side to (y, present).
/// The others may be null; `past` is [2, B, heads, P, D].
Values attend_projected(Composer& c, Value* projected, Value* mask, Value* past, Value* bias);

Values lower_attention(Composer& c);
Values lower_einsum(Composer& c);
Values lower_flex_attention(Composer& c);
Values lower_group_query_attention(Composer& c);
Values lower_microsoft_attention(Composer& c);
Values lower_microsoft_rotary_embedding(Composer& c);
Values lower_multi_head_attention(Composer& c);
Values lower_quantized_experts(Composer& c);
Values lower_rotary_embedding(Composer& c);

}  // namespace ferrule::onnx
