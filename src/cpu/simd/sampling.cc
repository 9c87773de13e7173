// Pools and resampling, along one axis at a time.
#include <algorithm>
#include <type_traits>

#include "cpu/simd/sampling.h"
#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/sampling.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

/// A vector of taps. `counted` is `x`, but zero in the lanes that only repeat another tap.
struct Term {
  Vector x;
  Vector counted;
  Vector weight;
};

// A class for each Combiner.

struct PickOf {
  HWY_INLINE void start(Term term) { x = term.x; }
  HWY_INLINE void add(Term /*term*/) {}
  HWY_INLINE Vector result(Vector /*divisor*/) const { return x; }

  Vector x;
};

struct SumOf {
  HWY_INLINE void start(Term term) { sum = fused(term.weight, term.counted, zeros()); }
  HWY_INLINE void add(Term term) { sum = fused(term.weight, term.counted, sum); }
  HWY_INLINE Vector result(Vector /*divisor*/) const { return sum; }

  Vector sum;
};

struct MeanOf {
  HWY_INLINE void start(Term term) {
    sum = term.weight * term.counted;
    weights = term.weight;
    first = term.x;
    are_equal = hn::Eq(first, first);
  }
  HWY_INLINE void add(Term term) {
    sum = fused(term.weight, term.counted, sum);
    weights += term.weight;
    are_equal = hn::MaskedEq(are_equal, term.x, first);
  }
  HWY_INLINE Vector result(Vector divisor) const {
    return hn::IfThenElse(hn::MaskedEq(are_equal, weights, divisor), first, sum / divisor);
  }

  Vector sum;
  Vector weights;
  Vector first;
  hn::Mask<Floats> are_equal;
};

/// In float64, where no square overflows or vanishes.
struct NormOf {
  using Doubles = hn::ScalableTag<double>;
  using Halves = hn::Half<Floats>;

  HWY_INLINE void start(Term term) {
    low = high = hn::Zero(Doubles());
    add(term);
  }
  HWY_INLINE void add(Term term) {
    const auto lower = hn::PromoteLowerTo(Doubles(), term.counted);
    const auto upper = hn::PromoteUpperTo(Doubles(), term.counted);
    low = hn::MulAdd(lower, lower, low);
    high = hn::MulAdd(upper, upper, high);
  }
  HWY_INLINE Vector result(Vector /*divisor*/) const {
    return hn::Combine(Floats(), hn::DemoteTo(Halves(), hn::Sqrt(high)),
                       hn::DemoteTo(Halves(), hn::Sqrt(low)));
  }

  hn::Vec<Doubles> low;
  hn::Vec<Doubles> high;
};

template <bool kWeighs>
struct MaxOf {
  static HWY_INLINE Vector value(Term term) { return kWeighs ? term.weight * term.x : term.x; }

  HWY_INLINE void start(Term term) { most = value(term); }
  HWY_INLINE void add(Term term) { most = larger(most, value(term)); }
  HWY_INLINE Vector result(Vector /*divisor*/) const { return most; }

  Vector most;
};

HWY_INLINE Vector read(const float* from, int64_t count, std::uint8_t /*flip*/) {
  return load(from, count);
}

HWY_INLINE Vector read(const std::uint8_t* from, int64_t count, std::uint8_t flip) {
  const hn::Rebind<std::uint8_t, Floats> tag;
  const auto bytes = count >= kLanes ? hn::LoadU(tag, from) : hn::LoadN(tag, from, count);
  const Integers flips = hn::Set(Int32s(), flip);
  return hn::ConvertTo(Floats(), hn::Xor(hn::PromoteTo(Int32s(), bytes), flips) - flips);
}

