// Functions of floats, with C's results where GLSL leaves them open.

// Before a variable whose arithmetic a driver may not rearrange. CUDA's compiler never does.
#ifdef DIALECT_GLSL
#define PRECISE precise
#else
#define PRECISE
#endif

#ifdef DIALECT_GLSL

// Vulkan's quotients and roots may be a few units off in the last place, so that 41 / 41 is under 1
// and its floor 0. Nor does it promise a fused `fma`, which could find the remainder. So these take
// it in integers, whose low words suffice, and round correctly if operands and result are normal.

FUNCTION int exponent_of(float x) { return int(floatBitsToUint(x) >> 23) & 0xFF; }
FUNCTION uint significand_of(float x) { return (floatBitsToUint(x) & 0x7FFFFFu) | 0x800000u; }
FUNCTION bool is_normal(int exponent) { return exponent > 0 && exponent < 0xFF; }

// The significand may have been rounded up to 1 << 24.
FUNCTION uint bits_of(int exponent, uint significand) {
  return (uint(exponent - 1) << 23) + significand;
}

FUNCTION float divide(float a, float b) {
  uint divisor = significand_of(b);
  int shift = significand_of(a) < divisor ? 1 : 0;
  uint dividend = significand_of(a) << shift;
  int exponent = exponent_of(a) - exponent_of(b) + 127 - shift;
  if (!is_normal(exponent_of(a)) || !is_normal(exponent_of(b)) || !is_normal(exponent)) {
    return a / b;
  }
  float reciprocal = 1.0f / float(divisor);
  uint result = uint(float(dividend) * reciprocal * 8388608.0f);
  result += uint(int(floor(float(int((dividend << 23) - result * divisor)) * reciprocal)));
  if (2 * int((dividend << 23) - result * divisor) > int(divisor)) ++result;
  uint sign_bit = (floatBitsToUint(a) ^ floatBitsToUint(b)) & 0x80000000u;
  return uintBitsToFloat(sign_bit | bits_of(exponent, result));
}

FUNCTION float root(float x) {
  if (x < 0.0f) return not_a_number();
  if (!is_normal(exponent_of(x))) return sqrt(x);
  uint square = significand_of(x) << (1 - (exponent_of(x) & 1));
  float reciprocal = inversesqrt(float(square) * 8388608.0f);
  uint result = uint(float(square) * reciprocal * 8388608.0f);
  result += uint(int(floor(float(int((square << 23) - result * result)) * reciprocal * 0.5f)));
  if (int((square << 23) - result * result) > int(result)) ++result;
  return uintBitsToFloat(bits_of((exponent_of(x) + 127) >> 1, result));
}

#else
FUNCTION float divide(float a, float b) { return a / b; }
FUNCTION float root(float x) { return x < 0.0f ? not_a_number() : sqrt(x); }
#endif

// Near zero it is 2 atanh(z), whose series does not cancel.
FUNCTION float log_one_plus(float x) {
  float z = x / (2.0f + x);
  float s = z * z;
  if (abs(x) < 0.25f) return 2.0f * z * (1.0f + s * (1.0f / 3.0f + s * (0.2f + s / 7.0f)));
  return log(1.0f + x);
}

FUNCTION float logarithm(float x) {
  if (abs(x - 1.0f) < 0.25f) return log_one_plus(x - 1.0f);
  if (x == 0.0f) return -infinity();
  if (x < 0.0f) return not_a_number();
  return x < infinity() ? log(x) : x;
}

FUNCTION float power(float base, float exponent) {
  if (exponent == 2.0f) return base * base;
  if (exponent == 3.0f) return base * base * base;
  if (exponent == 0.0f || base == 1.0f) return 1.0f;
  if (is_nan(base) || is_nan(exponent)) return not_a_number();
  float size = abs(base);
  bool is_whole = floor(exponent) == exponent;
  if (base < 0.0f && !is_whole && size < infinity()) return not_a_number();
  float result = 1.0f;
  if (size == 0.0f || size == infinity() || abs(exponent) == infinity()) {
    if (size != 1.0f) result = (size > 1.0f) == (exponent > 0.0f) ? infinity() : 0.0f;
  } else {
    result = pow(size, exponent);
  }
  bool is_odd = is_whole && floor(exponent * 0.5f) * 2.0f != exponent;
  return is_odd && int(floatBitsToUint(base)) < 0 ? -result : result;
}

FUNCTION float error_function(float x) {
  // Near zero the tail cancels, and the Taylor series serves.
  float s = x * x;
  if (s < 0.09f) return 1.1283792f * x * (1.0f + s * (-1.0f / 3.0f + s * (0.1f - s / 42.0f)));
  float size = 1.0f - error_function_tail(abs(x));
  return x < 0.0f ? -size : size;
}

FUNCTION float exp_minus_one(float x) {
  if (abs(x) < 0.05f) return x * (1.0f + x * (0.5f + x * (1.0f / 6.0f + x / 24.0f)));
  return exp(x) - 1.0f;
}

FUNCTION float softplus(float x) { return larger(x, 0.0f) + log_one_plus(exp(-abs(x))); }

// Beyond this, the products in `turned_sine` are not exact.
const float kMaxAngle = 50000.0f;

// sin(x + quarters * pi / 2). A card's own sine may be good to only 11 bits.
FUNCTION float turned_sine(float x, int quarters) {
  float turns = roundEven(x * 0.63661977f);
  // pi / 2 in parts. The first three have 8 bits each, so that `fma` need not be fused.
  PRECISE float r = fma(turns, -1.5703125f, x);
  r = fma(turns, -4.825592041015625e-4f, r);
  r = fma(turns, -1.2665987014770508e-6f, r);
  r = fma(turns, -9.9209352e-10f, r);
  float s = r * r;
  int quadrant = int(turns) + quarters;
  float sine =
      r + r * s * (-1.0f / 6.0f + s * (1.0f / 120.0f + s * (-1.0f / 5040.0f + s / 362880.0f)));
  float cosine = 1.0f + s * (-0.5f + s * (1.0f / 24.0f + s * (-1.0f / 720.0f + s / 40320.0f)));
  float result = (quadrant & 1) == 0 ? sine : cosine;
  return (quadrant & 2) == 0 ? result : -result;
}
