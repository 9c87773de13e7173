#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include "graph/op.h"
#include "ops/attributes.h"
#include "ops/quantized/packing.h"

// The parts of transformers that are no composition of other operators.
namespace ferrule::ops {

/// (q, k, v, past_state?, decay?, beta?) to (y, state?, states?). Each head keeps a matrix
/// [key size, value size], which every step decays, corrects by its key and value, and reads.
class LinearAttention final : public Op {
 public:
  explicit LinearAttention(const Attributes& attributes);

  std::string_view name() const override { return "LinearAttention"; }
  Arity arity() const override { return {3, 6, 3}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  int64_t output_heads() const { return std::max(query_heads, heads); }
  double scale_for(int64_t key_size) const {
    return scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(key_size));
  }

  struct Rule {
    bool decays;
    bool corrects;
  };

  int64_t query_heads;
  int64_t key_heads;
  int64_t heads;  ///< Those of the values and the state.
  double scale;
  Rule rule;

 private:
  void run(int64_t batch, int64_t head, Inputs inputs, Outputs outputs) const;
};

/// (x [M, K], weights [G, K, N], groups [M, S], bias [G, N]?) to [M, S, N]. Packed weights
/// are G times N columns, and have two more inputs as those of a Linear do.
class GroupedMatMul final : public Op {
 public:
  explicit GroupedMatMul(bool transposed) : transposed(transposed) {}
  explicit GroupedMatMul(const Packing& packing) : transposed(true), packing(packing) {}

  std::string_view name() const override { return "GroupedMatMul"; }
  Arity arity() const override { return packing ? Arity{3, 6} : Arity{3, 4}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const override;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override;

  const bool transposed;
  const std::optional<Packing> packing;
};

OpPtr make_grouped_mat_mul(const Attributes& attributes);
OpPtr make_linear_attention(const Attributes& attributes);

}  // namespace ferrule::ops
