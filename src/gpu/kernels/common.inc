// What every kernel starts with.
#include "gpu/kernels/common.params"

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
FUNCTION float larger(float a, float b) { return is_nan(a) ? a : (is_nan(b) ? b : max(a, b)); }
FUNCTION float smaller(float a, float b) { return is_nan(a) ? a : (is_nan(b) ? b : min(a, b)); }

FUNCTION float clip(float x, float low, float high) {
  return is_nan(x) ? x : min(max(x, low), high);
}

FUNCTION float sigmoid(float x) {
  float e = exp(-abs(x));
  return (x < 0.0f ? e : 1.0f) / (1.0f + e);
}

FUNCTION float hyperbolic_tangent(float x) {
  // Near zero the exponential form cancels, and the Taylor series serves.
  float s = x * x;
  float series =
      x + x * s * (-1.0f / 3.0f + s * (2.0f / 15.0f + s * (-17.0f / 315.0f + s * 62.0f / 2835.0f)));
  float e = exp(-2.0f * abs(x));
  float magnitude = (1.0f - e) / (1.0f + e);
  return s < 0.09f ? series : (x < 0.0f ? -magnitude : magnitude);
}

// 1 - erf(x) for x >= 0, to within 1.5e-7: formula 7.1.26 of Abramowitz and Stegun.
FUNCTION float error_function_tail(float x) {
  float t = 1.0f / (1.0f + 0.3275911f * x);
  float high = 1.421413741f + t * (-1.453152027f + t * 1.061405429f);
  return t * (0.254829592f + t * (-0.284496736f + t * high)) * exp(-x * x);
}

FUNCTION float activate(Finish finish, float x) {
  if (finish.kind == kFinishIdentity) return x;
  if (finish.kind == kFinishClip) return clip(x, finish.alpha, finish.beta);
  if (finish.kind == kFinishSilu) return x * sigmoid(x);
  if (finish.kind == kFinishSigmoid) return sigmoid(x);
  if (finish.kind == kFinishLeakyRelu) return x < 0.0f ? finish.alpha * x : x;
  if (finish.kind == kFinishTanh) return hyperbolic_tangent(x);
  if (finish.kind == kFinishGelu) {
    float tail = 0.5f * error_function_tail(abs(x) * 0.70710678f);
    return x * (x < 0.0f ? tail : 1.0f - tail);
  }
  if (finish.kind == kFinishGeluTanh) return x * sigmoid(x * (1.5957691f + 0.071354816f * x * x));
  float ramp = clip(finish.alpha * x + finish.beta, 0.0f, 1.0f);
  return finish.kind == kFinishHardSwish ? x * ramp : ramp;
}

FUNCTION vec4 activate4(Finish finish, vec4 x) {
  return vec4(activate(finish, x.x), activate(finish, x.y), activate(finish, x.z),
              activate(finish, x.w));
}
