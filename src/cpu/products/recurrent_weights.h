#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "base/format.h"
#include "cpu/products/packed_matrix.h"
#include "ops/products/recurrent.h"

namespace ferrule::cpu {

/// A node's W, R and B, dense. The packed forms are remembered under the values, unless those are
/// null.
struct GivenWeights {
  int64_t inputs;
  int64_t hidden;
  const float* of_input;
  const float* of_state;
  const float* bias;
  const Value* input_source = nullptr;
  const Value* state_source = nullptr;
};

/// The packed weights of one direction.
class LayerWeights {
 public:
  static std::vector<LayerWeights> of_each_direction(const ops::Recurrent& op,
                                                     const GivenWeights& given,
                                                     const simd::Routines& simd,
                                                     runtime::PackedWeights& remembered) {
    const auto packed = [&](const Value* source, const float* values, const PackedMatrix& like,
                            int64_t count) {
      return Floats::shared(remembered, source, format("{} transposed", count), count * like.size(),
                            [&](float* out) { pack_transposed(simd, values, like, count, out); });
    };
    const PackedMatrix input{{simd, op.gates() * given.hidden}, given.inputs};
    const PackedMatrix state{{simd, given.hidden}, given.hidden};
    const Floats of_input = packed(given.input_source, given.of_input, input, op.directions());
    const Floats of_state =
        packed(given.state_source, given.of_state, state, op.directions() * op.gates());
    std::vector<LayerWeights> all;
    for (int64_t d = 0; d < op.directions(); ++d)
      all.emplace_back(op, d, input, state, of_input, of_state, given.bias);
    return all;
  }

  LayerWeights(const ops::Recurrent& op, int64_t direction, const PackedMatrix& input,
               const PackedMatrix& state, Floats input_weights, Floats state_weights,
               const float* given)
      : hidden_(state.depth),
        input_(input),
        state_(state),
        input_weights_(std::move(input_weights)),
        state_weights_(std::move(state_weights)),
        biases_(input_.panels.padded_columns() + state_.panels.padded_columns()) {
    const int64_t rows = op.gates() * hidden_;
    input_.data = input_weights_.data() + (direction * input_.size());
    state_.data = state_weights_.data() + (direction * op.gates() * state_.size());

    // The state's bias joins the input's, unless a GRU's reset gate is to scale it.
    float* bias = biases_.data();
    float* late_bias = bias + input_.panels.padded_columns();
    std::fill(bias, late_bias + state_.panels.padded_columns(), 0.0F);
    input_.bias = bias;
    late_bias_ = late_bias;
    if (given == nullptr) return;
    given += direction * 2 * rows;
    const bool is_late = op.kind == ops::Recurrent::Kind::Gru && op.linear_before_reset;
    const int64_t joined = is_late ? 2 * hidden_ : rows;
    for (int64_t i = 0; i < rows; ++i) bias[i] = given[i] + (i < joined ? given[rows + i] : 0);
    std::copy(given + rows + joined, given + (2 * rows), late_bias);
  }

  /// For all gates at once.
  const PackedMatrix& of_input() const { return input_; }

  PackedMatrix of_state(int64_t gate, bool with_late_bias = false) const {
    return {state_.panels, hidden_, state_.data + (gate * state_.size()),
            with_late_bias ? late_bias_ : nullptr};
  }

 private:
  /// Lays out each of `count` transposed matrices as `like`.
  static void pack_transposed(const simd::Routines& simd, const float* values,
                              const PackedMatrix& like, int64_t count, float* out) {
    for (int64_t i = 0; i < count; ++i) {
      const float* source = values + (i * like.panels.columns() * like.depth);
      for (int64_t panel = 0; panel < like.panels.count(); ++panel)
        pack_panel(simd, {source, 1, like.depth}, like.at(out + (i * like.size())), panel);
    }
  }

  int64_t hidden_;
  PackedMatrix input_;
  PackedMatrix state_;
  Floats input_weights_;  // These two are those of all directions.
  Floats state_weights_;
  Floats biases_;
  const float* late_bias_ = nullptr;
};

}  // namespace ferrule::cpu
