// Elements whose type is a parameter.

// An element of a type of 1, 2, 4 or 8 bytes, as two words. Narrow integers are extended.
struct Bits {
  uint low;
  uint high;
};

FUNCTION Bits signed_bits(int value) {
  Bits bits;
  bits.low = uint(value);
  bits.high = uint(value >> 31);
  return bits;
}

// Defines `Bits name(int type, int i)` for a buffer.
#define BITS_READER(name, b)                                                         \
  FUNCTION Bits name(int type, int i) {                                              \
    if (type == kTypeFloat32 || type == kTypeInt32) {                                \
      return signed_bits(int(LOAD_WORD(b, i)));                                      \
    }                                                                                \
    if (type == kTypeInt64) {                                                        \
      Bits bits;                                                                     \
      bits.low = LOAD_WORD(b, 2 * i);                                                \
      bits.high = LOAD_WORD(b, 2 * i + 1);                                           \
      return bits;                                                                   \
    }                                                                                \
    if (type == kTypeFloat16) {                                                      \
      return signed_bits(int(LOAD_BYTE(b, 2 * i) | (LOAD_BYTE(b, 2 * i + 1) << 8))); \
    }                                                                                \
    if (type == 0) return signed_bits(0);                                            \
    int value = int(LOAD_BYTE(b, i));                                                \
    return signed_bits(type == kTypeInt8 && value > 127 ? value - 256 : value);      \
  }

FUNCTION float from_float16(uint bits) {
  // A driver may flush the denormals in its own conversion.
  if ((bits & 0x7C00u) != 0u) return unpackHalf2x16(bits).x;
  float tiny = float(bits & 0x3FFu) * 5.9604645e-8f;
  return uintBitsToFloat(floatBitsToUint(tiny) | ((bits & 0x8000u) << 16));
}

// To nearest, and ties to even. A driver's own conversion may round towards zero.
FUNCTION uint to_float16(float x) {
  uint sign_bit = (floatBitsToUint(x) >> 16) & 0x8000u;
  uint bits = floatBitsToUint(abs(x));
  if (is_nan(x)) return sign_bit | 0x7E00u;
  if (bits < 0x38800000u) return sign_bit | uint(roundEven(abs(x) * 16777216.0f));
  uint rounded = (bits - 0x38000000u + 0xFFFu + ((bits >> 13) & 1u)) >> 13;
  return sign_bit | min(rounded, 0x7C00u);
}

FUNCTION float to_float(int type, Bits bits) {
  if (type == kTypeFloat32) return uintBitsToFloat(bits.low);
  if (type == kTypeFloat16) return from_float16(bits.low);
  if (type == kTypeBool) return float(bits.low != 0u);
  if (bits.high == uint(int(bits.low) >> 31)) return float(int(bits.low));
  return float(int(bits.high)) * 4294967296.0f + float(bits.low);
}