/// Takes kVectors at a time, which overlap at the end of a row. Zero is for a part of a vector.
template <class Of, class T, int kVectors>
HWY_NOINLINE HWY_FLATTEN void combine_vectors(const RowPass& given) {
  constexpr int kCount = std::max(kVectors, 1);
  constexpr int64_t kStep = kCount * kLanes;
  const RowPass pass = given;  // No store can change a copy.
  const int64_t lanes = kVectors == 0 ? std::min(pass.length, kLanes - 1) : kLanes;
  const int64_t last_start = std::max<int64_t>(pass.length - kStep, 0);
  const int64_t last_vector = std::min(kStep, pass.length) - lanes;
  const auto offset = [&](int v) { return v + 1 < kCount ? v * kLanes : last_vector; };
  for (int64_t block = 0; block < pass.blocks; ++block) {
    const int64_t origin = (block * pass.in_block_stride) - (pass.first_index * pass.in_stride);
    float* out = pass.out.data + (block * pass.out_block_stride);
    for (int64_t o = 0; o < pass.outputs; ++o) {
      const SampleTap* const first = pass.taps + pass.bounds[o];
      const SampleTap* const end = pass.taps + pass.bounds[o + 1];
      float* const row = out + (o * pass.out.stride);
      if (HWY_UNLIKELY(first == end)) {
        for_vectors(pass.length,
                    [&](int64_t i, int64_t n) HWY_ATTR { store(zeros(), row + i, n); });
        continue;
      }
      const Vector divisor = std::is_same_v<Of, MeanOf> ? splat(pass.divisors[o]) : zeros();
      int64_t done = 0;
      do {
        const int64_t start = kVectors == 0 ? 0 : std::min(done, last_start);
        const auto term = [&](const SampleTap* tap, int v) HWY_ATTR {
          const T* in =
              static_cast<const T*>(pass.in) + (origin + start + (tap->index * pass.in_stride));
          const Vector x = read(in + offset(v), lanes, pass.flip);
          return Term{x, x, splat(tap->weight)};
        };
        Of results[kCount];
        FERRULE_UNROLL
        for (int v = 0; v < kCount; ++v) results[v].start(term(first, v));
        for (const SampleTap* tap = first + 1; tap != end; ++tap) {
          FERRULE_UNROLL
          for (int v = 0; v < kCount; ++v) results[v].add(term(tap, v));
        }
        FERRULE_UNROLL
        for (int v = 0; v < kCount; ++v)
          store(results[v].result(divisor), row + start + offset(v), lanes);
        done += kStep;
      } while (kVectors > 0 && done < pass.length);
    }
  }
}

template <class Of, class T = float>
void combine_rows_by(const RowPass& pass) {
  if (pass.length < kLanes) return combine_vectors<Of, T, 0>(pass);
  const int64_t vectors = (pass.length + kLanes - 1) / kLanes;
  if (vectors == 1) return combine_vectors<Of, T, 1>(pass);
  if (vectors == 2) return combine_vectors<Of, T, 2>(pass);
  // Whichever of three and four at a time repeats less, while that matters.
  const bool takes_three = vectors == 3 || vectors == 5 || vectors == 6 || vectors == 9;
  takes_three ? combine_vectors<Of, T, 3>(pass) : combine_vectors<Of, T, 4>(pass);
}

void combine_rows(const RowPass& pass) {
  if (pass.reads_bytes) return combine_rows_by<SumOf, std::uint8_t>(pass);
  switch (pass.combiner) {
    case Combiner::Pick:
      return combine_rows_by<PickOf>(pass);
    case Combiner::Sum:
      return combine_rows_by<SumOf>(pass);
    case Combiner::Mean:
      return combine_rows_by<MeanOf>(pass);
    case Combiner::Norm:
      return combine_rows_by<NormOf>(pass);
    case Combiner::Max:
      return combine_rows_by<MaxOf<false>>(pass);
    case Combiner::WeightedMax:
      return combine_rows_by<MaxOf<true>>(pass);
  }
}

