// Softmax and the normalisations, for lines that lie as rows or as columns.
#include <algorithm>
#include <limits>

#include "cpu/simd/reductions.h"
#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/rescaling.cc"
#include <hwy/foreach_target.h>
#include <hwy/contrib/math/math-inl.h>
#include "cpu/simd/lines-inl.h"
#include "cpu/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

using Doubles = hn::ScalableTag<double>;
using WideVector = hn::Vec<Doubles>;

/// `exp(x) / kPowerUnit`, for x up to 0.
HWY_INLINE Vector power_of(Vector x) { return lifted_exp(x); }
HWY_INLINE WideVector power_of(WideVector x) {
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(Doubles(), x));
}

template <class T>
constexpr T kPowerUnit = std::is_same_v<T, float> ? T{1} / (1 << kLift) : 1;

/// `log(1 + x)`, for a finite x from 0 on, or NaN.
HWY_INLINE Vector log_one_plus(Vector x) {
  return hn::IfThenElse(x < splat(1), log1p_near_zero(x), log(x + splat(1)));
}
HWY_INLINE WideVector log_one_plus(WideVector x) {
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Log1p(Doubles(), x));
}

/// One row, or a vector of columns. Either way a formula sees vectors of elements, at the places
/// `(i, n)`, and a fold gives each lane the result for its line.
template <class Element, bool kIsColumns>
struct Line {
  using T = Element;
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  static constexpr bool kHasColumns = kIsColumns;

  HWY_INLINE static V number(T x) { return hn::Set(D(), x); }

  HWY_INLINE V at(int64_t i, int64_t n) const {
    return load_as(D(), kIsColumns ? in[i] : in.data + i, n);
  }
  HWY_INLINE T* place(int64_t i) const { return kIsColumns ? out[i] : out.data + i; }

  /// Sums are taken in blocks, so that a long one does not drift.
  template <Fold kFold, class Term>
  HWY_INLINE V fold(const Term& term) const {
    constexpr int64_t kBlock = kIsColumns ? 256 : 4096;
    V total = neutral<kFold>(D());
    for (int64_t start = 0; start < length; start += kBlock) {
      const int64_t size = std::min(kBlock, length - start);
      V part = neutral<kFold>(D());
      if constexpr (kIsColumns) {
        for (int64_t i = start; i < start + size; ++i) part = join<kFold>(part, term(i, lanes));
      } else {
        part = number(fold_terms<kFold>(
            D(), size, [&](int64_t i, int64_t n) HWY_ATTR { return term(start + i, n); }));
      }
      total = join<kFold>(total, part);
    }
    return total;
  }

  template <class Term>
  HWY_INLINE void fill(const Term& term) const {
    const auto put = [&](int64_t i, int64_t n) HWY_ATTR { store_as(term(i, n), D(), place(i), n); };
    if constexpr (kIsColumns) {
      for (int64_t i = 0; i < length; ++i) put(i, lanes);
    } else {
      for_vectors_of(D(), length, put);
    }
  }

  HWY_INLINE V largest() const {
    return fold<Fold::Max>([&](int64_t i, int64_t n) HWY_ATTR { return at(i, n); });
  }

  Rows<const T> in;
  Rows<T> out;
  int64_t length;
  int64_t lanes;  ///< How many lines it stands for.
};

/// Calls `visit(line, index)`.
template <class T, class Visit>
HWY_INLINE void for_lines(const Lines& from, const Lines& to, const Visit& visit) {
  const auto in = from.matrix<const T>();
  const auto out = to.matrix<T>();
  if (from.are_columns) {
    constexpr int64_t kStep = kLanesOf<hn::ScalableTag<T>>;
    for (int64_t c = 0; c < from.count; c += kStep) {
      const int64_t lanes = std::min(kStep, from.count - c);
      visit(Line<T, true>{in.from(0, c), out.from(0, c), from.length, lanes}, c);
    }
    return;
  }
  for (int64_t r = 0; r < from.count; ++r)
    visit(Line<T, false>{in.from(r), out.from(r), from.length, 1}, r);
}

template <class L>
HWY_INLINE void softmax_of(const L line) {
  const typename L::D tag;
  const auto most = line.largest();
  const auto share =
      L::number(1) / line.template fold<Fold::Sum>([&](int64_t i, int64_t n) HWY_ATTR {
        const auto power = power_of(line.at(i, n) - most);
        store_as(power, tag, line.place(i), n);
        return power;
      });
  line.fill([&](int64_t i, int64_t n) HWY_ATTR { return load_as(tag, line.place(i), n) * share; });
}

/// `log(sum(exp(x - most)))`. The maximum's own 1 stays out of the sum, where it would swallow a
/// tiny rest.
template <class L>
HWY_INLINE typename L::V log_of_powers(const L& line, typename L::V most) {
  const auto one = L::number(1);
  const typename L::D tag;
  auto ties = L::number(0);
  const auto rest = line.template fold<Fold::Sum>([&](int64_t i, int64_t n) HWY_ATTR {
    const auto lowered = line.at(i, n) - most;
    const auto is_tie = hn::And(lowered == L::number(0), hn::FirstN(tag, n));
    ties = hn::MaskedAddOr(ties, is_tie, ties, one);
    return hn::IfThenZeroElse(is_tie, power_of(lowered));
  });
  if constexpr (!L::kHasColumns) ties = hn::SumOfLanes(tag, ties);
  return log_one_plus((rest * L::number(kPowerUnit<typename L::T>)) + (ties - one));
}

