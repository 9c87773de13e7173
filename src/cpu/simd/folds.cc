// Totals, running totals and moments of lines, in each usual type.
#include <algorithm>
#include <type_traits>

#include "base/arithmetic.h"
#include "cpu/simd/reductions.h"
#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/folds.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/lines-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

using Doubles = hn::ScalableTag<double>;

template <class T>
using Wide = std::conditional_t<std::is_floating_point_v<T>, double, int64_t>;

constexpr int64_t kBand = 8;

/// Calls `visit(column, lanes, top, bottom)` for each vector of columns, a few rows at a time. So
/// memory is read in long runs, and yet a total seldom leaves its register.
template <class D, class Visit>
HWY_INLINE void for_bands(D tag, const Lines& columns, const Visit& visit) {
  const int64_t count = columns.count;
  const int64_t length = columns.length;
  for (int64_t top = 0; top < length; top += kBand) {
    const int64_t bottom = std::min(top + kBand, length);
    for_vectors_of(tag, count, [&](int64_t c, int64_t n) HWY_ATTR { visit(c, n, top, bottom); });
  }
}

template <class T, Fold kFold>
HWY_FLATTEN void fold_as(const Lines& lines, void* results) {
  using Total = std::conditional_t<widens(kFold), Wide<T>, T>;
  const hn::ScalableTag<Total> tag;
  const auto in = lines.matrix<const T>();
  auto* const totals = static_cast<Total*>(results);
  const auto term = [&](const T* from, int64_t n) HWY_ATTR {
    auto x = load_as(tag, from, n);
    if constexpr (kFold == Fold::Squares) x = hn::Mul(x, x);
    if constexpr (kFold == Fold::Sizes) x = hn::Abs(x);
    return x;
  };
  if (lines.are_columns) {
    for_bands(tag, lines, [&](int64_t c, int64_t n, int64_t top, int64_t bottom) HWY_ATTR {
      auto total = top > 0 ? hn::LoadU(tag, totals + c) : neutral<kFold>(tag);
      for (int64_t r = top; r < bottom; ++r) total = join<kFold>(total, term(in[r] + c, n));
      hn::StoreU(total, tag, totals + c);
    });
    return;
  }
  for (int64_t r = 0; r < lines.count; ++r) {
    totals[r] = fold_terms<kFold>(
        tag, lines.length, [&](int64_t i, int64_t n) HWY_ATTR { return term(in[r] + i, n); });
  }
}

template <class T>
void fold_by(Fold fold, const Lines& in, void* totals) {
  if constexpr (sizeof(T) > 1) {
    if (fold == Fold::Sum) return fold_as<T, Fold::Sum>(in, totals);
    if (fold == Fold::Squares) return fold_as<T, Fold::Squares>(in, totals);
    if (fold == Fold::Sizes) return fold_as<T, Fold::Sizes>(in, totals);
    if (fold == Fold::Product) return fold_as<T, Fold::Product>(in, totals);
  }
  fold == Fold::Min ? fold_as<T, Fold::Min>(in, totals) : fold_as<T, Fold::Max>(in, totals);
}

/// The running totals of up to a vector of floats' worth of columns, which go on from `totals`.
template <class T, Fold kFold>
HWY_INLINE void accumulate_band(Rows<const T> in, Rows<T> out, int64_t rows, int64_t lanes,
                                Wide<T>* totals) {
  const hn::ScalableTag<Wide<T>> tag;
  constexpr int64_t kStep = kLanesOf<decltype(tag)>;
  auto low = hn::Load(tag, totals);
  auto high = hn::Load(tag, totals + kStep);
  for (int64_t r = 0; r < rows; ++r) {
    low = join<kFold>(low, load_as(tag, in[r], lanes));
    store_as(low, tag, out[r], lanes);
    if (lanes <= kStep) continue;
    high = join<kFold>(high, load_as(tag, in[r] + kStep, lanes - kStep));
    store_as(high, tag, out[r] + kStep, lanes - kStep);
  }
  hn::Store(low, tag, totals);
  hn::Store(high, tag, totals + kStep);
}