/// Four rows share each look at the table. Past the last row, that one is repeated.
template <class Of>
HWY_NOINLINE HWY_FLATTEN void combine_lanes_by(const LanePass& given) {
  constexpr int kRows = 4;
  const LanePass pass = given;  // No store can change a copy.
  for (int64_t top = 0; top < pass.rows; top += kRows) {
    const float* in[kRows];
    float* out[kRows];
    FERRULE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      in[r] = pass.in[std::min(top + r, pass.rows - 1)];
      out[r] = pass.out[std::min(top + r, pass.rows - 1)];
    }
    for (int64_t group = 0, tap = 0; group < pass.groups; ++group) {
      Vector low[kRows];
      Vector high[kRows];
      const auto load_windows = [&]() HWY_ATTR {
        if (pass.inputs >= 2 * kLanes) {
          FERRULE_UNROLL
          for (int r = 0; r < kRows; ++r) {
            low[r] = load(in[r] + pass.windows[tap]);
            high[r] = load(in[r] + pass.windows[tap] + kLanes);
          }
          return;
        }
        FERRULE_UNROLL
        for (int r = 0; r < kRows; ++r) {
          low[r] = load(in[r], pass.inputs);
          high[r] = pass.inputs > kLanes ? load(in[r] + kLanes, pass.inputs - kLanes) : zeros();
        }
      };
      const auto term = [&](int r) HWY_ATTR {
        const auto places = hn::SetTableIndices(Floats(), pass.places + (tap * kLanes));
        const Vector weight = load(pass.weights + (tap * kLanes));
        const Vector x = hn::TwoTablesLookupLanes(Floats(), low[r], high[r], places);
        return Term{x, hn::IfThenElseZero(hn::Ne(weight, zeros()), x), weight};
      };
      Of results[kRows];
      load_windows();
      FERRULE_UNROLL
      for (int r = 0; r < kRows; ++r) results[r].start(term(r));
      for (const int64_t end = tap++ + pass.taps; tap < end; ++tap) {
        if (pass.windows[tap] != pass.windows[tap - 1]) load_windows();
        FERRULE_UNROLL
        for (int r = 0; r < kRows; ++r) results[r].add(term(r));
      }
      // The next group overwrites the lanes that this one does not use.
      const int64_t first = pass.firsts[group];
      const Vector divisor = std::is_same_v<Of, MeanOf> ? load(pass.divisors + first) : zeros();
      FERRULE_UNROLL
      for (int r = 0; r < kRows; ++r)
        store(results[r].result(divisor), out[r] + first, pass.outputs - first);
    }
  }
}

void combine_lanes(const LanePass& pass) {
  switch (pass.combiner) {
    case Combiner::Pick:
      return combine_lanes_by<PickOf>(pass);
    case Combiner::Sum:
      return combine_lanes_by<SumOf>(pass);
    case Combiner::Mean:
      return combine_lanes_by<MeanOf>(pass);
    case Combiner::Norm:
      return combine_lanes_by<NormOf>(pass);
    default:
      return combine_lanes_by<MaxOf<false>>(pass);
  }
}

HWY_FLATTEN void sum_byte_rows(int64_t rows, int64_t columns, Rows<const std::uint8_t> in,
                               std::uint8_t flip, double* sums) {
  const Uint8s tag;
  const hn::Repartition<std::uint64_t, Floats> wide;
  const auto flips = hn::Set(tag, flip);
  for (int64_t r = 0; r < rows; ++r) {
    auto sum = hn::Zero(wide);
    for (int64_t c = 0; c < columns; c += 4 * kLanes) {
      const int64_t count = std::min(4 * kLanes, columns - c);
      sum += hn::SumsOf8(hn::Xor(hn::LoadNOr(flips, tag, in[r] + c, count), flips));
    }
    sums[r] += static_cast<double>(static_cast<int64_t>(hn::ReduceSum(wide, sum)));
  }
}

}  // namespace

extern const SamplingRoutines kSamplingRoutines{
    .combine_rows = combine_rows, .combine_lanes = combine_lanes, .sum_byte_rows = sum_byte_rows};

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
