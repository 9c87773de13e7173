// LinearAttention, a head at a time, so that its state stays in the cache through all the steps.
#include <algorithm>
#include <cmath>

#include "cpu/kernels.h"
#include "cpu/simd/products.h"
#include "cpu/simd/windows.h"
#include "ops/products/transformer.h"

namespace ferrule::cpu {
namespace {

class LinearAttentionKernel final : public Kernel {
 public:
  explicit LinearAttentionKernel(const ops::LinearAttention& op) : op_(op) {}

  std::string_view name() const override { return "linear attention"; }

 private:
  /// The state has `rows` by `columns`.
  void run_head(const simd::Routines& simd, const Call& call, int64_t index, int64_t rows,
                int64_t columns, float* scratch) const {
    const std::vector<Operand>& in = call.inputs;
    const int64_t steps = in[0].shape[1];
    const int64_t size = rows * columns;
    const int64_t group = op_.output_heads() / op_.heads;
    const auto scale = static_cast<float>(op_.scale_for(rows));
    float* const state = scratch;
    float* const decays = state + size;
    float* const decayed_key = decays + rows;
    float* const corrected = decayed_key + rows;
    in[3] ? std::copy_n(in[3].first<float>() + (index * size), size, state)
          : std::fill_n(state, size, 0.0F);
    std::fill_n(decays, rows, 1.0F);
    for (int64_t step = 0; step < steps; ++step) {
      const int64_t token = (index / op_.heads * steps) + step;
      const int64_t at = (token * op_.heads) + (index % op_.heads);
      const float* const key = in[1].first<float>() + (at / (op_.heads / op_.key_heads) * rows);
      const float* value = in[2].first<float>() + (at * columns);
      if (op_.rule.decays && in[4].shape[2] == op_.heads) {
        std::fill_n(decays, rows, std::exp(in[4].first<float>()[at]));
      } else if (op_.rule.decays) {
        for (int64_t i = 0; i < rows; ++i)
          decays[i] = std::exp(in[4].first<float>()[(at * rows) + i]);
      }
      if (op_.rule.corrects) {
        const float beta = in[5].first<float>()[in[5].shape[2] == 1 ? token : at];
        for (int64_t i = 0; i < rows; ++i) decayed_key[i] = key[i] * decays[i];
        simd.multiply_unpacked({1, rows, columns, {decayed_key}, {state, columns}, {corrected}});
        for (int64_t j = 0; j < columns; ++j) corrected[j] = beta * (value[j] - corrected[j]);
        value = corrected;
      }
      simd.windows.products.update_rows(rows, columns, decays, key, value, {state, columns});
      if (call.outputs.size() > 2)
        std::copy_n(state, size, call.outputs[2].first<float>() + (at * size));
      for (int64_t output = at * group; output < (at + 1) * group; ++output) {
        const float* const query =
            in[0].first<float>() + (output / (op_.output_heads() / op_.query_heads) * rows);
        float* const result = call.outputs[0].first<float>() + (output * columns);
        simd.multiply_unpacked({1, rows, columns, {query}, {state, columns}, {result}});
        for (int64_t j = 0; j < columns; ++j) result[j] *= scale;
      }
    }
    if (call.outputs.size() > 1)
      std::copy_n(state, size, call.outputs[1].first<float>() + (index * size));
  }

  void compute(const Call& call, Stream& stream) const override {
    const DenormalsFlushed flushed;
    const int64_t rows = call.inputs[0].shape[2] / op_.query_heads;
    const int64_t columns = call.inputs[2].shape[2] / op_.heads;
    constexpr int64_t kPage = 1024;  // Or one thread's prefetches take another's state from it.
    stream.for_each(call.inputs[0].shape[0] * op_.heads,
                    checked_multiply(rows + 1, columns + 2) + kPage,
                    [&](int64_t index, float* scratch) {
                      run_head(stream.simd, call, index, rows, columns, scratch);
                    });
  }

  ops::LinearAttention op_;
};

}  // namespace

KernelPtr lower_linear_attention(const Node& node, const Lowering& /*lowering*/) {
  const auto* op = node.as<ops::LinearAttention>();
  if (op == nullptr || (node.inputs[3] != nullptr && node.inputs[3]->type != DataType::Float32))
    return nullptr;
  return std::make_unique<LinearAttentionKernel>(*op);
}

}  // namespace ferrule::cpu
