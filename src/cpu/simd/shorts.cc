// Conversions to 16-bit integers. By Cauchy and Schwarz, no sum of products is larger than the
// product of its operands' Euclidean norms. So those are scaled to what 32 bits can hold.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "cpu/simd/routines.h"
#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/shorts.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

/// Rounding adds at most half the root of the depth to a norm.
constexpr float kRowNorm = 32700;
constexpr float kPanelNorm = 65400;
static_assert(kMostShorts <= int64_t{128} * 128 && kRowNorm + 65 <= INT16_MAX &&
              (kRowNorm + 65.0) * (kPanelNorm + 65.0) < INT32_MAX);

/// The reciprocal of a larger factor would be a denormal.
constexpr float kMostFactor = 0x1p125F;

/// Leaves the nearest integer to `x * factor` in the low 16 bits.
HWY_INLINE hn::Vec<Int16s> rounded(Vector x, Vector factor) {
  return hn::BitCast(Int16s(), fused(x, factor, splat(0x1.8p23F)));
}

/// The low halves of two vectors' lanes, side by side.
HWY_INLINE Vector paired(hn::Vec<Int16s> first, hn::Vec<Int16s> second) {
  const auto high = hn::BitCast(Int16s(), hn::ShiftLeft<16>(hn::BitCast(Int32s(), second)));
  return hn::BitCast(Floats(), hn::OddEven(high, first));
}

/// Lane `i` gets the sum of the lanes of `of(first + i)`, added in the same order for any `i`.
template <int kCount, class Of>
HWY_INLINE Vector sum_each(int first, const Of& of) {
  if constexpr (kCount == 1) {
    return of(first);
  } else {
    const Vector low = sum_each<kCount / 2>(first, of);
    const Vector high = sum_each<kCount / 2>(first + (kCount / 2), of);
    return hn::ConcatEven(Floats(), high, low) + hn::ConcatOdd(Floats(), high, low);
  }
}

/// The factor for a row whose squares leave the range of floats, or NaN if it is not finite.
HWY_NOINLINE float factor_of_extreme(const float* row, int64_t depth, const float* gains,
                                     bool is_tiny) {
  const float shift = is_tiny ? 0x1p80F : 0x1p-80F;
  Vector squares = zeros();
  for_vectors(depth, [&](int64_t k, int64_t n) HWY_ATTR {
    const Vector x = load(row + k, n) * load(gains + k) * splat(shift);
    squares = fused(x, x, squares);
  });
  const float norm = std::sqrt(hn::ReduceSum(Floats(), squares));
  return norm < kInfinity ? std::min(kRowNorm / norm * shift, kMostFactor) : NAN;
}

