// Floats that may be stored as float16.

// Vulkan lets a driver truncate to float16, which would shrink every layer's output a little.
FUNCTION float round_for_packing(float x) {
#ifdef DIALECT_GLSL
  uint bits = floatBitsToUint(x);
  return is_nan(x) ? x : uintBitsToFloat((bits + 0xFFFu + ((bits >> 13) & 1u)) & 0xFFFFE000u);
#else
  return x;
#endif
}

FUNCTION uint two_halves(float low, float high) {
  return packHalf2x16(vec2(round_for_packing(low), round_for_packing(high)));
}

FUNCTION uvec4 eight_halves(vec4 low, vec4 high) {
  return uvec4(two_halves(low.x, low.y), two_halves(low.z, low.w), two_halves(high.x, high.y),
               two_halves(high.z, high.w));
}

FUNCTION vec4 from_halves(uint low, uint high) {
  vec2 first = unpackHalf2x16(low);
  vec2 second = unpackHalf2x16(high);
  return vec4(first.x, first.y, second.x, second.y);
}

FUNCTION vec4 from_four_halves(uvec2 words) { return from_halves(words.x, words.y); }

FUNCTION uvec2 four_halves(vec4 x) { return uvec2(two_halves(x.x, x.y), two_halves(x.z, x.w)); }

// A kernel that never gets halves in some buffers may say so first, and is spared the test.
#ifndef TAKES_HALVES
#define TAKES_HALVES(b) true
#endif

// LOAD, LOAD4, STORE and STORE4, for a kernel whose parameters have `halves`. The index counts
// elements of either size.
#define IS_HALF(b) (TAKES_HALVES(b) && ((p.halves >> SLOT(b)) & 1) != 0)
#define READ(b, i) (IS_HALF(b) ? unpackHalf2x16(LOAD_SHORT(b, i)).x : LOAD(b, i))
#define READ4(b, i) (IS_HALF(b) ? from_four_halves(LOAD_WORD2(b, (i) >> 1)) : LOAD4(b, i))

#define WRITE(b, i, v)                                  \
  if (IS_HALF(b)) {                                     \
    STORE_SHORT(b, i, two_halves(v, 0.0f) & 0xFFFFu);   \
  } else {                                              \
    STORE(b, i, v);                                     \
  }

#define WRITE4(b, i, v)                                 \
  if (IS_HALF(b)) {                                     \
    STORE_WORD2(b, (i) >> 1, four_halves(v));           \
  } else {                                              \
    STORE4(b, i, v);                                    \
  }