template <class T, Fold kFold>
HWY_FLATTEN void accumulate_as(bool is_exclusive, const Lines& from, const Lines& to) {
  constexpr T kNeutral = kFold == Fold::Product ? 1 : 0;
  const auto in = from.matrix<const T>();
  const auto out = to.matrix<T>();
  const int64_t skipped = is_exclusive ? 1 : 0;
  const int64_t length = from.length - skipped;
  if (from.are_columns) {
    HWY_ALIGN Wide<T> totals[Lines::kMostLines];
    std::fill_n(totals, round_up(from.count, kLanes), kNeutral);
    std::fill_n(out.data, skipped * from.count, kNeutral);
    const int64_t band = from.count <= kLanes ? length : kBand;
    for (int64_t top = 0; top < length; top += band) {
      for_vectors(from.count, [&](int64_t c, int64_t n) HWY_ATTR {
        accumulate_band<T, kFold>(in.from(top, c), out.from(top + skipped, c),
                                  std::min(band, length - top), n, totals + c);
      });
    }
    return;
  }
  using Total = std::conditional_t<std::is_floating_point_v<T>, double, std::uint64_t>;
  for (int64_t r = 0; r < from.count; ++r) {
    Total total = kNeutral;
    out[r][0] = kNeutral;
    for (int64_t i = 0; i < length; ++i) {
      const auto x = static_cast<Total>(in[r][i]);
      total = kFold == Fold::Product ? total * x : total + x;
      out[r][i + skipped] = static_cast<T>(total);
    }
  }
}

template <class T>
void accumulate_by(Fold fold, bool is_exclusive, const Lines& in, const Lines& out) {
  fold == Fold::Sum ? accumulate_as<T, Fold::Sum>(is_exclusive, in, out)
                    : accumulate_as<T, Fold::Product>(is_exclusive, in, out);
}

/// Sums of the distances from a line's first element, which unlike zero is not far from the rest.
struct Distances {
  HWY_INLINE void add(hn::Vec<Doubles> distance) {
    sum += distance;
    squares = hn::MulAdd(distance, distance, squares);
  }

  hn::Vec<Doubles> sum;
  hn::Vec<Doubles> squares;
};

template <int kCount>
HWY_FLATTEN void weigh_by(int64_t rows, int64_t length, Source in, const double* biases,
                          const double* weights, Rows<double> out) {
  const Doubles tag;
  for (int64_t r = 0; r < rows; ++r) {
    hn::Vec<Doubles> sums[kCount];
    FERRULE_UNROLL
    for (auto& sum : sums) sum = hn::Zero(tag);
    for_vectors_of(tag, length, [&](int64_t i, int64_t n) HWY_ATTR {
      const auto x = load_as(tag, in[r] + i, n);
      FERRULE_UNROLL
      for (int k = 0; k < kCount; ++k)
        sums[k] = hn::MulAdd(x, load_as(tag, weights + (k * length) + i, n), sums[k]);
    });
    FERRULE_UNROLL
    for (int k = 0; k < kCount; ++k) out[k][r] = biases[k] + join_lanes<Fold::Sum>(tag, sums[k]);
  }
}

}  // namespace

void fold(Fold fold, const Lines& in, void* totals) {
  if (fold == Fold::LogSumExp) return log_sum_exp(in, totals);
  if (in.type == DataType::Float32) return fold_by<float>(fold, in, totals);
  if (in.type == DataType::Float64) return fold_by<double>(fold, in, totals);
  if (in.type == DataType::Int32) return fold_by<std::int32_t>(fold, in, totals);
  if (in.type == DataType::Int64) return fold_by<int64_t>(fold, in, totals);
  if (in.type == DataType::Int8) return fold_by<std::int8_t>(fold, in, totals);
  fold_by<std::uint8_t>(fold, in, totals);
}

