// An element whose type is a parameter, as its low and high words. These need no `int64`.
#include "gpu/kernels/numbers.params"

FUNCTION uvec2 extended(uint word) { return uvec2(word, uint(int(word) >> 31)); }

#define READ_NUMBER(b, type, i)                                                        \
  ((type) == kNumberInt64 ? LOAD_WORD2(b, 2 * (i))                                     \
                          : extended((type) == kNumberByte ? LOAD_BYTE(b, i) : LOAD_WORD(b, i)))

#define WRITE_NUMBER(b, type, i, v)        \
  if ((type) == kNumberInt64) {            \
    STORE_WORD2(b, 2 * (i), v);            \
  } else if ((type) == kNumberByte) {      \
    STORE_BYTE(b, i, (v).x & 0xFFu);       \
  } else {                                 \
    STORE_WORD(b, i, (v).x);               \
  }

// Add, Mul, Min or Max. Integers wrap around, and a NaN stays.
FUNCTION uvec2 combine_numbers(int function, int type, uvec2 a, uvec2 b) {
  if (type == kNumberFloat32) {
    float u = uintBitsToFloat(a.x);
    float v = uintBitsToFloat(b.x);
    if (function == kDoAdd) return extended(floatBitsToUint(u + v));
    if (function == kDoMul) return extended(floatBitsToUint(u * v));
    bool replaces = is_nan(v) || (!is_nan(u) && (function == kDoMax ? u < v : v < u));
    return replaces ? b : a;
  }
  if (function == kDoAdd) return uvec2(a.x + b.x, a.y + b.y + (a.x + b.x < a.x ? 1u : 0u));
  if (function == kDoMul) return uvec2(a.x * b.x, multiply_high(a.x, b.x) + a.x * b.y + a.y * b.x);
  bool is_less = a.y != b.y ? int(a.y) < int(b.y) : a.x < b.x;
  return is_less == (function == kDoMax) ? b : a;
}
