// Functions of a vector. Each is within a few roundings of the true value, keeps NaN, and reaches
// its limits at the infinities. Highway includes it once per instruction set.
#if defined(FERRULE_SIMD_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_SIMD_MATH_INL
#undef FERRULE_SIMD_MATH_INL
#else
#define FERRULE_SIMD_MATH_INL
#endif

#include <cmath>
#include <limits>
#include <numbers>

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {

inline constexpr float kLog2E = std::numbers::log2e_v<float>;

/// The maximum, or NaN if either is.
HWY_INLINE Vector larger(Vector a, Vector b) {
  return hn::IfThenElse(hn::Eq(b, b), at_least(a, b), b);
}

/// The coefficients go from the constant upwards.
template <class... Rest>
HWY_INLINE Vector polynomial(Vector x, float constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(constant);
  } else {
    return fused(polynomial(x, rest...), x, splat(constant));
  }
}

/// `2^(x + kShift)`, by minimax fits to the fraction's power, with a relative error of 1e-7. What
/// would be a denormal may be zero.
template <int kShift = 0>
HWY_INLINE Vector exp2(Vector x) {
#if HWY_TARGET == HWY_AVX3
  const Vector fraction{_mm512_reduce_ps(x.raw, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)};
  const Vector power = polynomial(fraction, 1.0F, 0.693151295F, 0.240164444F, 0.0557999387F,
                                  0.00901699718F, 0.00186714588F);
  if constexpr (kShift == 0) return {_mm512_maskz_scalef_ps(0xFFFF, power.raw, x.raw)};
  // Masked scores are common, and an underflow is slow.
  const __mmask16 counts = _mm512_cmp_ps_mask(x.raw, splat(-126 - kShift).raw, _CMP_NLT_UQ);
  return {_mm512_maskz_scalef_ps(counts, (power * splat(1 << kShift)).raw, x.raw)};
#else
  // Adding this leaves the nearest integer, biased as an exponent, in the lowest bits. At the two
  // ends of the range, that exponent stands for zero and for infinity.
  const Vector rounder = splat(0x1.8p23F + 127 + kShift);
  x = at_most(at_least(x, splat(-127 - kShift)), splat(128 - kShift));
  const Vector biased = x + rounder;
  const auto exponent = hn::ShiftLeft<23>(hn::BitCast(hn::RebindToSigned<Floats>(), biased));
  const Vector power = polynomial(x - (biased - rounder), 1.0F, 0.693147004F, 0.240222424F,
                                  0.0555073358F, 0.00967151765F, 0.00132647424F);
  return power * hn::BitCast(Floats(), exponent);
#endif
}

/// For x up to 88. The error grows with |x|, which a softmax can afford.
HWY_INLINE Vector exp(Vector x) { return exp2(x * splat(kLog2E)); }

/// A softmax's term: `exp(x)` for x up to 0, times a power of two that lifts the denormals into the
/// normal range. Dividing by the sum takes that off again.
inline constexpr int kLift = 26;
HWY_INLINE Vector lifted_exp(Vector x) { return exp2<kLift>(x * splat(kLog2E)); }

/// Unlike `times_sigmoid`, it reaches the denormals, whose logarithms a model may take.
HWY_INLINE Vector sigmoid(Vector x) {
  const Vector one = splat(1 << kLift);
  const Vector power = lifted_exp(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < zeros(), power, one) / (one + power);
}

/// `factor * sigmoid(x)`.
HWY_INLINE Vector times_sigmoid(Vector factor, Vector x) {
  return factor / (splat(1) + exp2(x * splat(-kLog2E)));
}

HWY_INLINE Vector tanh(Vector x) {
  // Near zero the quotient loses its digits, and Taylor's series takes over.
  const Vector near = x * polynomial(x * x, 1.0F, -1.0F / 3, 2.0F / 15, -17.0F / 315, 62.0F / 2835);
  const Vector far = splat(1) - (splat(2) / (exp2(x * splat(2 * kLog2E)) + splat(1)));
  return hn::IfThenElse(hn::Abs(x) < splat(0.3F), near, far);
}

