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

// The factors from `k` to `k + 3`, an element at a time.
FUNCTION Fours gather_narrow(Windows windows, int k) {
  Fours fours;
  UNROLL for (int i = 0; i < FETCHED_ROWS; ++i) fours.of[i] = vec4(0.0f);
  UNROLL for (int lane = 0; lane < 4; ++lane) {
    Tap tap = tap_of(k + lane);
    UNROLL for (int i = 0; i < FETCHED_ROWS; ++i) {
      if (is_inside(windows.of[i], tap)) {
        fours.of[i][lane] = LOAD(left, int(windows.of[i].at + tap.at));
      }
    }
  }
  return fours;
}

FUNCTION Fours gather(Windows windows, int k) {
  if (p.left.is_wide == 0) return gather_narrow(windows, k);
  Fours fours;
  Tap tap = tap_of(k);
  UNROLL for (int i = 0; i < FETCHED_ROWS; ++i) {
    fours.of[i] =
        is_inside(windows.of[i], tap) ? LOAD4(left, int(windows.of[i].at + tap.at)) : vec4(0.0f);
  }
  return fours;
}

// Where a column of the tile starts.
FUNCTION uint column_start(Job job, int column) {
  return uint(job.corners.at[kRightSlot]) +
         uint(min(job.column + column, p.columns - 1)) * p.right.column;
}

// For any columns but those packed as float16.
FUNCTION vec4 right_four(uint start, int k) {
  if (p.right.is_wide != 0) return k < p.depth ? LOAD4(right, int(start) + k) : vec4(0.0f);
  uint at = start + uint(k) * p.right.depth;
  return LOAD_SOME(right, at, p.right.depth, p.depth - k);
}

// For factors of float16.
FUNCTION uvec4 right_halves(uint start, int k) {
  if (p.right.is_packed != 0) return LOAD_WORD4(right, int(start) + (k >> 1));
  return eight_halves(right_four(start, k), right_four(start, k + 4));
}
