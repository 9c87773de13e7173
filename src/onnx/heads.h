#pragma once

#include <string_view>

#include "onnx/composer.h"

// What the operators with heads share.
namespace ferrule::onnx {

/// [B, L, heads * D] as [B, L, heads, D].
Value* unfold_heads(Composer& c, Value* x, int64_t heads, std::string_view what);

/// Whether x is [B, L, heads * D]. Where its rank is open, the attribute that it would need tells.
bool has_folded_heads(Composer& c, const Value* x, std::string_view attribute);

/// Turns pairs of elements at the start of each head.
struct Rotation {
  /// For x of rank 4, with the heads' elements last.
  Value* apply(Composer& c, Value* x) const;

  Value* cosines;  ///< They broadcast to the pairs, like the sines.
  Value* sines;
  Value* turned;  ///< How many elements, as a size. Null is all.
  bool interleaved;
};

}  // namespace ferrule::onnx