/// Φ(-x) for x from 0 to 12, where it is zero. Its logarithm is nearly a parabola, so a minimax fit
/// to that gives an absolute error of 3e-8.
HWY_INLINE Vector normal_tail(Vector x) {
  return exp2(polynomial(x, -1.0F, -1.15110970F, -0.459160686F, -0.0526562631F, 0.00731009478F,
                         -3.34076321e-4F, -1.02031743e-4F, 2.12654741e-5F, -1.29733519e-6F));
}

HWY_INLINE Vector gelu(Vector x) {
  const Vector size = at_most(hn::Abs(x), splat(12));
  return hn::NegMulAdd(size, normal_tail(size), at_least(x, zeros()));
}

HWY_INLINE Vector erf(Vector x) {
  const Vector near = x * splat(2 * std::numbers::inv_sqrtpi_v<float>) *
                      polynomial(x * x, 1.0F, -1.0F / 3, 1.0F / 10, -1.0F / 42, 1.0F / 216);
  const Vector size = at_most(hn::Abs(x) * splat(std::numbers::sqrt2_v<float>), splat(12));
  const Vector far = hn::CopySign(fused(-2, normal_tail(size), splat(1)), x);
  return hn::IfThenElse(hn::Abs(x) < splat(0.4F), near, far);
}

/// `x (1 + tanh(u)) / 2` is `x sigmoid(2 u)`.
HWY_INLINE Vector gelu_tanh(Vector x) {
  constexpr float kSlope = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  return times_sigmoid(x, x * polynomial(x * x, kSlope, kSlope * 0.044715F));
}

/// `log(1 + x)` for x from √½ - 1 to 1, by the series of `2 atanh(x / (2 + x))`.
HWY_INLINE Vector log1p_near_zero(Vector x) {
  const Vector s = x / (splat(2) + x);
  return s * polynomial(s * s, 2.0F, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9, 2.0F / 11, 2.0F / 13);
}

HWY_INLINE Vector log(Vector x) {
  // Counting from √½, the bits split into a whole power of two and a factor near 1.
  const hn::RebindToSigned<Floats> integers;
  const auto is_denormal = x < splat(std::numeric_limits<float>::min());
  const auto bits = hn::BitCast(integers, hn::IfThenElse(is_denormal, x * splat(0x1p23F), x));
  const auto twos = hn::ShiftRight<23>(bits - hn::Set(integers, 0x3F3504F3));
  const Vector factor = hn::BitCast(Floats(), bits - hn::ShiftLeft<23>(twos));
  const Vector exponent =
      hn::ConvertTo(Floats(), twos) - hn::IfThenElseZero(is_denormal, splat(23));
  const Vector usual =
      fused(std::numbers::ln2_v<float>, exponent, log1p_near_zero(factor - splat(1)));
  // The root keeps infinity, and is NaN where the logarithm is.
  const Vector unusual = hn::IfThenElse(hn::Eq(x, zeros()), splat(-kInfinity), hn::Sqrt(x));
  return hn::IfThenElse(hn::And(x > zeros(), x < splat(kInfinity)), usual, unusual);
}

template <Function kFunction>
HWY_INLINE Vector activation_of(Vector x, Vector alpha, Vector beta) {
  using enum Function;
  const Vector ramp = at_most(at_least(fused(alpha, x, beta), zeros()), splat(1));
  if constexpr (kFunction == Clamp) return at_most(at_least(x, alpha), beta);
  if constexpr (kFunction == LeakyRelu) return hn::IfThenElse(x < zeros(), alpha * x, x);
  if constexpr (kFunction == Sigmoid) return sigmoid(x);
  if constexpr (kFunction == HardSigmoid) return ramp;
  if constexpr (kFunction == Tanh) return tanh(x);
  if constexpr (kFunction == Swish) return x / (splat(1) + exp2(x * (alpha * splat(-kLog2E))));
  if constexpr (kFunction == HardSwish) return x * ramp;
  if constexpr (kFunction == Gelu) return gelu(x);
  if constexpr (kFunction == GeluTanh) return gelu_tanh(x);
  return x;
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