/// With `kVectors` above 0, the depth is just so many vectors, and their loops are unrolled.
template <int64_t kVectors>
HWY_FLATTEN void encode_rows_of(int64_t rows, int64_t any_depth, Source in, const float* gains,
                                Sink out) {
  const int64_t depth = kVectors > 0 ? kVectors * kLanes : any_depth;
  const int64_t whole = depth / (2 * kLanes) * (2 * kLanes);
  // A few rows go through each stage together, and stay in the nearest cache.
  const int64_t together = kVectors > 0 ? kLanes : std::clamp<int64_t>(4096 / depth, 1, kLanes);
  Vector squares[kLanes];
  for (Vector& each : squares) each = splat(1);
  for (int64_t top = 0; top < rows; top += together) {
    const int64_t count = std::min(together, rows - top);
    const auto for_pairs = [&](const float* row, const auto& visit) HWY_ATTR {
      const auto at = [&](int64_t k, int64_t n)
                          HWY_ATTR { return n > 0 ? load(row + k, n) * load(gains + k) : zeros(); };
      for (int64_t k = 0; k < whole; k += 2 * kLanes)
        visit(k, at(k, kLanes), at(k + kLanes, kLanes));
      if (whole < depth) {
        visit(whole, at(whole, depth - whole), at(whole + kLanes, depth - whole - kLanes));
      }
    };
    for (int64_t r = 0; r < count; ++r) {
      Vector even = zeros();
      Vector odd = zeros();
      for_pairs(in[top + r], [&](int64_t /*k*/, Vector first, Vector second) HWY_ATTR {
        even = fused(first, first, even);
        odd = fused(second, second, odd);
      });
      squares[r] = even + odd;
    }
    const Vector sums = sum_each<kLanes>(0, [&](int r) HWY_ATTR { return squares[r]; });
    HWY_ALIGN float factors[kLanes];
    HWY_ALIGN float scales[kLanes];
    const Vector norms = hn::Sqrt(sums);
    store(splat(kRowNorm) / norms, factors);
    store(norms * splat(1 / kRowNorm), scales);
    const auto is_tiny = sums < splat(0x1p-60F);
    const auto is_usual = hn::AndNot(is_tiny, sums < splat(kInfinity));
    if (HWY_UNLIKELY(!hn::AllTrue(Floats(), is_usual))) {
      const std::uint64_t usual = hn::BitsFromMask(Floats(), is_usual);
      const std::uint64_t tiny = hn::BitsFromMask(Floats(), is_tiny);
      for (int64_t r = 0; r < count; ++r) {
        if (((usual >> r) & 1) != 0) continue;
        factors[r] = factor_of_extreme(in[top + r], depth, gains, ((tiny >> r) & 1) != 0);
        scales[r] = 1 / factors[r];
      }
    }
    for (int64_t r = 0; r < count; ++r) {
      const Vector factor = splat(factors[r]);
      float* const words = out[top + r];
      for_pairs(in[top + r], [&](int64_t k, Vector first, Vector second) HWY_ATTR {
        const auto both = hn::ConcatEven(Int16s(), rounded(second, factor), rounded(first, factor));
        store(hn::BitCast(Floats(), both), words + (k / 2));
      });
      words[(depth + 1) / 2] = scales[r];
    }
  }
}

void encode_rows(int64_t rows, int64_t depth, Source in, const float* gains, Sink out) {
  if (depth == 2 * kLanes) return encode_rows_of<2>(rows, depth, in, gains, out);
  if (depth == 4 * kLanes) return encode_rows_of<4>(rows, depth, in, gains, out);
  encode_rows_of<0>(rows, depth, in, gains, out);
}

HWY_FLATTEN void encode_columns(int64_t depth, int64_t columns, Source in, const float* gains,
                                bool is_panel, Sink out) {
  for_vectors(columns, [&](int64_t c, int64_t n) HWY_ATTR {
    // Calls `visit(word, first, second)`.
    const auto for_words = [&](const auto& visit) HWY_ATTR {
      const auto at = [&](int64_t k) HWY_ATTR { return load(in[k] + c, n) * splat(gains[k]); };
      for (int64_t word = 0; word < depth / 2; ++word)
        visit(word, at(2 * word), at((2 * word) + 1));
      if (depth % 2 != 0) visit(depth / 2, at(depth - 1), zeros());
    };
    Vector most = zeros();
    for_words([&](int64_t /*word*/, Vector first, Vector second)
                  HWY_ATTR { most = hn::Max(most, hn::Max(hn::Abs(first), hn::Abs(second))); });
    // On this scale, no square that counts leaves the range of floats.
    const Vector shift = splat(1) / hn::Min(hn::Max(most, splat(0x1p-100F)), splat(0x1p100F));
    Vector even = zeros();
    Vector odd = zeros();
    for_words([&](int64_t /*word*/, Vector first, Vector second) HWY_ATTR {
      even = fused(first * shift, first * shift, even);
      odd = fused(second * shift, second * shift, odd);
    });
    const Vector norm = hn::Sqrt(even + odd);
    const Vector fitting =
        hn::Min(splat(is_panel ? kPanelNorm : kRowNorm) / norm, splat(kRowNorm) / (most * shift));
    const Vector factor = hn::Min(fitting * shift, splat(kMostFactor));
    for_words([&](int64_t word, Vector first, Vector second) HWY_ATTR {
      store(paired(rounded(first, factor), rounded(second, factor)), out[word] + c);
    });
    store(hn::IfThenElse(norm < splat(kInfinity), splat(1) / factor, splat(NAN)),
          out[(depth + 1) / 2] + c);
  });
}

