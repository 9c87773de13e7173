// Activations, arithmetic and rearrangement.
#include <algorithm>
#include <utility>

#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/elementwise.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

template <Activation::Kind kKind>
HWY_INLINE Vector apply(Vector x, Vector alpha, Vector beta) {
  using Kind = Activation::Kind;
  const Vector ramp = at_most(at_least(fused(alpha, x, beta), zeros()), splat(1));
  if constexpr (kKind == Kind::Clip) return at_most(at_least(x, alpha), beta);
  if constexpr (kKind == Kind::LeakyRelu) return hn::IfThenElse(x < zeros(), alpha * x, x);
  if constexpr (kKind == Kind::Sigmoid) return sigmoid(x);
  if constexpr (kKind == Kind::HardSigmoid) return ramp;
  if constexpr (kKind == Kind::Tanh) return tanh(x);
  if constexpr (kKind == Kind::Silu) return times_sigmoid(x, x);
  if constexpr (kKind == Kind::HardSwish) return x * ramp;
  if constexpr (kKind == Kind::Gelu) return gelu(x);
  if constexpr (kKind == Kind::GeluTanh) return gelu_tanh(x);
  return x;
}

/// Where a line of vectors starts in each operand, or how far apart its vectors are.
struct Line {
  int64_t in;
  int64_t out;
  int64_t residual;
};

template <Activation::Kind kKind>
HWY_FLATTEN void map_rows(int64_t rows, int64_t columns, Source in, Sink out,
                          const Source& residual, const Activation& activation) {
  const Vector alpha = splat(activation.alpha);
  const Vector beta = splat(activation.beta);
  const Source added = residual;  // A copy, which no store can change.
  const auto map = [&](const float* from, const float* addend, float* to, int64_t n) HWY_ATTR {
    const Vector y = apply<kKind>(load(from, n), alpha, beta);
    store(added.data != nullptr ? y + load(addend, n) : y, to, n);
  };
  const auto map_line = [&](int64_t count, int64_t row, int64_t column, Line step,
                            int64_t n) HWY_ATTR {
    const float* from = in[row] + column;
    const float* addend = added.data != nullptr ? added[row] + column : from;
    for (float* to = out[row] + column; count > 0; --count, to += step.out) {
      map(from, addend, to, n);
      from += step.in;
      addend += step.residual;
    }
  };
  // Short rows are taken down their columns, a band at a time, so that the inner loop is long.
  constexpr int64_t kBand = 48;
  const int64_t whole = columns - (columns % kLanes);
  const Line down{in.stride, out.stride, added.stride};
  for (int64_t top = 0; top < rows; top += kBand) {
    const int64_t count = std::min(kBand, rows - top);
    if (whole > count * kLanes || whole > 8 * kLanes) {
      for (int64_t r = top; r < top + count; ++r) {
        map_line(whole / kLanes, r, 0, {kLanes, kLanes, kLanes}, kLanes);
      }
    } else {
      for (int64_t c = 0; c < whole; c += kLanes) map_line(count, top, c, down, kLanes);
    }
    if (whole < columns) map_line(count, top, whole, down, columns - whole);
  }
}

template <std::size_t... kIndex>
constexpr auto maps_of(std::index_sequence<kIndex...> /*kinds*/) {
  return std::array{&map_rows<static_cast<Activation::Kind>(kIndex)>...};
}

/// By the kind of activation.
constexpr auto kMaps =
    maps_of(std::make_index_sequence<static_cast<std::size_t>(Activation::Kind::GeluTanh) + 1>());

/// `out = activation(in) + residual`.
HWY_INLINE void activate(int64_t rows, int64_t columns, Source in, const Activation& activation,
                         const Source& residual, Sink out) {
  kMaps[static_cast<std::size_t>(activation.kind)](rows, columns, in, out, residual, activation);
}

