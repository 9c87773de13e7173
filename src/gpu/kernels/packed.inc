// Reads strips, for a kernel whose parameters have `weights`. Columns count on through the strips.
INPUT(0, codes)
INPUT(1, scales)
INPUT(2, zeros)

// Where item `index` of a column lies, if each column has `count`.
FUNCTION int strip_place(int column, int index, int count) {
  return (column / kStripColumns * count + index) * kStripColumns + column % kStripColumns;
}

// The scale and the zero point at step `k` of the depth.
FUNCTION vec2 encoding_at(int column, int k) {
  int at = strip_place(column, quotient(k, p.weights.block), p.weights.blocks);
  float middle = float(1 << (p.weights.bits - 1));
  return vec2(LOAD(scales, at), p.weights.has_zeros != 0 ? LOAD(zeros, at) : middle);
}

// From step `k` on, which is a multiple of four.
FUNCTION vec4 four_weights(int column, int k) {
  int bits = p.weights.bits;
  int bit = k * bits;
  int at = 4 * strip_place(column, bit >> 7, p.weights.chunks) + ((bit >> 5) & 3);
  uint word = LOAD_WORD(codes, at) >> (bit & 31);
  vec2 encoding = encoding_at(column, k);
  vec4 four;
  UNROLL for (int i = 0; i < 4; ++i) four[i] = float((word >> (i * bits)) & ((1u << bits) - 1u));
  return (four - encoding.y) * encoding.x;
}
