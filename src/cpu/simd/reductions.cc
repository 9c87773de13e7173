// Sums and maxima along an axis, and what is built on them.
#include <algorithm>
#include <bit>
#include <cmath>

#include "cpu/simd/reductions.h"
#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/reductions.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/lines-inl.h"
#include "cpu/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

/// Sums are taken in blocks of this many terms, so that a long one does not drift.
constexpr int64_t kBlock = 256;

HWY_INLINE float sum_of_lanes(Vector x) { return hn::GetLane(hn::SumOfLanes(Floats(), x)); }

HWY_INLINE Vector first_lanes(Vector x, int64_t count, Vector others) {
  return count >= kLanes ? x : hn::IfThenElse(hn::FirstN(Floats(), count), x, others);
}

/// The sum of `term(offset, lanes)` over a row.
template <class Term>
HWY_INLINE float sum_over(int64_t length, const Term& term) {
  double total = 0;
  for (int64_t start = 0; start < length; start += kBlock * kLanes) {
    Vector sum = zeros();
    for_vectors(std::min(kBlock * kLanes, length - start), [&](int64_t i, int64_t n) HWY_ATTR {
      sum += first_lanes(term(start + i, n), n, zeros());
    });
    if (length <= kBlock * kLanes) return sum_of_lanes(sum);
    total += sum_of_lanes(sum);
  }
  return static_cast<float>(total);
}

/// Of a row times a sign.
HWY_INLINE float largest(const float* row, int64_t length, float sign = 1) {
  Vector most = splat(-kInfinity);
  for_vectors(length, [&](int64_t i, int64_t n) HWY_ATTR {
    most = larger(most, first_lanes(load(row + i, n) * splat(sign), n, most));
  });
  return hn::AllTrue(Floats(), hn::Eq(most, most)) ? hn::GetLane(hn::MaxOfLanes(Floats(), most))
                                                   : std::numeric_limits<float>::quiet_NaN();
}

HWY_FLATTEN void average(std::span<const float* const> rows, int64_t count, int64_t length,
                         float* out) {
  // A power of two keeps the sum from overflowing, and does not change how it rounds.
  const float scale = 1 / static_cast<float>(std::bit_ceil(rows.size()));
  const Vector divisor = splat(scale * static_cast<float>(count));
  const bool has_zeros = count > std::ssize(rows);
  for_vectors(length, [&](int64_t i, int64_t n) HWY_ATTR {
    const Vector first = has_zeros ? zeros() : load(rows[0] + i, n);
    auto are_equal = hn::Eq(first, first);
    Vector sum = zeros();
    for (const float* row : rows) {
      const Vector x = load(row + i, n);
      are_equal = hn::And(are_equal, hn::Eq(x, first));
      sum = fused(scale, x, sum);
    }
    store(hn::IfThenElse(are_equal, first, sum / divisor), out + i, n);
  });
}

HWY_INLINE float fold_row(Fold fold, const float* row, int64_t length) {
  if (fold == Fold::Max) return largest(row, length);
  if (fold == Fold::Min) return -largest(row, length, -1);
  return sum_over(length, [&](int64_t i, int64_t n) HWY_ATTR { return load(row + i, n); });
}

void fold_rows(Fold fold, int64_t rows, int64_t columns, Source in, Sink out) {
  for (int64_t r = 0; r < rows; ++r) *out[r] = fold_row(fold, in[r], columns);
}

template <Fold kFold>
void fold_columns_by(int64_t rows, int64_t columns, Source in, float* out) {
  for (int64_t top = 0; top < rows; top += kBlock) {
    const int64_t bottom = std::min(top + kBlock, rows);
    for_vectors(columns, [&](int64_t c, int64_t n) HWY_ATTR {
      Vector result = load(in[top] + c, n);
      for (int64_t r = top + 1; r < bottom; ++r) result = join<kFold>(result, load(in[r] + c, n));
      if (top > 0) result = join<kFold>(result, load(out + c, n));
      store(result, out + c, n);
    });
  }
}

void fold_columns(Fold fold, int64_t rows, int64_t columns, Source in, float* out) {
  if (fold == Fold::Min) return fold_columns_by<Fold::Min>(rows, columns, in, out);
  if (fold == Fold::Max) return fold_columns_by<Fold::Max>(rows, columns, in, out);
  fold_columns_by<Fold::Sum>(rows, columns, in, out);
}

