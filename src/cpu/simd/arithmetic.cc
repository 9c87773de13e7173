// The instructions that integers have too: arithmetic, comparisons, logic and choices.
#include <type_traits>

#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/arithmetic.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/instructions-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

using enum Function;

template <class... Rest>
constexpr bool is_among(Function function, Rest... rest) {
  return ((function == rest) || ...);
}

constexpr bool divides(Function function) { return is_among(function, Div, Mod, FMod); }

template <class D, class V>
HWY_INLINE hn::Mask<D> is_nan(D tag, V x) {
  if constexpr (hwy::IsFloat<hn::TFromD<D>>()) return hn::IsNaN(x);
  return hn::MaskFalse(tag);
}

/// For divisors other than zero.
template <Function kFunction, class D, class V>
HWY_INLINE V divide_integers(D tag, V a, V b) {
  constexpr bool kIsSigned = hwy::IsSigned<hn::TFromD<D>>();
  V quotient = hn::Div(a, b);
  if constexpr (kIsSigned)
    quotient = hn::IfThenElse(hn::Eq(b, hn::Set(tag, -1)), hn::Neg(a), quotient);
  if constexpr (kFunction == Div) return quotient;
  const V rest = hn::Sub(a, hn::Mul(quotient, b));
  if constexpr (kIsSigned && kFunction == Mod) {
    const auto turns =
        hn::And(hn::Ne(rest, hn::Zero(tag)), hn::Lt(hn::Xor(rest, b), hn::Zero(tag)));
    return hn::IfThenElse(turns, hn::Add(rest, b), rest);
  }
  return rest;
}

template <Function kFunction, class D, class V>
HWY_INLINE V shift(D tag, V a, V b) {
  using T = hn::TFromD<D>;
  const hn::RebindToUnsigned<D> bits;
  const auto farthest = hn::Set(bits, (8 * sizeof(T)) - 1);
  const V distance = hn::BitCast(tag, hn::Min(hn::BitCast(bits, b), farthest));
  const V shifted = kFunction == ShiftLeft ? hn::Shl(a, distance) : hn::Shr(a, distance);
  if constexpr (hwy::IsSigned<T>()) return shifted;  // Only to the right, which leaves the sign.
  return hn::IfThenElseZero(hn::Eq(distance, b), shifted);
}

template <Function kFunction, class D, class V>
HWY_INLINE auto of_vectors(D tag, V a, V b, V c) {
  using T = hn::TFromD<D>;
  constexpr bool kIsFloat = hwy::IsFloat<T>();
  const V zero = hn::Zero(tag);
  const V one = hn::Set(tag, 1);
  // clang-format off
  if constexpr (kFunction == Equal) return hn::Eq(a, b);
  else if constexpr (kFunction == Less) return hn::Lt(a, b);
  else if constexpr (kFunction == LessOrEqual) return hn::Le(a, b);
  else if constexpr (kFunction == Add) return hn::Add(a, b);
  else if constexpr (kFunction == Sub) return hn::Sub(a, b);
  else if constexpr (kFunction == Mul) return hn::Mul(a, b);
  else if constexpr (kFunction == Div && kIsFloat) return hn::Div(a, b);
  else if constexpr (divides(kFunction)) return divide_integers<kFunction>(tag, a, b);
  else if constexpr (kFunction == Min) return hn::IfThenElse(hn::Or(hn::Lt(b, a), is_nan(tag, b)), b, a);
  else if constexpr (kFunction == Max) return hn::IfThenElse(hn::Or(hn::Lt(a, b), is_nan(tag, b)), b, a);
  else if constexpr (kFunction == PRelu) return hn::IfThenElse(hn::Lt(a, zero), hn::Mul(a, b), a);
  else if constexpr (kFunction == And) return hn::And(a, b);
  else if constexpr (kFunction == Or) return hn::Or(a, b);
  else if constexpr (kFunction == Xor) return hn::Xor(a, b);
  else if constexpr (kFunction == Not) return hn::Not(a);
  else if constexpr (is_among(kFunction, ShiftLeft, ShiftRight)) return shift<kFunction>(tag, a, b);
  else if constexpr (kFunction == Neg && kIsFloat) return hn::Neg(a);
  else if constexpr (kFunction == Neg) return hn::Sub(zero, a);
  else if constexpr (kFunction == Abs && hwy::IsSigned<T>()) return hn::Abs(a);
  else if constexpr (kFunction == Abs) return a;
  // clang-format on
  else if constexpr (kFunction == Sign) {
    return hn::IfThenElse(hn::Lt(a, zero), hn::Sub(zero, one),
                          hn::IfThenElse(hn::Gt(a, zero), one, a));
  } else {
    static_assert(kFunction == Clip);
    const V raised = hn::IfThenElse(hn::Lt(a, b), b, a);
    return hn::IfThenElse(hn::Lt(c, raised), c, raised);
  }
}