template <class L>
HWY_INLINE void log_softmax_of(const L line) {
  const auto most = line.largest();
  const auto total = log_of_powers(line, most);
  line.fill([&](int64_t i, int64_t n) HWY_ATTR { return (line.at(i, n) - most) - total; });
}

/// The elements are brought near 1 first, so that no square overflows or vanishes.
template <class L>
HWY_INLINE void normalize(const L line, bool is_euclidean) {
  const auto one = L::number(1);
  const auto most = line.template fold<Fold::Max>([&](int64_t i, int64_t n)
                                                      HWY_ATTR { return hn::Abs(line.at(i, n)); });
  using Limits = std::numeric_limits<typename L::T>;
  const auto normal = hn::Clamp(most, L::number(Limits::min()), L::number(Limits::max()));
  const auto factor = one / hn::And(normal, L::number(Limits::infinity()));  // A power of two.
  const auto sum = line.template fold<Fold::Sum>([&](int64_t i, int64_t n) HWY_ATTR {
    const auto x = line.at(i, n) * factor;
    return is_euclidean ? x * x : hn::Abs(x);
  });
  const auto norm = hn::IfThenElse(sum == L::number(0), one, is_euclidean ? hn::Sqrt(sum) : sum);
  line.fill([&](int64_t i, int64_t n) HWY_ATTR { return line.at(i, n) * factor / norm; });
}

template <class T>
HWY_FLATTEN void rescale_as(Rescale kind, const Lines& in, const Lines& out) {
  for_lines<T>(in, out, [&](auto line, int64_t /*index*/) HWY_ATTR {
    if (kind == Rescale::Softmax) return softmax_of(line);
    if (kind == Rescale::LogSoftmax) return log_softmax_of(line);
    normalize(line, kind == Rescale::L2);
  });
}

template <class T>
HWY_FLATTEN void log_sum_exp_as(const Lines& in, T* totals) {
  for_lines<T>(in, in, [&](auto line, int64_t index) HWY_ATTR {
    const auto most = line.largest();
    store_as(hn::IfThenElse(hn::IsFinite(most), most + log_of_powers(line, most), most),
             hn::ScalableTag<T>(), totals + index, line.lanes);
  });
}

}  // namespace

void log_sum_exp(const Lines& in, void* totals) {
  in.type == DataType::Float32 ? log_sum_exp_as(in, static_cast<float*>(totals))
                               : log_sum_exp_as(in, static_cast<double*>(totals));
}

void rescale(Rescale kind, const Lines& in, const Lines& out) {
  if (in.type == DataType::Float64) return rescale_as<double>(kind, in, out);
  if (kind != Rescale::Softmax || in.are_columns) return rescale_as<float>(kind, in, out);
  softmax({in.count, in.length, in.matrix<const float>(), out.matrix<float>()});
}

HWY_FLATTEN void scale_lines(const LineScales& scales, const Lines& from, const Lines& to) {
  const Source in = from.matrix<const float>();
  const Sink out = to.matrix<float>();
  const int64_t count = from.count;
  const int64_t length = from.length;
  if (from.are_columns) {
    for (int64_t r = 0; r < length; ++r) {
      for_vectors(count, [&](int64_t c, int64_t n) HWY_ATTR {
        const Vector distance = load(in[r] + c, n) - load(scales.centres + c, n);
        store(fused(distance, load(scales.factors + c, n), load(scales.offsets + c, n)), out[r] + c,
              n);
      });
    }
    return;
  }
  for (int64_t r = 0; r < count; ++r) {
    const Vector centre = splat(scales.centres[r]);
    const Vector factor = splat(scales.factors[r]);
    const Vector offset = splat(scales.offsets[r]);
    for_vectors(length, [&](int64_t i, int64_t n) HWY_ATTR {
      store(fused(load(in[r] + i, n) - centre, factor, offset), out[r] + i, n);
    });
  }
}

HWY_FLATTEN void local_response(const LocalResponse& response, const Lines& from, const Lines& to) {
  const Doubles tag;
  const Source in = from.matrix<const float>();
  const Sink out = to.matrix<float>();
  for (int64_t r = 0; r < from.length; ++r) {
    const int64_t first = std::max<int64_t>(r - response.before, 0);
    const int64_t last = std::min(r + response.after, from.length - 1);
    for (int64_t c = 0; c < from.count; c += kLanesOf<Doubles>) {
      const int64_t n = from.count - c;
      WideVector squares = hn::Zero(tag);
      for (int64_t i = first; i <= last; ++i) {
        const WideVector x = load_as(tag, in[i] + c, n);
        squares = hn::MulAdd(x, x, squares);
      }
      const WideVector base =
          hn::MulAdd(squares, hn::Set(tag, response.alpha), hn::Set(tag, response.bias));
      const WideVector power = hn::Exp(tag, hn::Log(tag, base) * hn::Set(tag, response.beta));
      store_as(load_as(tag, in[r] + c, n) / hn::IfThenElse(hn::IsFinite(base), power, base), tag,
               out[r] + c, n);
    }
  }
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
