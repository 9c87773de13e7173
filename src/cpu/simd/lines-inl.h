// What the loops over lines of any type share. Highway includes it once per instruction set.
#if defined(FERRULE_SIMD_LINES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_SIMD_LINES_INL
#undef FERRULE_SIMD_LINES_INL
#else
#define FERRULE_SIMD_LINES_INL
#endif

#include <limits>
#include <type_traits>

#include "cpu/simd/reductions.h"
#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {

template <class D>
inline constexpr auto kLanesOf = static_cast<int64_t>(HWY_MAX_LANES_D(D));

/// Calls `visit(offset, lanes)` for each vector of a row.
template <class D, class Visit>
HWY_INLINE void for_vectors_of(D /*tag*/, int64_t length, const Visit& visit) {
  int64_t offset = 0;
  for (; offset + kLanesOf<D> <= length; offset += kLanesOf<D>) visit(offset, kLanesOf<D>);
  if (offset < length) visit(offset, length - offset);
}

/// The first `count` lanes, from elements that may be narrower. The others are zero.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_as(D tag, const T* from, int64_t count) {
  const hn::Rebind<T, D> stored;
  const auto x = count >= kLanesOf<D> ? hn::LoadU(stored, from) : hn::LoadN(stored, from, count);
  if constexpr (std::is_same_v<T, hn::TFromD<D>>) {
    return x;
  } else {
    return hn::PromoteTo(tag, x);
  }
}

/// The reverse. Integers keep their low bits.
template <class D, class T>
HWY_INLINE void store_as(hn::Vec<D> x, D /*tag*/, T* to, int64_t count) {
  const hn::Rebind<T, D> stored;
  hn::Vec<decltype(stored)> result;
  if constexpr (std::is_same_v<T, hn::TFromD<D>>) {
    result = x;
  } else if constexpr (std::is_floating_point_v<T>) {
    result = hn::DemoteTo(stored, x);
  } else {
    result = hn::BitCast(stored, hn::TruncateTo(hn::RebindToUnsigned<decltype(stored)>(),
                                                hn::BitCast(hn::RebindToUnsigned<D>(), x)));
  }
  count >= kLanesOf<D> ? hn::StoreU(result, stored, to) : hn::StoreN(result, stored, to, count);
}

/// The fold of no elements.
template <Fold kFold, class D>
HWY_INLINE hn::Vec<D> neutral(D tag) {
  using Limits = std::numeric_limits<hn::TFromD<D>>;
  if constexpr (kFold == Fold::Min) {
    return hn::Set(tag, Limits::has_infinity ? Limits::infinity() : Limits::max());
  } else if constexpr (kFold == Fold::Max) {
    return hn::Set(tag, Limits::has_infinity ? -Limits::infinity() : Limits::lowest());
  } else {
    return hn::Set(tag, kFold == Fold::Product ? 1 : 0);
  }
}

/// The fold of two parts of a line, from theirs.
template <Fold kFold, class V>
HWY_INLINE V join(V a, V b) {
  if constexpr (kFold == Fold::Product) {
    return hn::Mul(a, b);
  } else if constexpr (widens(kFold)) {
    return hn::Add(a, b);
  } else if constexpr (std::is_integral_v<hn::TFromV<V>>) {
    return kFold == Fold::Max ? hn::Max(a, b) : hn::Min(a, b);
  } else {
    // x86 keeps a NaN in its second operand.
    const V best = HWY_ARCH_X86 ? (kFold == Fold::Max ? hn::Max(b, a) : hn::Min(b, a))
                                : hn::IfThenElse(kFold == Fold::Max ? a < b : b < a, b, a);
    return hn::IfThenElse(hn::Eq(b, b), best, b);
  }
}

template <Fold kFold, class D>
HWY_INLINE hn::TFromD<D> join_lanes(D /*tag*/, hn::Vec<D> x) {
  if constexpr (kLanesOf<D> == 1) {
    return hn::GetLane(x);
  } else {
    const hn::Half<D> half;
    return join_lanes<kFold>(half, join<kFold>(hn::LowerHalf(half, x), hn::UpperHalf(half, x)));
  }
}

/// The fold of `term(offset, lanes)` over a row, in four chains that the processor can overlap.
template <Fold kFold, class D, class Term>
HWY_INLINE hn::TFromD<D> fold_terms(D tag, int64_t length, const Term& term) {
  constexpr int64_t kStep = kLanesOf<D>;
  const auto none = neutral<kFold>(tag);
  auto total = none;
  int64_t i = 0;
  if (length >= 4 * kStep) {
    hn::Vec<D> chains[4] = {none, none, none, none};
    for (; i + (4 * kStep) <= length; i += 4 * kStep) {
      FERRULE_UNROLL
      for (int64_t k = 0; k < 4; ++k)
        chains[k] = join<kFold>(chains[k], term(i + (k * kStep), kStep));
    }
    total = join<kFold>(join<kFold>(chains[0], chains[1]), join<kFold>(chains[2], chains[3]));
  }
  for (; i + kStep <= length; i += kStep) total = join<kFold>(total, term(i, kStep));
  if (i < length) {
    const auto last = hn::IfThenElse(hn::FirstN(tag, length - i), term(i, length - i), none);
    total = join<kFold>(total, last);
  }
  return join_lanes<kFold>(tag, total);
}

// From folds.cc.
void fold(Fold fold, const Lines& in, void* totals);
void narrow(int64_t length, const double* in, double factor, bool takes_root, float* out);
void accumulate(Fold fold, bool is_exclusive, const Lines& in, const Lines& out);
void moments(const Lines& in, Moments* out);
void weigh_rows(int64_t rows, int64_t length, Source in, std::span<const double> biases,
                const double* weights, Rows<double> out);

// From rescaling.cc.
void log_sum_exp(const Lines& in, void* totals);
void rescale(Rescale rescale, const Lines& in, const Lines& out);
void scale_lines(const LineScales& scales, const Lines& in, const Lines& out);
void local_response(const LocalResponse& response, const Lines& in, const Lines& out);

// From reductions.cc.
void softmax(const Softmax& job);

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
