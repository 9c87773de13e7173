#include "ops/products/det.h"

#include <algorithm>

#include "ops/elements.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

class Det final : public Op {
 public:
  std::string_view name() const override { return "Det"; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    return common_type(inputs, Types::Float);
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    const Dims& x = square_matrices(inputs[0]);
    outputs[0].shape.emplace(x.begin(), x.end() - 2);
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    const int64_t n = inputs[0].shape().back();
    workers.share(std::ssize(outputs[0]), n * n * (n + 8), [&](int64_t begin, int64_t end) {
      std::vector<double> matrix(n * n);
      std::vector<double> y;
      for (int64_t i = begin; i < end; ++i) {
        load<double>(inputs[0], matrix, i * n * n);
        y.push_back(eliminate(matrix.data(), n));
      }
      store<double>(y, outputs[0], begin);
    });
  }

 private:
  /// The product of the pivots, each the largest that its column has left.
  static double eliminate(double* matrix, int64_t n) {
    double result = 1;
    for (int64_t k = 0; k < n; ++k) {
      double* top = matrix + (k * n);
      double* best = top;
      for (double* row = top; row != matrix + (n * n); row += n) {
        if (std::abs(row[k]) > std::abs(best[k]) || std::isnan(row[k])) best = row;
      }
      if (best != top) std::swap_ranges(top, top + n, best);
      result *= best != top ? -top[k] : top[k];
      if (top[k] == 0) continue;
      for (double* row = top + n; row != matrix + (n * n); row += n) {
        const double factor = row[k] / top[k];
        for (int64_t j = k + 1; j < n; ++j) row[j] -= factor * top[j];
      }
    }
    return result;
  }
};

}  // namespace

const Dims& square_matrices(const Fact* input) {
  expect_min_rank(input, 2, "input");
  const Dims& x = input->dims();
  if (differs(x.end()[-2], x.back()))
    invalid("input: expected square matrices, got {}", to_string(x));
  return x;
}

OpPtr make_det(const Attributes& /*attributes*/) { return std::make_shared<Det>(); }

}  // namespace ferrule::ops