/// Joins the measure of a vector of weights to `all`.
template <Measure kMeasure>
HWY_INLINE Vector measured(Vector all, const float* weights, Vector factors) {
  Vector sizes = hn::Abs(load(weights));
  sizes = hn::IfThenElseZero(sizes < splat(kInfinity), sizes);
  if (kMeasure == Measure::Count) return all + hn::IfThenElseZero(sizes > zeros(), splat(1));
  return kMeasure == Measure::Sum ? fused(sizes, factors, all) : hn::Max(all, sizes * factors);
}

template <Measure kMeasure>
HWY_FLATTEN void measure_rows(int64_t depth, int64_t width, const float* panel,
                              const float* factors, float* out) {
  for (int64_t k = 0; k < depth; ++k, panel += width) {
    Vector all = zeros();
    for (int64_t c = 0; c < width; c += kLanes) {
      all = measured<kMeasure>(all, panel + c, load(factors + c));
    }
    out[k] = kMeasure == Measure::Max ? std::max(out[k], hn::ReduceMax(Floats(), all))
                                      : out[k] + hn::ReduceSum(Floats(), all);
  }
}

template <Measure kMeasure>
HWY_FLATTEN void measure_columns(int64_t depth, int64_t width, const float* panel,
                                 const float* factors, float* out) {
  constexpr int64_t kBand = 16;
  std::fill_n(out, width, 0.0F);
  for (int64_t top = 0; top < depth; top += kBand) {
    for (int64_t c = 0; c < width; c += kLanes) {
      Vector all = load(out + c);
      for (int64_t k = top; k < std::min(top + kBand, depth); ++k) {
        all = measured<kMeasure>(all, panel + (k * width) + c, splat(factors[k]));
      }
      store(all, out + c);
    }
  }
}

/// The first `count` bytes, less their zero point, in the lanes of `tag`. The others are zero.
template <class Tag>
HWY_INLINE hn::Vec<Tag> centred(Tag tag, const std::uint8_t* from, int64_t count,
                                const Encoding& encoding) {
  const hn::Rebind<std::uint8_t, Tag> bytes;
  const auto zero = hn::Set(bytes, static_cast<std::uint8_t>(encoding.zero ^ encoding.flip));
  const auto loaded = hn::LoadNOr(zero, bytes, from, std::max<int64_t>(count, 0));
  return hn::PromoteTo(tag, hn::Xor(loaded, hn::Set(bytes, encoding.flip))) -
         hn::Set(tag, static_cast<hn::TFromD<Tag>>(encoding.zero));
}

HWY_FLATTEN void widen_rows(int64_t rows, int64_t depth, Rows<const std::uint8_t> in,
                            const Encoding& given, Sink out) {
  const Encoding encoding = given;  // No store can change a copy.
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t k = 0; k < depth; k += 2 * kLanes) {
      store(hn::BitCast(Floats(), centred(Int16s(), in[r] + k, depth - k, encoding)),
            out[r] + (k / 2), (depth - k + 1) / 2);
    }
  }
}

HWY_FLATTEN void widen_columns(int64_t depth, int64_t columns, Rows<const std::uint8_t> in,
                               const Encoding& given, Sink out) {
  const Encoding encoding = given;
  for (int64_t k = 0; k < depth; k += 2) {
    for (int64_t c = 0; c < columns; c += kLanes) {
      const auto at = [&](int64_t row) HWY_ATTR {
        return hn::BitCast(Int16s(), row < depth
                                         ? centred(Int32s(), in[row] + c, columns - c, encoding)
                                         : hn::Zero(Int32s()));
      };
      store(paired(at(k), at(k + 1)), out[k / 2] + c);
    }
  }
}

}  // namespace

void add_shorts(Routines& routines) {
  using enum Measure;
  routines.shorts = {encode_rows,
                     encode_columns,
                     {measure_rows<Count>, measure_rows<Sum>, measure_rows<Max>},
                     {measure_columns<Count>, measure_columns<Sum>, measure_columns<Max>},
                     widen_rows,
                     widen_columns};
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
