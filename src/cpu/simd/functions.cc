// The instructions that only floats have. Where a formula for vectors does not hold, and for a
// function that has none, each element takes `value_of`.
#include <limits>
#include <numbers>

#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/functions.cc"
#include <hwy/foreach_target.h>
#include <hwy/contrib/math/math-inl.h>
#include "cpu/simd/instructions-inl.h"
#include "cpu/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {
namespace {

using enum Function;

/// A result that holds only in some lanes.
template <class D>
struct Partial {
  hn::Vec<D> value;
  hn::Mask<D> holds;
};

/// For a function that has no formula for vectors.
struct Missing {};

template <class D, class V>
HWY_INLINE Partial<D> within(D tag, V x, double low, double high, V value) {
  using T = hn::TFromD<D>;
  return {value, hn::And(hn::Gt(x, hn::Set(tag, static_cast<T>(low))),
                         hn::Lt(x, hn::Set(tag, static_cast<T>(high))))};
}

/// For any x. Whole powers of two come off first, by a logarithm in two exact parts, and a minimax
/// fit serves for the rest.
HWY_INLINE Vector precise_exp(Vector x) {
  const Vector rounder = splat(0x1.8p23F);
  x = at_most(at_least(x, splat(-105)), splat(100));
  const Vector biased = fused(kLog2E, x, rounder);
  const Vector twos = biased - rounder;
  const Vector rest = fused(2.12194440e-4F, twos, fused(-0.693359375F, twos, x));
  const Vector power = polynomial(rest, 1.0F, 1.0F, 0.49999994F, 0.16666521F, 0.041668389F,
                                  0.0083687156F, 0.0013814602F);
#if HWY_TARGET == HWY_AVX3
  return {_mm512_maskz_scalef_ps(0xFFFF, power.raw, twos.raw)};
#else
  // In two steps, since an exponent has too few bits for the denormals and for overflow.
  const Integers whole = as_integers(biased) - as_integers(rounder);
  const Integers half = hn::ShiftRight<1>(whole);
  const Integers bias = hn::Set(Int32s(), 127);
  return power * as_floats(hn::ShiftLeft<23>(half + bias)) *
         as_floats(hn::ShiftLeft<23>(whole - half + bias));
#endif
}

/// By one fused multiplication, which is exact while the quotient is a small whole number.
template <Function kFunction, class D, class V>
HWY_INLINE Partial<D> remainder_of(D tag, V x, V y) {
  const V zero = hn::Zero(tag);
  const V size = hn::Abs(y);
  const V quotient = hn::Floor(hn::Div(hn::Abs(x), size));
  V rest = hn::NegMulAdd(quotient, size, hn::Abs(x));
  rest = hn::CopySign(hn::IfThenElse(hn::Lt(rest, zero), hn::Add(rest, size), rest), x);
  if constexpr (kFunction == Mod) {
    const auto turns = hn::And(hn::Ne(rest, zero), hn::Xor(hn::Lt(rest, zero), hn::Lt(y, zero)));
    rest = hn::CopySign(hn::IfThenElse(turns, hn::Add(rest, y), rest), y);
  }
  const V most = hn::Set(tag, HWY_NATIVE_FMA ? 0x1p22F : 0);
  return {rest, hn::And(hn::Lt(quotient, most), hn::IsFinite(y))};
}

/// The error grows with the exponent, so large ones are left out.
HWY_INLINE Partial<Floats> power(Vector x, Vector y) {
  const Vector size = hn::Abs(x);
  const Integers bits = as_integers(size);
  const Integers twos = hn::ShiftRight<23>(bits - hn::Set(Int32s(), 0x3F3504F3));
  const Vector whole = hn::ConvertTo(Floats(), twos);
  const Vector fraction =
      log1p_near_zero(as_floats(bits - hn::ShiftLeft<23>(twos)) - splat(1)) * splat(kLog2E);
  // The whole part of the logarithm has 8 bits, so its product with 16 bits of y is exact.
  const Vector head = hn::And(y, as_floats(hn::Set(Int32s(), -256)));
  const Vector shift = hn::Round(head * whole);
  const Vector rest = fused(y, fraction, fused(y - head, whole, (head * whole) - shift));
  Vector value = exp2(rest) * exp2(shift);
  const Vector half = y * splat(0.5F);
  const auto is_odd = hn::Ne(hn::Round(half), half);
  const auto is_zero = hn::And(hn::Eq(x, zeros()), y > zeros());
  const auto is_whole = hn::Eq(hn::Round(y), y);
  value = hn::IfThenZeroElse(is_zero, value);
  value = hn::IfThenElse(hn::And(is_whole, is_odd), hn::CopySign(value, x), value);
  value = hn::IfThenElse(hn::AndNot(is_whole, x < zeros()), hn::NaN(Floats()), value);
  const auto is_normal =
      hn::And(size >= splat(std::numeric_limits<float>::min()), size < splat(kInfinity));
  const auto is_moderate = hn::And(hn::Abs(y) <= splat(8), hn::Abs(shift) < splat(118));
  return {value, hn::Or(is_zero, hn::And(is_normal, is_moderate))};
}

/// From `x` less a whole number of half turns, and that number in the lowest bits of `turns`.
HWY_INLINE Vector sine_of_rest(Vector rest, Integers turns) {
  const Vector size = rest * polynomial(rest * rest, 1.0F, -1.0F / 6, 1.0F / 120, -1.0F / 5040,
                                        1.0F / 362880, -1.0F / 39916800, 1.0F / 6227020800.0F);
  return hn::Xor(size, as_floats(hn::ShiftLeft<31>(turns)));
}

/// The same in float64, for the phases that add up over a long signal.
HWY_NOINLINE Vector distant_sine(Vector x, double quarter) {
  const hn::Repartition<double, Floats> doubles;
  const hn::Half<Floats> half;
  const hn::Half<Int32s> half_integers;
  const auto turns_of = [&](auto angle) HWY_ATTR {
    return hn::Round(
        hn::MulAdd(angle, hn::Set(doubles, std::numbers::inv_pi), hn::Set(doubles, quarter)));
  };
  const auto rest_of = [&](auto angle) HWY_ATTR {
    const auto turns = turns_of(angle) - hn::Set(doubles, quarter);
    angle = hn::NegMulAdd(turns, hn::Set(doubles, 0x1.921fb5p+1), angle);
    return hn::DemoteTo(half, hn::NegMulAdd(turns, hn::Set(doubles, 3.178650954705639e-8), angle));
  };
  const auto low = hn::PromoteLowerTo(doubles, x);
  const auto high = hn::PromoteUpperTo(doubles, x);
  return sine_of_rest(hn::Combine(Floats(), rest_of(high), rest_of(low)),
                      hn::Combine(Int32s(), hn::DemoteTo(half_integers, turns_of(high)),
                                  hn::DemoteTo(half_integers, turns_of(low))));
}

/// `sin(x)`, or `cos(x)`.
template <bool kCosine>
HWY_INLINE Partial<Floats> sine(Vector x) {
  constexpr float kQuarter = kCosine ? 0.5F : 0;
  const Vector rounder = splat(0x1.8p23F);
  const Vector biased = fused(std::numbers::inv_pi_v<float>, x, splat(kQuarter)) + rounder;
  const Vector turns = (biased - rounder) - splat(kQuarter);
  Vector rest = fused(-3.140625F, turns, x);
  rest = fused(-9.67502593994140625e-4F, turns, rest);
  rest = fused(-1.509957990978376432e-7F, turns, rest);
  const Vector value = sine_of_rest(rest, as_integers(biased));
  const auto is_near = hn::Abs(x) < splat(4096);  // The reach of three floats of π.
  if (HWY_LIKELY(hn::AllTrue(Floats(), is_near))) return {value, is_near};
  return {hn::IfThenElse(is_near, value, distant_sine(x, kQuarter)), hn::Abs(x) < splat(1e8F)};
}

HWY_INLINE Partial<Floats> tangent(Vector x) {
  const Partial<Floats> above = sine<false>(x);
  const Vector below = sine<true>(x).value;
  // Near their other zeros, both have only an absolute accuracy.
  const Vector least = hn::Min(hn::Abs(above.value), hn::Abs(below));
  return {above.value / below,
          hn::And(above.holds, hn::Or(least > splat(1e-3F), hn::Abs(x) < splat(1)))};
}

/// `exp(x) - 1`.
HWY_INLINE Vector exp_minus_one(Vector x) {
  const Vector near =
      x * polynomial(x, 1.0F, 1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720, 1.0F / 5040);
  return hn::IfThenElse(hn::Abs(x) < splat(0.35F), near, precise_exp(x) - splat(1));
}

HWY_INLINE Vector log_of_one_more(Vector x) {
  return hn::IfThenElse(hn::And(x > splat(-0.29F), x < splat(1)), log1p_near_zero(x),
                        log(splat(1) + x));
}

HWY_INLINE Vector softplus(Vector x) {
  return at_least(x, zeros()) + log1p_near_zero(precise_exp(hn::Neg(hn::Abs(x))));
}

/// `tanh(softplus(x))` is `n / (n + 2)`, where `n = e (e + 2)` and `e = exp(x)`.
HWY_INLINE Vector mish(Vector x) {
  const Vector e = precise_exp(at_most(x, splat(20)));
  const Vector n = e * (e + splat(2));
  return x * (n / (n + splat(2)));
}

template <Function kFunction>
HWY_INLINE auto of_floats(Floats tag, Vector x, Vector y, Vector alpha, Vector beta) {
  const auto is_negative = x < zeros();
  // clang-format off
  if constexpr (is_activation(kFunction)) return activation_of<kFunction>(x, alpha, beta);
  else if constexpr (kFunction == Exp) return precise_exp(x);
  else if constexpr (kFunction == Log) return log(x);
  else if constexpr (kFunction == Expm1) return exp_minus_one(x);
  else if constexpr (kFunction == Log1p) return log_of_one_more(x);
  else if constexpr (kFunction == Pow) return power(x, y);
  else if constexpr (kFunction == Erf) return erf(x);
  else if constexpr (kFunction == Sin || kFunction == Cos) return sine<kFunction == Cos>(x);
  else if constexpr (kFunction == Tan) return tangent(x);
  else if constexpr (kFunction == Asin) return within(tag, x, -1, 1, hn::Asin(tag, x));
  else if constexpr (kFunction == Acos) return within(tag, x, -1, 1, hn::Acos(tag, x));
  else if constexpr (kFunction == Atan) return within(tag, x, -1e30, 1e30, hn::Atan(tag, x));
  else if constexpr (kFunction == Sinh) return within(tag, x, -87, 87, hn::Sinh(tag, x));
  else if constexpr (kFunction == Cosh) return within(tag, x, -87, 87, (precise_exp(x) + (splat(1) / precise_exp(x))) * splat(0.5F));
  else if constexpr (kFunction == Asinh) return within(tag, x, -1e30, 1e30, hn::Asinh(tag, x));
  else if constexpr (kFunction == Acosh) return within(tag, x, 1, 1e30, hn::Acosh(tag, x));
  else if constexpr (kFunction == Atanh) return within(tag, x, -1, 1, hn::Atanh(tag, x));
  else if constexpr (kFunction == Elu) return beta * hn::IfThenElse(is_negative, alpha * exp_minus_one(x), x);
  else if constexpr (kFunction == Celu) return hn::IfThenElse(is_negative, alpha * exp_minus_one(x / alpha), x);
  else if constexpr (kFunction == Softplus) return softplus(x);
  else if constexpr (kFunction == Mish) return mish(x);
  else return Missing{};
  // clang-format on
}

template <Function kFunction, class D, class V>
HWY_INLINE auto of_doubles(D tag, V x, V alpha, V beta) {
  const V one = hn::Set(tag, 1);
  // clang-format off
  if constexpr (kFunction == Clamp) return Partial<D>{hn::Clamp(x, alpha, beta), hn::Eq(x, x)};
  else if constexpr (kFunction == LeakyRelu) return hn::IfThenElse(x < hn::Zero(tag), alpha * x, x);
  else if constexpr (kFunction == Sigmoid) return within(tag, x, -700, 700, one / (one + hn::Exp(tag, hn::Neg(x))));
  else if constexpr (kFunction == Tanh) return within(tag, x, -300, 300, hn::Tanh(tag, x));
  else if constexpr (kFunction == Exp) return within(tag, x, -700, 700, hn::Exp(tag, x));
  else if constexpr (kFunction == Log) return within(tag, x, 1e-300, 1e300, hn::Log(tag, x));
  else if constexpr (kFunction == Sin) return within(tag, x, -39000, 39000, hn::Sin(tag, x));
  else if constexpr (kFunction == Cos) return within(tag, x, -39000, 39000, hn::Cos(tag, x));
  else return Missing{};
  // clang-format on
}

template <Function kFunction, class D, class V>
HWY_INLINE auto of_vectors(D tag, V x, V y, V alpha, V beta) {
  const V zero = hn::Zero(tag);
  const V one = hn::Set(tag, 1);
  // clang-format off
  if constexpr (kFunction == Floor) return hn::Floor(x);
  else if constexpr (kFunction == Ceil) return hn::Ceil(x);
  else if constexpr (kFunction == Round) return hn::Round(x);
  else if constexpr (kFunction == Sqrt) return hn::Sqrt(x);
  else if constexpr (kFunction == Reciprocal) return one / x;
  else if constexpr (kFunction == Softsign) return x / (one + hn::Abs(x));
  else if constexpr (kFunction == ThresholdedRelu) return hn::IfThenElseZero(x > alpha, x);
  else if constexpr (kFunction == Shrink) return hn::IfThenElse(x < hn::Neg(alpha), x + beta, hn::IfThenElseZero(x > alpha, x - beta));
  else if constexpr (kFunction == Mod || kFunction == FMod) return remainder_of<kFunction>(tag, x, y);
  else if constexpr (kFunction == IsNaN) return hn::IsNaN(x);
  else if constexpr (kFunction == IsInf) return hn::And(hn::IsInf(x), hn::Ne(hn::IfThenElse(x < zero, alpha, beta), zero));
  else if constexpr (std::is_same_v<D, Floats>) return of_floats<kFunction>(tag, x, y, alpha, beta);
  else return of_doubles<kFunction>(tag, x, alpha, beta);
  // clang-format on
}

/// For the lanes that have a bit.
template <class T>
HWY_NOINLINE void compute_lanes(const Operation& operation, const T* a, const T* b, T* out,
                                std::uint64_t lanes) {
  for (int64_t i = 0; lanes != 0; ++i, lanes /= 2) {
    if (lanes % 2 == 1) out[i] = static_cast<T>(value_of(operation, a[i], b[i]));
  }
}

template <class T>
bool compute_each(const Task& task) {
  for_whole_vectors<T, T, T>(hn::CappedTag<T, 1>(), task, [&](const auto& at) HWY_ATTR {
    compute_lanes(task.operation, at.a, at.b, at.out, 1);
  });
  return true;
}

template <class T, Function kFunction>
bool compute(const Task& task) {
  using D = hn::ScalableTag<T>;
  using Result = hwy::If<is_predicate(kFunction), std::uint8_t, T>;
  const D tag;
  const auto alpha = hn::Set(tag, task.operation.alpha);
  const auto beta = hn::Set(tag, task.operation.beta);
  for_whole_vectors<T, T, Result>(tag, task, [&](const auto& at) HWY_ATTR {
    const auto result =
        of_vectors<kFunction>(tag, hn::LoadU(tag, at.a), hn::LoadU(tag, at.b), alpha, beta);
    if constexpr (is_predicate(kFunction)) {
      store_bools(result, tag, at.out);
    } else if constexpr (std::is_same_v<decltype(result), const Partial<D>>) {
      hn::StoreU(result.value, tag, at.out);
      if (HWY_LIKELY(hn::AllTrue(tag, result.holds))) return;
      compute_lanes(task.operation, at.a, at.b, at.out,
                    hn::BitsFromMask(tag, hn::Not(result.holds)));
    } else {
      hn::StoreU(result, tag, at.out);
    }
  });
  return true;
}

template <class T>
struct FunctionLoops {
  template <Function kFunction>
  static constexpr Loop of() {
    using D = hn::ScalableTag<T>;
    using V = hn::Vec<D>;
    if constexpr (std::is_same_v<decltype(of_vectors<kFunction>(D(), V(), V(), V(), V())),
                                 Missing>) {
      return compute_each<T>;
    } else {
      return compute<T, kFunction>;
    }
  }
};

}  // namespace

Loop function_loop(Function function, DataType type) {
  return type == DataType::Float32 ? look_up<FunctionLoops<float>>(function)
                                   : look_up<FunctionLoops<double>>(function);
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
