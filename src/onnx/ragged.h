#pragma once

#include "onnx/composer.h"

namespace ferrule::onnx {

/// Sequences that lie end to end, seen as a batch that is padded to the longest.
class Ragged {
 public:
  /// `starts` is [B + 1], and rises from 0 to the size `tokens`.
  Ragged(Composer& c, Value* starts, Value* tokens);

  /// [tokens, ...] as [B, L, ...], with zeros after each sequence.
  Value* padded(Value* x) const;

  /// The reverse.
  Value* packed(Value* x) const;

  /// The state after each sequence's last token. Along the last of its `rank` axes, `seen` holds
  /// the state `past` and then the padded tokens.
  Value* latest(Value* seen, Value* past, int64_t rank) const;

 private:
  Composer& c_;
  Values layout_;
};

}  // namespace ferrule::onnx
