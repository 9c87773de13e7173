// For a kernel from x to y that takes four floats at a time if `p.wide`, and otherwise one.

// One float fills all four lanes.
FUNCTION vec4 read_x(int i) {
  if (p.wide != 0) return READ4(x, i);
  return vec4(READ(x, i));
}

FUNCTION void write_y(int i, vec4 value) {
  if (p.wide != 0) {
    WRITE4(y, i, value)
  } else {
    WRITE(y, i, value.x)
  }
}
