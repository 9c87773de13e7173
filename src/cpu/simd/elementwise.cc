// Activations, arithmetic and rearrangement.
#include <algorithm>

#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/elementwise.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

template <class Function>
HWY_INLINE void map_rows(int64_t rows, int64_t columns, Source in, Source residual, Sink out,
                         const Function& function) {
  for (int64_t row = 0; row < rows; ++row) {
    const float* from = in[row];
    float* to = out[row];
    if (residual.data == nullptr) {
      for_vectors(columns, [&](int64_t i, int64_t n)
                               HWY_ATTR { store(function(load(from + i, n)), to + i, n); });
    } else {
      const float* added = residual[row];
      for_vectors(columns, [&](int64_t i, int64_t n) HWY_ATTR {
        store(function(load(from + i, n)) + load(added + i, n), to + i, n);
      });
    }
  }
}

/// `out = activation(in) + residual`.
void activate(int64_t rows, int64_t columns, Source in, const Activation& activation,
              Source residual, Sink out) {
  const auto apply = [&](const auto& function) HWY_ATTR {
    map_rows(rows, columns, in, residual, out, function);
  };
  const Vector alpha = splat(activation.alpha);
  const Vector beta = splat(activation.beta);
  const auto hard_sigmoid = [=](Vector x) HWY_ATTR {
    return at_most(at_least(fused(alpha, x, beta), zeros()), splat(1));
  };
  using Kind = Activation::Kind;
  switch (activation.kind) {
    case Kind::Identity:
      return apply([](Vector x) HWY_ATTR { return x; });
    case Kind::Clip:
      return apply([=](Vector x) HWY_ATTR { return at_most(at_least(x, alpha), beta); });
    case Kind::LeakyRelu:
      return apply([=](Vector x) HWY_ATTR { return hn::IfThenElse(x < zeros(), alpha * x, x); });
    case Kind::Sigmoid:
      return apply([](Vector x) HWY_ATTR { return times_sigmoid(splat(1), x); });
    case Kind::HardSigmoid:
      return apply(hard_sigmoid);
    case Kind::Tanh:
      return apply([](Vector x) HWY_ATTR { return tanh(x); });
    case Kind::Silu:
      return apply([](Vector x) HWY_ATTR { return times_sigmoid(x, x); });
    case Kind::HardSwish:
      return apply([=](Vector x) HWY_ATTR { return x * hard_sigmoid(x); });
    case Kind::Gelu:
      return apply([](Vector x) HWY_ATTR { return gelu(x); });
    case Kind::GeluTanh:
      return apply([](Vector x) HWY_ATTR { return gelu_tanh(x); });
  }
}

template <class Operation>
HWY_INLINE void combine_runs(int64_t length, Run a, Run b, float* out, const Operation& operation) {
  const Vector same_a = splat(*a.data);
  const Vector same_b = splat(*b.data);
  for_vectors(length, [&](int64_t i, int64_t n) HWY_ATTR {
    store(operation(a.repeats ? same_a : load(a.data + i, n),
                    b.repeats ? same_b : load(b.data + i, n)),
          out + i, n);
  });
}

void combine(Arithmetic operation, int64_t length, Run a, Run b, float* out) {
  switch (operation) {
    case Arithmetic::Add:
      return combine_runs(length, a, b, out, [](Vector x, Vector y) HWY_ATTR { return x + y; });
    case Arithmetic::Subtract:
      return combine_runs(length, a, b, out, [](Vector x, Vector y) HWY_ATTR { return x - y; });
    case Arithmetic::Multiply:
      return combine_runs(length, a, b, out, [](Vector x, Vector y) HWY_ATTR { return x * y; });
    case Arithmetic::Divide:
      return combine_runs(length, a, b, out, [](Vector x, Vector y) HWY_ATTR { return x / y; });
  }
}

HWY_INLINE void transpose_four_by_four(Source in, Sink out) {
  const hn::Full128<float> d;
  const auto row0 = hn::LoadU(d, in[0]);
  const auto row1 = hn::LoadU(d, in[1]);
  const auto row2 = hn::LoadU(d, in[2]);
  const auto row3 = hn::LoadU(d, in[3]);
  const auto low02 = hn::InterleaveLower(d, row0, row2);
  const auto low13 = hn::InterleaveLower(d, row1, row3);
  const auto high02 = hn::InterleaveUpper(d, row0, row2);
  const auto high13 = hn::InterleaveUpper(d, row1, row3);
  hn::StoreU(hn::InterleaveLower(d, low02, low13), d, out[0]);
  hn::StoreU(hn::InterleaveUpper(d, low02, low13), d, out[1]);
  hn::StoreU(hn::InterleaveLower(d, high02, high13), d, out[2]);
  hn::StoreU(hn::InterleaveUpper(d, high02, high13), d, out[3]);
}

void transpose(int64_t rows, int64_t columns, Source in, Sink out) {
  // A band of rows fills whole cache lines of the output.
  constexpr int64_t kBand = 32;
  for (int64_t top = 0; top < rows; top += kBand) {
    const int64_t bottom = std::min(top + kBand, rows);
    for (int64_t column = 0; column < columns; column += 4) {
      int64_t row = top;
      for (; row + 4 <= bottom && column + 4 <= columns; row += 4) {
        transpose_four_by_four({in[row] + column, in.stride}, {out[column] + row, out.stride});
      }
      for (; row < bottom; ++row) {
        for (int64_t c = column; c < std::min(column + 4, columns); ++c) out[c][row] = in[row][c];
      }
    }
  }
}

void blend(std::span<const float* const> rows, const float* weights, int64_t length, float* out) {
  for_vectors(length, [&](int64_t i, int64_t n) HWY_ATTR {
    Vector sum = zeros();
    for (std::size_t r = 0; r < rows.size(); ++r) sum = fused(weights[r], load(rows[r] + i, n), sum);
    store(sum, out + i, n);
  });
}

void maximum(std::span<const float* const> rows, int64_t length, float* out) {
  for_vectors(length, [&](int64_t i, int64_t n) HWY_ATTR {
    Vector most = load(rows[0] + i, n);
    for (const float* row : rows.subspan(1)) most = larger(most, load(row + i, n));
    store(most, out + i, n);
  });
}

}  // namespace

void finish_rows(int64_t rows, int64_t columns, Source in, const Finish& finish, Sink out) {
  activate(rows, columns, in, finish.before, finish.residual, out);
  if (finish.after.kind == Activation::Kind::Identity) return;
  activate(rows, columns, {out.data, out.stride}, finish.after, {}, out);
}

void add_elementwise(Routines& routines) {
  routines.finish = finish_rows;
  routines.combine = combine;
  routines.transpose = transpose;
  routines.blend = blend;
  routines.maximum = maximum;
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