/// A few rows go through each stage together, so that one's work fills another's latency.
HWY_FLATTEN void softmax_rows(const Softmax job) {
  constexpr int64_t kTogether = 8;
  for (int64_t top = 0; top < job.rows; top += kTogether) {
    const int64_t count = std::min(kTogether, job.rows - top);
    Vector mosts[kTogether];
    float sums[kTogether];
    // A NaN need not win here: it makes the sum NaN, and so the whole row.
    for (int64_t r = 0; r < count; ++r) {
      Vector most = splat(-kInfinity);
      for_vectors(job.length, [&](int64_t i, int64_t n) HWY_ATTR {
        most = hn::Max(most, first_lanes(load(job.in[top + r] + i, n), n, most));
      });
      mosts[r] = hn::MaxOfLanes(Floats(), most);
    }
    for (int64_t r = 0; r < count; ++r) {
      const Vector most = mosts[r];
      sums[r] = sum_over(job.length, [&](int64_t i, int64_t n) HWY_ATTR {
        const Vector powers = lifted_exp(load(job.in[top + r] + i, n) - most);
        store(powers, job.out[top + r] + i, n);
        return powers;
      });
    }
    for (int64_t r = 0; r < count; ++r) {
      float* out = job.out[top + r];
      const Vector share = splat(1 / sums[r]);
      for_vectors(job.length, [&](int64_t i, int64_t n)
                                  HWY_ATTR { store(load(out + i, n) * share, out + i, n); });
    }
  }
}

constexpr int64_t kShortRow = 24;

/// Short rows are turned on their side, so that each has a lane to itself.
void softmax_short_rows(const Softmax& job) {
  constexpr int64_t kTogether = 64;
  HWY_ALIGN float turned[kShortRow][kTogether];
  for (int64_t top = 0; top < job.rows; top += kTogether) {
    const int64_t count = std::min(kTogether, job.rows - top);
    transpose(count, job.length, job.in.from(top), {turned[0], kTogether});
    const Lines columns{
        DataType::Float32, count, job.length, true, reinterpret_cast<std::byte*>(turned),
        kTogether};
    rescale(Rescale::Softmax, columns, columns);
    transpose(job.length, count, {turned[0], kTogether}, job.out.from(top));
  }
}

HWY_FLATTEN void layer_norm(const LayerNorm& norm) {
  const LayerNorm job = norm;  // Stores cannot alias a copy.
  const int64_t length = job.length;
  const float share = 1 / static_cast<float>(length);
  for (int64_t r = 0; r < job.rows; ++r) {
    const float* in = job.in[r];
    float* out = job.out[r];
    // The mean comes off before anything is squared, and what rounding left of it comes off next:
    // values may lie far from zero and close together.
    const Vector rough = splat(job.centres ? share * fold_row(Fold::Sum, in, length) : 0);
    Vector rest = zeros();
    const float squares = sum_over(length, [&](int64_t i, int64_t n) HWY_ATTR {
      const Vector deviation = first_lanes(load(in + i, n) - rough, n, zeros());
      rest += deviation;
      return deviation * deviation;
    });
    const float bias = job.centres ? share * sum_of_lanes(rest) : 0;
    const float variance = std::max((share * squares) - (bias * bias), 0.0F);
    const float inverse = 1 / std::sqrt(variance + job.epsilon);
    if (job.means.data != nullptr) *job.means[r] = hn::GetLane(rough) + bias;
    if (job.inverse_deviations.data != nullptr) *job.inverse_deviations[r] = inverse;
    const Vector shift = splat(-bias * inverse);
    for_vectors(length, [&](int64_t i, int64_t n) HWY_ATTR {
      const Vector normal = fused(inverse, load(in + i, n) - rough, shift);
      store(fused(normal, load(job.scale, i, n), load(job.bias, i, n)), out + i, n);
    });
  }
}

}  // namespace

void softmax(const Softmax& job) {
  job.length <= kShortRow ? softmax_short_rows(job) : softmax_rows(job);
}

const ReductionRoutines& reduction_routines() {
  static constexpr ReductionRoutines kTable{.average = average,
                                            .fold_rows = fold_rows,
                                            .fold_columns = fold_columns,
                                            .layer_norm = layer_norm,
                                            .fold = fold,
                                            .narrow = narrow,
                                            .accumulate = accumulate,
                                            .rescale = rescale,
                                            .moments = moments,
                                            .scale_lines = scale_lines,
                                            .local_response = local_response,
                                            .weigh_rows = weigh_rows};
  return kTable;
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
