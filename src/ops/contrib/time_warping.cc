#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/contrib/contrib.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

class DynamicTimeWarping final : public EagerOp {
 public:
  std::string_view name() const override { return "com.microsoft.DynamicTimeWarping"; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    if (inputs[0] != DataType::Float32) invalid("expected float32, got {}", describe(inputs[0]));
    return DataType::Int32;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    if (inputs[0]->rank() != 2)
      expect_shape(inputs[0], {1, Dim::unknown(), Dim::unknown()}, "input");
    outputs[0].shape = {2, Dim::unknown()};
  }

  /// As in Whisper: sums are of float32, and unless one way is the cheapest, the path came from the
  /// left.
  std::vector<Tensor> run(Inputs inputs, std::size_t /*outputs*/,
                          const Workers& /*workers*/) const override {
    const std::span<const float> costs = inputs[0].data<float>();
    if (costs.empty()) return {Tensor(DataType::Int32, {2, 0})};
    const int64_t rows = inputs[0].shape().end()[-2];
    const int64_t columns = inputs[0].shape().back();
    enum class From : std::uint8_t { Corner, Above, Left };
    std::vector<From> steps(costs.size());
    std::vector<float> totals(columns, INFINITY);
    for (int64_t i = 0; i < rows; ++i) {
      float corner = i == 0 ? 0 : INFINITY;
      float left = INFINITY;
      for (int64_t j = 0, at = i * columns; j < columns; ++j, ++at) {
        const float above = totals[j];
        std::pair best{left, From::Left};
        if (corner < above && corner < left) best = {corner, From::Corner};
        if (above < corner && above < left) best = {above, From::Above};
        steps[at] = best.second;
        totals[j] = left = best.first + costs[at];
        corner = above;
      }
    }
    // Backwards, so the columns come first.
    std::vector<std::int32_t> path;
    std::vector<std::int32_t> path_rows;
    for (int64_t i = rows - 1, j = columns - 1; i >= 0 && j >= 0;) {
      path_rows.push_back(static_cast<std::int32_t>(i));
      path.push_back(static_cast<std::int32_t>(j));
      const From step = steps[(i * columns) + j];
      if (step != From::Left) --i;
      if (step != From::Above) --j;
    }
    path.insert(path.end(), path_rows.begin(), path_rows.end());
    std::ranges::reverse(path);
    return {Tensor::from({2, std::ssize(path_rows)}, path)};
  }
};

}  // namespace

OpPtr make_dynamic_time_warping(const Attributes& /*attributes*/) {
  return std::make_shared<DynamicTimeWarping>();
}

}  // namespace ferrule::ops