template <class Operation>
HWY_INLINE void combine_runs(int64_t length, Run a, Run b, float* out, const Operation& operation) {
  for_vectors(length, [&](int64_t i, int64_t n)
                          HWY_ATTR { store(operation(load(a, i, n), load(b, i, n)), out + i, n); });
}

HWY_FLATTEN void combine(Arithmetic operation, int64_t length, Run a, Run b, float* out) {
  switch (operation) {
    case Arithmetic::Add:
      return combine_runs(length, a, b, out, [](Vector x, Vector y) HWY_ATTR { return x + y; });
    case Arithmetic::Subtract:
      return combine_runs(length, a, b, out, [](Vector x, Vector y) HWY_ATTR { return x - y; });
    case Arithmetic::Multiply:
      return combine_runs(length, a, b, out, [](Vector x, Vector y) HWY_ATTR { return x * y; });
    case Arithmetic::Divide:
      return combine_runs(length, a, b, out, [](Vector x, Vector y) HWY_ATTR { return x / y; });
    case Arithmetic::Min:
      return combine_runs(length, a, b, out, [](Vector x, Vector y) HWY_ATTR {
        return hn::Neg(larger(hn::Neg(x), hn::Neg(y)));
      });
    case Arithmetic::Max:
      return combine_runs(length, a, b, out,
                          [](Vector x, Vector y) HWY_ATTR { return larger(x, y); });
    case Arithmetic::PRelu:
      return combine_runs(length, a, b, out, [](Vector x, Vector y) HWY_ATTR {
        return hn::IfThenElse(x < zeros(), x * y, x);
      });
  }
}

HWY_FLATTEN void evaluate(Function function, int64_t length, const float* in, float* out) {
  const auto map = [&](const auto& of) HWY_ATTR {
    for_vectors(length,
                [&](int64_t i, int64_t n) HWY_ATTR { store(of(load(in + i, n)), out + i, n); });
  };
  switch (function) {
    case Function::Negate:
      return map([](Vector x) HWY_ATTR { return hn::Neg(x); });
    case Function::Absolute:
      return map([](Vector x) HWY_ATTR { return hn::Abs(x); });
    case Function::Floor:
      return map([](Vector x) HWY_ATTR { return hn::Floor(x); });
    case Function::Ceil:
      return map([](Vector x) HWY_ATTR { return hn::Ceil(x); });
    case Function::Round:
      return map([](Vector x) HWY_ATTR { return hn::Round(x); });
    case Function::Root:
      return map([](Vector x) HWY_ATTR { return hn::Sqrt(x); });
    case Function::Reciprocal:
      return map([](Vector x) HWY_ATTR { return splat(1) / x; });
    case Function::Cube:
      return map([](Vector x) HWY_ATTR { return x * x * x; });
    case Function::Exp:
      return map([](Vector x) HWY_ATTR { return precise_exp(x); });
    case Function::Log:
      return map([](Vector x) HWY_ATTR { return log(x); });
    case Function::Sin:
      return map([](Vector x) HWY_ATTR { return sine<false>(x); });
    case Function::Cos:
      return map([](Vector x) HWY_ATTR { return sine<true>(x); });
    case Function::Elu:
      return map([](Vector x) HWY_ATTR { return elu(x); });
    case Function::Softplus:
      return map([](Vector x) HWY_ATTR { return softplus(x); });
    case Function::Mish:
      return map([](Vector x) HWY_ATTR { return mish(x); });
    case Function::Erf:
      return map([](Vector x) HWY_ATTR { return erf(x); });
  }
}

