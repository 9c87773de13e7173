// What every kernel starts with.
#include "gpu/kernels/common.params"

// Function::Add is kDoAdd here.
#define FERRULE_FUNCTION(name, number) const int kDo##name = number;
#include "base/functions.inc"

// Before a `for` whose body is to be compiled once.
#if defined(DIALECT_GLSL)
#define ROLLED [[dont_unroll]]
#elif defined(DIALECT_CUDA)
#define ROLLED _Pragma("unroll 1")
#else
#define ROLLED
#endif

// Asks for a float that will be read soon. It may come ahead of AWAIT_INPUTS.
#ifdef DIALECT_CUDA
#define PREFETCH(b, i) asm volatile("prefetch.global.L2 [%0];" ::"l"(ADDRESS(b) + 4LL * (i)))
#else
#define PREFETCH(b, i)
#endif

// To within a few units in the last place, as Vulkan's always are. The divisor is moderate.
#ifdef DIALECT_CUDA
FUNCTION float quick_exp(float x) { return __expf(x); }
FUNCTION float quick_divide(float a, float b) { return __fdividef(a, b); }
#else
FUNCTION float quick_exp(float x) { return exp(x); }
FUNCTION float quick_divide(float a, float b) { return a / b; }
#endif

// One instruction each. They take denormals as zero.
#ifdef DIALECT_CUDA
FUNCTION float bare_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
FUNCTION float bare_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
#else
FUNCTION float bare_exp2(float x) { return exp2(x); }
FUNCTION float bare_reciprocal(float x) { return 1.0f / x; }
#endif

// This group's number among those of `flat_groups`.
FUNCTION int flat_group() { return GROUP_Y * GROUPS_X + GROUP_X; }

// For a dividend that is not negative.
FUNCTION int quotient(int dividend, Divisor divisor) {
  return int((multiply_high(uint(dividend), divisor.multiplier) + uint(dividend)) >> divisor.shift);
}

FUNCTION float infinity() { return uintBitsToFloat(0x7F800000u); }
FUNCTION float not_a_number() { return uintBitsToFloat(0x7FC00000u); }

// By its bits, since a Vulkan driver may take it that no float is a NaN.
FUNCTION bool is_nan(float x) { return (floatBitsToUint(x) & 0x7FFFFFFFu) > 0x7F800000u; }

// These give a NaN if either operand is one.
#if defined(DIALECT_CUDA) && FERRULE_SM >= 80
FUNCTION float larger(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
FUNCTION float smaller(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#else
FUNCTION float larger(float a, float b) { return is_nan(a) ? a : (is_nan(b) ? b : max(a, b)); }
FUNCTION float smaller(float a, float b) { return is_nan(a) ? a : (is_nan(b) ? b : min(a, b)); }
#endif

FUNCTION float clip(float x, float low, float high) {
  return is_nan(x) ? x : min(max(x, low), high);
}

FUNCTION float sigmoid(float x) {
  float e = quick_exp(-abs(x));
  return quick_divide(x < 0.0f ? e : 1.0f, 1.0f + e);
}

// `scale * sigmoid(alpha * x)`, in the fewest instructions. Denormal results may become zero.
FUNCTION float scaled_sigmoid(float scale, float alpha, float x) {
#ifdef DIALECT_CUDA
  return scale * bare_reciprocal(1.0f + bare_exp2(x * (alpha * -1.44269504f)));
#else
  return scale * sigmoid(alpha * x);
#endif
}

FUNCTION float hyperbolic_tangent(float x) {
  // Near zero the exponential form cancels, and the Taylor series serves.
  float s = x * x;
  float series =
      x + x * s * (-1.0f / 3.0f + s * (2.0f / 15.0f + s * (-17.0f / 315.0f + s * 0.021869488f)));
  float e = quick_exp(-2.0f * abs(x));
  float magnitude = quick_divide(1.0f - e, 1.0f + e);
  return s < 0.09f ? series : (x < 0.0f ? -magnitude : magnitude);
}

// 1 - erf(x) for x >= 0, to within 1.5e-7: formula 7.1.26 of Abramowitz and Stegun.
FUNCTION float error_function_tail(float x) {
  float t = bare_reciprocal(1.0f + 0.3275911f * x);
  float high = 1.421413741f + t * (-1.453152027f + t * 1.061405429f);
  return t * (0.254829592f + t * (-0.284496736f + t * high)) * bare_exp2(x * x * -1.44269504f);
}

FUNCTION float gelu(float x) {
  float tail = 0.5f * error_function_tail(abs(x) * 0.70710678f);
  return x * (x < 0.0f ? tail : 1.0f - tail);
}

FUNCTION float activate(OperationParameters f, float x) {
  if (f.function == kDoIdentity) return x;
  if (f.function == kDoClamp) return clip(x, f.alpha, f.beta);
  if (f.function == kDoSwish) return x * sigmoid(f.alpha * x);
  if (f.function == kDoSigmoid) return sigmoid(x);
  if (f.function == kDoLeakyRelu) return x < 0.0f ? f.alpha * x : x;
  if (f.function == kDoTanh) return hyperbolic_tangent(x);
  if (f.function == kDoGelu) return gelu(x);
  if (f.function == kDoGeluTanh) return x * sigmoid(x * (1.5957691f + 0.071354816f * x * x));
  float ramp = clip(f.alpha * x + f.beta, 0.0f, 1.0f);
  return f.function == kDoHardSwish ? x * ramp : ramp;
}

// The usual functions branch once, so that their four lanes overlap.
FUNCTION vec4 activate4(OperationParameters f, vec4 x) {
  if (f.function == kDoIdentity) return x;
  if (f.function == kDoClamp) {
    return vec4(clip(x.x, f.alpha, f.beta), clip(x.y, f.alpha, f.beta),
                clip(x.z, f.alpha, f.beta), clip(x.w, f.alpha, f.beta));
  }
  if (f.function == kDoSwish) {
    vec4 u = x * f.alpha;
    return x * vec4(sigmoid(u.x), sigmoid(u.y), sigmoid(u.z), sigmoid(u.w));
  }
  if (f.function == kDoGelu) return vec4(gelu(x.x), gelu(x.y), gelu(x.z), gelu(x.w));
  ROLLED for (int lane = 0; lane < 4; ++lane) x = vec4(x.y, x.z, x.w, activate(f, x.x));
  return x;
}
