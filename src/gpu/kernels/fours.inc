// For a kernel from x to y that takes four floats at a time if `p.wide`, and otherwise one.

// One float fills all four lanes.
FUNCTION vec4 read_x(int i) {
  if (p.wide != 0) return LOAD4(x, i);
  return vec4(LOAD(x, i));
}

FUNCTION void write_y(int i, vec4 value) {
  if (p.wide != 0) {
    STORE4(y, i, value);
  } else {
    STORE(y, i, value.x);
  }
}