HWY_FLATTEN void select(int64_t length, const bool* condition, Run a, Run b, float* out) {
  const hn::Rebind<std::uint8_t, Floats> bytes;
  const hn::RebindToSigned<Floats> integers;
  const auto* flags = reinterpret_cast<const std::uint8_t*>(condition);
  int64_t i = 0;
  for (; i + kLanes <= length; i += kLanes) {
    const auto is_off =
        hn::Eq(hn::PromoteTo(integers, hn::LoadU(bytes, flags + i)), hn::Zero(integers));
    store(hn::IfThenElse(hn::RebindMask(Floats(), is_off), load(b, i, kLanes), load(a, i, kLanes)),
          out + i);
  }
  for (; i < length; ++i) {
    const Run& chosen = flags[i] != 0 ? a : b;
    out[i] = chosen.data[chosen.repeats ? 0 : i];
  }
}

/// Four floats from every fourth row, side by side.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_fours(Tag tag, Source in) {
  constexpr int64_t kCount = hn::MaxLanes(Tag());
  if constexpr (kCount == 4) {
    return hn::LoadU(tag, in.data);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_fours(half, {in[kCount / 2], in.stride}), load_fours(half, in));
  }
}

/// Four columns of as many rows as `tag` has lanes.
template <class Tag>
HWY_INLINE void transpose_four_columns(Tag tag, Source in, Sink out) {
  const auto row0 = load_fours(tag, in);
  const auto row1 = load_fours(tag, {in[1], in.stride});
  const auto row2 = load_fours(tag, {in[2], in.stride});
  const auto row3 = load_fours(tag, {in[3], in.stride});
  const auto low02 = hn::InterleaveLower(tag, row0, row2);
  const auto low13 = hn::InterleaveLower(tag, row1, row3);
  const auto high02 = hn::InterleaveUpper(tag, row0, row2);
  const auto high13 = hn::InterleaveUpper(tag, row1, row3);
  hn::StoreU(hn::InterleaveLower(tag, low02, low13), tag, out[0]);
  hn::StoreU(hn::InterleaveUpper(tag, low02, low13), tag, out[1]);
  hn::StoreU(hn::InterleaveLower(tag, high02, high13), tag, out[2]);
  hn::StoreU(hn::InterleaveUpper(tag, high02, high13), tag, out[3]);
}

void blend(std::span<const float* const> rows, const float* weights, int64_t length, float* out) {
  for_vectors(length, [&](int64_t i, int64_t n) HWY_ATTR {
    Vector sum = zeros();
    for (std::size_t r = 0; r < rows.size(); ++r)
      sum = fused(weights[r], load(rows[r] + i, n), sum);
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

HWY_FLATTEN void transpose(int64_t rows, int64_t columns, Source in, Sink out) {
  // A band of rows stays in the cache, and fills several cache lines of each row of the output.
  constexpr int64_t kBand = 64;
  for (int64_t top = 0; top < rows; top += kBand) {
    const int64_t bottom = std::min(top + kBand, rows);
    for (int64_t column = 0; column < columns; column += 4) {
      int64_t row = top;
      const auto take = [&](auto tag) HWY_ATTR {
        const auto step = static_cast<int64_t>(hn::Lanes(tag));
        for (; row + step <= bottom && column + 4 <= columns; row += step) {
          transpose_four_columns(tag, {in[row] + column, in.stride},
                                 {out[column] + row, out.stride});
        }
      };
      take(Floats());
      take(hn::Full128<float>());
      for (int64_t c = column; row < bottom && c < std::min(column + 4, columns); ++c) {
        for (int64_t r = row; r < bottom; ++r) out[c][r] = in[r][c];
      }
    }
  }
}

void finish_rows(int64_t rows, int64_t columns, Source in, const Finish& finish, Sink out) {
  activate(rows, columns, in, finish.before, finish.residual, out);
  if (finish.after.kind == Activation::Kind::Identity) return;
  activate(rows, columns, {out.data, out.stride}, finish.after, {}, out);
}

void add_elementwise(Routines& routines) {
  routines.finish = finish_rows;
  routines.evaluate = evaluate;
  routines.combine = combine;
  routines.select = select;
  routines.transpose = transpose;
  routines.blend = blend;
  routines.maximum = maximum;
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
