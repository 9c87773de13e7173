#include <algorithm>
#include <utility>

#include "ops/contrib/contrib.h"
#include "ops/elements.h"
#include "ops/products/det.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

class Inverse final : public Op {
 public:
  std::string_view name() const override { return "com.microsoft.Inverse"; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    return common_type(inputs, Types::Float);
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    outputs[0].shape = square_matrices(inputs[0]);
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    const int64_t n = inputs[0].shape().back();
    workers.share(std::ssize(inputs[0]) / (n * n), n * n * (n + 8),
                  [&](int64_t begin, int64_t end) {
                    std::vector<double> matrix(n * n);
                    std::vector<int64_t> pivots(n);
                    for (int64_t i = begin; i < end; ++i) {
                      load<double>(inputs[0], matrix, i * n * n);
                      invert(matrix.data(), pivots);
                      store<double>(matrix, outputs[0], i * n * n);
                    }
                  });
  }

 private:
  /// Gauss-Jordan elimination in place. Each pivot is the largest that its column has left.
  static void invert(double* matrix, std::span<int64_t> pivots) {
    const int64_t n = std::ssize(pivots);
    const auto row = [&](int64_t i) { return matrix + (i * n); };
    for (int64_t k = 0; k < n; ++k) {
      pivots[k] = k;
      for (int64_t i = k + 1; i < n; ++i) {
        if (std::abs(row(i)[k]) > std::abs(row(pivots[k])[k])) pivots[k] = i;
      }
      double* const top = row(k);
      if (pivots[k] != k) std::swap_ranges(top, top + n, row(pivots[k]));
      const double scale = 1 / std::exchange(top[k], 1);
      for (int64_t j = 0; j < n; ++j) top[j] *= scale;
      for (double* other = matrix; other != row(n); other += n) {
        if (other == top) continue;
        const double factor = std::exchange(other[k], 0);
        for (int64_t j = 0; j < n; ++j) other[j] -= factor * top[j];
      }
    }
    for (int64_t i = 0; i < n; ++i) {
      for (int64_t k = n - 1; k >= 0; --k) std::swap(row(i)[k], row(i)[pivots[k]]);
    }
  }
};

}  // namespace

OpPtr make_inverse(const Attributes& /*attributes*/) { return std::make_shared<Inverse>(); }

}  // namespace ferrule::ops