template <class T, Function kFunction>
HWY_FLATTEN bool compute(const Task& task) {
  const hn::ScalableTag<T> tag;
  using First = hwy::If<kFunction == Where, std::uint8_t, T>;
  using Result = hwy::If<is_predicate(kFunction), std::uint8_t, T>;
  auto divides_by_zero = hn::MaskFalse(tag);
  for_whole_vectors<First, T, Result>(tag, task, [&](const auto& at) HWY_ATTR {
    const auto b = hn::LoadU(tag, at.b);
    const auto c = hn::LoadU(tag, at.c);
    if constexpr (kFunction == Where) {
      hn::StoreU(hn::IfThenElse(load_bools(tag, at.a), b, c), tag, at.out);
    } else if constexpr (is_predicate(kFunction)) {
      store_bools(of_vectors<kFunction>(tag, hn::LoadU(tag, at.a), b, c), tag, at.out);
    } else {
      hn::StoreU(of_vectors<kFunction>(tag, hn::LoadU(tag, at.a), b, c), tag, at.out);
    }
    if constexpr (divides(kFunction) && !hwy::IsFloat<T>()) {
      divides_by_zero = hn::Or(divides_by_zero, hn::Eq(b, hn::Zero(tag)));
    }
  });
  return hn::AllFalse(tag, divides_by_zero);
}

template <class T>
struct NumberLoops {
  template <Function kFunction>
  static constexpr Loop of() {
    constexpr bool kIsFloat = hwy::IsFloat<T>();
    constexpr bool kIsLogic = is_among(kFunction, And, Or, Xor, Not, ShiftLeft);
    constexpr bool kWraps = is_among(kFunction, Add, Sub, Mul, Neg, Equal);
    if constexpr (kFunction == Where || (!kIsFloat && (kIsLogic || kWraps))) {
      return compute<hwy::MakeUnsigned<T>, kFunction>;  // The sign makes no difference.
    } else if constexpr (kWraps ||
                         is_among(kFunction, Less, LessOrEqual, Div, Min, Max, PRelu, Abs, Sign,
                                  Clip) ||
                         (!kIsFloat && is_among(kFunction, Mod, FMod, ShiftRight))) {
      return compute<T, kFunction>;
    } else {
      return nullptr;
    }
  }
};

template <Function kFunction>
HWY_FLATTEN bool compute_logic(const Task& task) {
  const Uint8s tag;
  for_whole_vectors<std::uint8_t, std::uint8_t, std::uint8_t>(
      tag, task, [&](const auto& at) HWY_ATTR {
        const auto a = load_bools(tag, at.a);
        const auto b = load_bools(tag, at.b);
        auto result = hn::Xor(a, b);
        if constexpr (kFunction == Equal) result = hn::Not(result);
        if constexpr (kFunction == Not) result = hn::Not(a);
        if constexpr (kFunction == And) result = hn::And(a, b);
        if constexpr (kFunction == Or) result = hn::Or(a, b);
        store_bools(result, tag, at.out);
      });
  return true;
}

struct BoolLoops {
  template <Function kFunction>
  static constexpr Loop of() {
    if constexpr (is_among(kFunction, Equal, Not, And, Or, Xor)) return compute_logic<kFunction>;
    return compute<std::uint8_t, Where>;
  }
};

}  // namespace

Loop arithmetic_loop(Function function, DataType type) {
  if (type == DataType::Bool) return look_up<BoolLoops>(function);
  return with_lane_type(type,
                        [&]<class T>(T) HWY_ATTR { return look_up<NumberLoops<T>>(function); });
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
