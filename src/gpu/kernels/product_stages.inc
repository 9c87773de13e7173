// Fills the stages of product_mma.kernel. Operands that lie as the tensor cores take them are
// copied, and a thread then has the same element of several lines. Others are gathered.

struct Sources {
  Windows windows;
  uint column;       // Where the thread's first column starts.
  int columns_left;  // From that one on.
};

// Before compute capability 8.0, copies wait in registers while the step before is multiplied.
struct Fetched {
#if FERRULE_SM < 80
  uvec4 lines[FETCHED_ROWS + kFetchedColumns];
#endif
};

FUNCTION bool copies_rows() { return p.left.is_wide == (HALVES != 0 ? kEightHalves : 1); }

FUNCTION Sources sources_of(Job job) {
  Sources sources;
  sources.windows = windows_of(job, THREAD / 8, kLinesApart);
  sources.column = column_start(job, column_in(THREAD / 8));
  sources.columns_left = p.columns - job.column - column_in(THREAD / 8);
  return sources;
}

// Of the thread's `i`th line.
FUNCTION uvec4& own_element(int stage, int i) {
  return held[stage + swizzled(THREAD / 8, THREAD % 8) + i * THREADS];
}

FUNCTION Tap tap_in(Job job, int k) {
  Tap tap = tap_of(k);
  if (k >= job.end) tap.height = 0u;
  return tap;
}

// That element is zeros unless it exists.
FUNCTION void copy_line(INOUT(Fetched) fetched, int stage, int i, const uvec4* from, bool exists) {
#if FERRULE_SM < 80
  fetched.lines[i] = exists ? *from : uvec4(0u);
#else
  start_copy(&own_element(stage, i), from, exists);
#endif
}

template <bool kCopies>
FUNCTION void land(INOUT(Fetched) fetched, int stage) {
#if FERRULE_SM < 80
  UNROLL for (int i = 0; i < FETCHED_ROWS + kFetchedColumns; ++i) {
    if (kCopies || (i >= FETCHED_ROWS && p.right.is_packed != 0)) {
      own_element(stage, i) = fetched.lines[i];
    }
  }
#endif
}

template <bool kCopies>
FUNCTION void fetch_weights(INOUT(Fetched) fetched, Job job, Sources sources, int stage, int begin) {
  if (!kCopies && p.right.is_packed == 0) return;
  int k = begin + THREAD % 8 * kElementDepth;
  UNROLL for (int i = 0; i < kFetchedColumns; ++i) {
    int column = column_in(i * kLinesApart);
    bool exists = k < job.end && column < sources.columns_left;
    uint at = sources.column + uint(column) * p.right.column + uint(k >> HALVES);
    copy_line(fetched, stage, FETCHED_ROWS + i, SOURCE(right, at, 4, exists), exists);
  }
}

// While the launch before this one ends. Few groups would otherwise wait for the card's memory a
// step at a time, so the first tiles of rows share out the asking for their columns.
FUNCTION void prefetch_constants(Job job) {
#if defined(DIALECT_CUDA) && FERRULE_SM >= 90
  int columns = min(p.columns - job.column, TILE_COLUMNS);
  if (p.has_bias != 0 && THREAD < columns) {
    PREFETCH(bias, job.corners.at[kBiasSlot] + job.column + THREAD);
  }
  int column = job.row / TILE_ROWS + THREAD * min(p.jobs.row_tiles.size, TILE_COLUMNS);
  if (p.right.is_packed != 0 && column < columns) {
    int depth = (job.end - job.begin + kDepthBlock - 1) & -kDepthBlock;
    uint at = column_start(job, column) + uint(job.begin >> HALVES);
    prefetch_bulk(SOURCE(right, at, 4, true), depth * (4 >> HALVES));
  }
#endif
}

// An element of a row or of a column, from position `k` of the depth on. Rows of floats are rounded
// when they are multiplied.
#if HALVES
FUNCTION uvec4 row_element(Window window, int k) { return gather_halves(window, k); }
FUNCTION uvec4 column_element(uint start, int k) { return unpacked_halves(start, k); }
#else
FUNCTION uvec4 rounded_words(vec4 x) {
  return uvec4(cvt_tf32(x.x), cvt_tf32(x.y), cvt_tf32(x.z), cvt_tf32(x.w));
}

FUNCTION uvec4 row_element(Window window, int k) { return as_words(gather_four(window, k)); }
FUNCTION uvec4 column_element(uint start, int k) { return rounded_words(right_four(start, k)); }
#endif

// For rows of whole elements or of four-wide floats. A thread has up to four rows' loads in flight.
template <bool kRounds>
FUNCTION void load_rows(Job job, int stage, int begin) {
  const int kAtOnce = FETCHED_ROWS < 4 ? FETCHED_ROWS : 4;
  Tap low = tap_in(job, begin + THREAD % 8 * kElementDepth);
  Tap high = tap_in(job, begin + THREAD % 8 * kElementDepth + 4);
  ROLLED for (int first = 0; first < FETCHED_ROWS; first += kAtOnce) {
    UNROLL for (int i = 0; i < kAtOnce; ++i) {
      Window window = window_of(job, job.row + THREAD / 8 + (first + i) * kLinesApart);
      bool exists = is_inside(window, low);
      own_element(stage, first + i) =
          kRounds  ? eight_halves(wide_floats(window, low), wide_floats(window, high))
          : exists ? *SOURCE(left, window.at + low.at, 4 >> HALVES, true)
                   : uvec4(0u);
    }
  }
}

// Neighbouring threads take neighbouring rows, as a network's first picture has them.
FUNCTION void gather_rows(Job job, int stage, int begin) {
  int row = THREAD % TILE_ROWS;
  Window window = window_of(job, job.row + row);
  ROLLED for (int element = THREAD / TILE_ROWS; element < 8; element += THREADS / TILE_ROWS) {
    int k = begin + element * kElementDepth;
    held[stage + swizzled(row, element)] = k < job.end ? row_element(window, k) : uvec4(0u);
  }
}

FUNCTION void gather_columns(Job job, int stage, int begin) {
  ROLLED for (int item = THREAD; item < TILE_COLUMNS * 8; item += THREADS) {
    int line = item % TILE_COLUMNS;
    int element = item / TILE_COLUMNS;
    uint start = column_start(job, column_in(line));
    int k = begin + element * kElementDepth;
    held[stage + kRightStart + swizzled(line, element)] =
        k < job.end ? column_element(start, k) : uvec4(0u);
  }
}

// All that earlier launches may have written.
template <bool kCopies>
FUNCTION void fetch_inputs(INOUT(Fetched) fetched, Job job, Sources sources, int stage, int begin) {
  if (kCopies) {
    Tap tap = tap_in(job, begin + THREAD % 8 * kElementDepth);
    UNROLL for (int i = 0; i < FETCHED_ROWS; ++i) {
      Window window = sources.windows.of[i];
      bool exists = is_inside(window, tap);
      copy_line(fetched, stage, i, SOURCE(left, window.at + tap.at, 4 >> HALVES, exists), exists);
    }
  } else if (copies_rows()) {
    load_rows<false>(job, stage, begin);
  } else if (HALVES != 0 && p.left.is_wide != 0 && !IS_HALF(left)) {
    load_rows<true>(job, stage, begin);
  } else {
    gather_rows(job, stage, begin);
  }
  if (!kCopies && p.right.is_packed == 0) gather_columns(job, stage, begin);
}
