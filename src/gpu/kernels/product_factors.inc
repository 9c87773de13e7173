// Starts a kernel that multiplies, each of whose threads fetches FETCHED_ROWS rows of the left
// matrix. Rows and columns past the last repeat it, and the depth ends in zeros, so that a tile
// need not know where the matrices end.

struct Window {
  uint at;
  uint y;
  uint x;
};

// A position in the depth, relative to a window's start.
struct Tap {
  uint at;
  uint y;
  uint x;
  uint height;  // Of the input, or 0 past the end of the depth.
};

struct Windows {
  Window of[FETCHED_ROWS];
};

struct Fours {
  vec4 of[FETCHED_ROWS];
};

#include "gpu/kernels/product.inc"

// Where a row's window starts. The coordinates wrap around in the padding.
FUNCTION Window window_of(Job job, int row) {
  Pixel pixel = pixel_of(min(row, p.rows - 1));
  Window window;
  window.y = pixel.y = pixel.y * uint(p.down.stride.size) - p.down.pad;
  window.x = pixel.x = pixel.x * uint(p.across.stride.size) - p.across.pad;
  window.at = uint(job.corners.at[kLeftSlot]) + place_of(p.left, pixel, 0);
  return window;
}

FUNCTION Tap tap_of(int k) {
  Tap tap;
  tap.height = k < p.depth ? p.down.inputs : 0u;
  uint channel = uint(take_digit(k, p.channels));
  tap.x = uint(take_digit(k, p.across.taps)) * p.across.dilation;
  tap.y = uint(k) * p.down.dilation;
  tap.at = tap.y * p.left.y + tap.x * p.left.x + channel * p.left.channel;
  return tap;
}

FUNCTION bool is_inside(Window window, Tap tap) {
  return window.y + tap.y < tap.height && window.x + tap.x < p.across.inputs;
}

// Those of the rows that a thread fetches: `first`, and more that lie `apart` from it.
FUNCTION Windows windows_of(Job job, int first, int apart) {
  Windows windows;
  UNROLL for (int i = 0; i < FETCHED_ROWS; ++i) {
    windows.of[i] = window_of(job, job.row + first + i * apart);
  }
  return windows;
}

// The bits of one factor, be it a float or a half.
FUNCTION uint factor_bits(Window window, Tap tap, bool is_half) {
  int at = int(window.at + tap.at);
  return is_inside(window, tap) ? (is_half ? LOAD_SHORT(left, at) : LOAD_WORD(left, at)) : 0u;
}

FUNCTION uvec4 four_factors_bits(Window window, int k, bool is_half) {
  uvec4 bits;
  UNROLL for (int lane = 0; lane < 4; ++lane) {
    bits[lane] = factor_bits(window, tap_of(k + lane), is_half);
  }
  return bits;
}

FUNCTION vec4 wide_floats(Window window, Tap tap) {
  return is_inside(window, tap) ? LOAD4(left, int(window.at + tap.at)) : vec4(0.0f);
}

FUNCTION uvec2 wide_halves(Window window, Tap tap) {
  return is_inside(window, tap) ? LOAD_WORD2(left, int(window.at + tap.at) >> 1) : uvec2(0u, 0u);
}

FUNCTION uvec4 whole_element(Window window, Tap tap) {
  return is_inside(window, tap) ? LOAD_WORD4(left, int(window.at + tap.at) >> 1) : uvec4(0u);
}

// The factors from `k` to `k + 3`, of an operand of floats.
FUNCTION vec4 gather_four(Window window, int k) {
  if (p.left.is_wide != 0) return wide_floats(window, tap_of(k));
  return as_floats(four_factors_bits(window, k, false));
}

FUNCTION Fours gather(Windows windows, int k) {
  Fours fours;
  if (p.left.is_wide != 0) {
    Tap tap = tap_of(k);
    UNROLL for (int i = 0; i < FETCHED_ROWS; ++i) fours.of[i] = wide_floats(windows.of[i], tap);
    return fours;
  }
  UNROLL for (int lane = 0; lane < 4; ++lane) {
    Tap tap = tap_of(k + lane);
    UNROLL for (int i = 0; i < FETCHED_ROWS; ++i) {
      fours.of[i][lane] = uintBitsToFloat(factor_bits(windows.of[i], tap, false));
    }
  }
  return fours;
}

// Those from `k` to `k + 7` as halves, of any operand. Each case has its loads side by side.
FUNCTION uvec4 gather_halves(Window window, int k) {
  if (p.left.is_wide == kEightHalves) return whole_element(window, tap_of(k));
  if (p.left.is_wide != 0 && IS_HALF(left)) {
    uvec2 low = wide_halves(window, tap_of(k));
    uvec2 high = wide_halves(window, tap_of(k + 4));
    return uvec4(low.x, low.y, high.x, high.y);
  }
  if (p.left.is_wide != 0) {
    return eight_halves(wide_floats(window, tap_of(k)), wide_floats(window, tap_of(k + 4)));
  }
  if (IS_HALF(left)) {
    uvec4 low = four_factors_bits(window, k, true);
    uvec4 high = four_factors_bits(window, k + 4, true);
    return uvec4(low.x | (low.y << 16), low.z | (low.w << 16), high.x | (high.y << 16),
                 high.z | (high.w << 16));
  }
  return eight_halves(as_floats(four_factors_bits(window, k, false)),
                      as_floats(four_factors_bits(window, k + 4, false)));
}

// Where a column of the tile starts.
FUNCTION uint column_start(Job job, int column) {
  return uint(job.corners.at[kRightSlot]) +
         uint(min(job.column + column, p.columns - 1)) * p.right.column;
}

// For any columns but those packed as float16.
FUNCTION vec4 right_four(uint start, int k) {
  if (p.right.is_wide != 0) return k < p.depth ? READ4(right, int(start) + k) : vec4(0.0f);
  uint at = start + uint(k) * p.right.depth;
  return LOAD_SOME(right, at, p.right.depth, p.depth - k);
}

// Eight factors as halves.
FUNCTION uvec4 packed_halves(uint start, int k) { return LOAD_WORD4(right, int(start) + (k >> 1)); }

FUNCTION uvec4 unpacked_halves(uint start, int k) {
  return eight_halves(right_four(start, k), right_four(start, k + 4));
}