HWY_FLATTEN void narrow(int64_t length, const double* in, double factor, bool takes_root,
                        float* out) {
  const Doubles tag;
  for_vectors_of(tag, length, [&](int64_t i, int64_t n) HWY_ATTR {
    const auto x = load_as(tag, in + i, n) * hn::Set(tag, factor);
    store_as(takes_root ? hn::Sqrt(x) : x, tag, out + i, n);
  });
}

void accumulate(Fold fold, bool is_exclusive, const Lines& in, const Lines& out) {
  if (in.type == DataType::Float32) return accumulate_by<float>(fold, is_exclusive, in, out);
  if (in.type == DataType::Float64) return accumulate_by<double>(fold, is_exclusive, in, out);
  if (in.type == DataType::Int32) return accumulate_by<std::int32_t>(fold, is_exclusive, in, out);
  accumulate_by<int64_t>(fold, is_exclusive, in, out);
}

HWY_FLATTEN void moments(const Lines& lines, Moments* out) {
  const Doubles tag;
  const Source in = lines.matrix<const float>();
  const Distances none{hn::Zero(tag), hn::Zero(tag)};
  HWY_ALIGN double sums[Lines::kMostLines];
  HWY_ALIGN double squares[Lines::kMostLines];
  if (lines.are_columns) {
    for_bands(tag, lines, [&](int64_t c, int64_t n, int64_t top, int64_t bottom) HWY_ATTR {
      const auto first = load_as(tag, in[0] + c, n);
      Distances all =
          top > 0 ? Distances{hn::Load(tag, sums + c), hn::Load(tag, squares + c)} : none;
      for (int64_t r = top; r < bottom; ++r) all.add(load_as(tag, in[r] + c, n) - first);
      hn::Store(all.sum, tag, sums + c);
      hn::Store(all.squares, tag, squares + c);
    });
  } else {
    constexpr int64_t kStep = kLanesOf<Doubles>;
    for (int64_t r = 0; r < lines.count; ++r) {
      const auto first = hn::Set(tag, in[r][0]);
      Distances chains[4] = {none, none, none, none};
      int64_t i = 0;
      for (; i + (4 * kStep) <= lines.length; i += 4 * kStep) {
        FERRULE_UNROLL
        for (int64_t k = 0; k < 4; ++k)
          chains[k].add(load_as(tag, in[r] + i + (k * kStep), kStep) - first);
      }
      for_vectors_of(tag, lines.length - i, [&](int64_t k, int64_t n) HWY_ATTR {
        chains[0].add(
            hn::IfThenElseZero(hn::FirstN(tag, n), load_as(tag, in[r] + i + k, n) - first));
      });
      const auto& [a, b, c, d] = chains;
      sums[r] = join_lanes<Fold::Sum>(tag, (a.sum + b.sum) + (c.sum + d.sum));
      squares[r] = join_lanes<Fold::Sum>(tag, (a.squares + b.squares) + (c.squares + d.squares));
    }
  }
  const auto count = static_cast<double>(lines.length);
  const double share = 1 / count;
  for (int64_t i = 0; i < lines.count; ++i) {
    const double shift = sums[i] * share;
    out[i] = {count, (lines.are_columns ? in[0][i] : in[i][0]) + shift,
              std::max(squares[i] - (sums[i] * shift), 0.0)};
  }
}

void weigh_rows(int64_t rows, int64_t length, Source in, std::span<const double> biases,
                const double* weights, Rows<double> out) {
  const int64_t count = std::ssize(biases);
  int64_t i = 0;
  for (; i + 4 <= count; i += 4)
    weigh_by<4>(rows, length, in, &biases[i], weights + (i * length), out.from(i));
  for (; i < count; ++i)
    weigh_by<1>(rows, length, in, &biases[i], weights + (i * length), out.from(i));
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
