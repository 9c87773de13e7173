// What products, convolutions and attention start with, once they have defined THREADS. Their
// offsets are unsigned, and may wrap around on the way to one that is in range.
#include "gpu/kernels/walk.inc"

// Divides `number`, and returns the remainder.
FUNCTION int take_digit(INOUT(int) number, Divisor base) {
  int whole = number;
  number = quotient(whole, base);
  return whole - number * base.size;
}

// Four floats, `apart` from each other, of which only the first `count` exist. The rest are zero.
#define SOME_OF(load, zero, b, at, apart, count)         \
  (count) > 0 ? load(b, int(at)) : zero,                 \
  (count) > 1 ? load(b, int((at) + (apart))) : zero,     \
  (count) > 2 ? load(b, int((at) + 2u * (apart))) : zero, \
  (count) > 3 ? load(b, int((at) + 3u * (apart))) : zero
#define LOAD_SOME(b, at, apart, count)                                            \
  (IS_HALF(b) ? from_single_halves(uvec4(SOME_OF(LOAD_SHORT, 0u, b, at, apart, count))) \
              : vec4(SOME_OF(LOAD, 0.0f, b, at, apart, count)))

FUNCTION vec4 from_single_halves(uvec4 x) {
  return from_halves(x.x | (x.y << 16), x.z | (x.w << 16));
}

// The same in one load, if the operand is four-wide.
#define LOAD_FOUR(b, is_wide, at, apart, count)                    \
  ((is_wide) != 0 ? ((count) > 0 ? READ4(b, int(at)) : vec4(0.0f)) \
                  : LOAD_SOME(b, at, apart, count))

// The reverse. Only a four-wide one needs a `count` above zero.
#define STORE_FOUR(b, is_wide, at, apart, count, four)         \
  if ((is_wide) != 0) {                                        \
    WRITE4(b, int(at), four)                                   \
  } else {                                                     \
    UNROLL for (int lane = 0; lane < 4; ++lane) {              \
      if (lane < (count)) {                                    \
        WRITE(b, int((at) + uint(lane) * (apart)), four[lane]) \
      }                                                        \
    }                                                          \
  }

FUNCTION uvec4 as_words(vec4 x) {
  return uvec4(floatBitsToUint(x.x), floatBitsToUint(x.y), floatBitsToUint(x.z),
               floatBitsToUint(x.w));
}

FUNCTION vec4 as_floats(uvec4 x) {
  return vec4(uintBitsToFloat(x.x), uintBitsToFloat(x.y), uintBitsToFloat(x.z),
              uintBitsToFloat(x.w));
}

FUNCTION float add_dot(float sum, vec4 a, vec4 b) {
  return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

// Adds the products of one row and four columns.
FUNCTION vec4 add_dots(vec4 sums, vec4 a, vec4 b0, vec4 b1, vec4 b2, vec4 b3) {
  return vec4(add_dot(sums.x, a, b0), add_dot(sums.y, a, b1), add_dot(sums.z, a, b2),
              add_dot(sums.w, a, b3));
}

// To the nearest number of 11 significant bits, and a tie away from zero.
FUNCTION float round_to_tf32(float x) {
  return is_nan(x) ? x : uintBitsToFloat((floatBitsToUint(x) + 0x1000u) & 0xFFFFE000u);
}
