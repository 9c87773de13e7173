#pragma once

#include <optional>
#include <vector>

#include "base/function.h"
#include "graph/op.h"
#include "ops/attributes.h"

// Recurrent layers.
namespace ferrule::ops {

/// (x, W, R, B?, sequence_lens?, initial_h?, initial_c?, P?) to (y, y_h?, y_c?), where only an LSTM
/// has a cell and peepholes. Past its length a sequence gives zeros, and so does an empty one's
/// state.
class Recurrent : public Op {
 public:
  /// The value is the number of gates.
  enum class Kind : std::uint8_t { Rnn = 1, Gru = 3, Lstm = 4 };
  enum class Direction : std::uint8_t { Forward, Reverse, Both };

  Recurrent(Kind kind, const Attributes& attributes);

  int64_t gates() const { return static_cast<int64_t>(kind); }
  int64_t directions() const { return direction == Direction::Both ? 2 : 1; }
  bool runs_backwards(int64_t index) const { return index == 1 || direction == Direction::Reverse; }

  /// Those of each direction in turn, if Activation can express them all.
  virtual std::optional<std::vector<Activation>> activations() const = 0;

  /// Each sequence's length, from `sequence_lens`, which may be omitted. Throws if one is too long.
  static std::vector<int64_t> lengths(const Tensor& given, int64_t batch, int64_t steps);

  const Kind kind;
  const Direction direction;
  const double clip;
  const bool batch_first;
  const bool couples_gates;
  const bool linear_before_reset;
};

OpPtr make_gru(const Attributes& attributes);
OpPtr make_lstm(const Attributes& attributes);
OpPtr make_rnn(const Attributes& attributes);

}  // namespace ferrule::ops
