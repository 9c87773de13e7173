// What banded attention and the merging of its parts share.

// Where a matrix starts, by slot.
struct Starts {
  int at[kBandedOperands];
};

// What one group does.
struct Job {
  Starts starts;
  int top;          // Its first row.
  int first_query;  // The position of the matrix's first.
  int begin;        // Its keys.
  int end;
};

// Of some of a row's keys.
struct Statistics {
  float most;   // The largest score, and at least `lowest_score()`.
  float total;  // Of the weights, relative to that. NaN if a score is NaN or infinite.
  float seen;   // Zero if the row is blind.
};

// It is finite, so that no infinity is taken from another.
FUNCTION float lowest_score() { return uintBitsToFloat(0xFF7FFFFFu); }

FUNCTION bool spoils(float score) { return is_nan(score) || score == infinity(); }

FUNCTION float relative_weight(float score, float most) {
  return exp2((score - most) * 1.44269504f);
}

FUNCTION void step_along(INOUT(Starts) starts, BandedAxis axis, INOUT(int) index) {
  int steps = take_digit(index, axis.extent);
  UNROLL for (int i = 0; i < kBandedOperands; ++i) starts.at[i] += steps * axis.strides[i];
}

BEGIN_KERNEL(BandedParameters)
INPUT(0, queries)
INPUT(1, keys)
INPUT(2, values)
INPUT(3, mask)
INPUT(4, spans)
INPUT(5, sinks)
OUTPUT(6, result)
OUTPUT(7, fault)

FUNCTION Starts matrix_starts(int matrix) {
  Starts starts;
  UNROLL for (int i = 0; i < kBandedOperands; ++i) starts.at[i] = 0;
  UNROLL for (int axis = 0; axis < kBandedAxes; ++axis) {
    step_along(starts, p.matrices[axis], matrix);
  }
  return starts;
}

FUNCTION int row_start(Starts starts, int slot, int row) {
  int sharer = take_digit(row, p.sharers.extent);
  return starts.at[slot] + sharer * p.sharers.strides[slot] + row * p.row_strides[slot];
}

FUNCTION int record_place(int matrix, int row, int part) {
  return ((matrix * p.rows + row) * p.parts.size + part) * 4 * (1 + p.fours.size);
}

// Stores the results from `column` on, once all of a row's keys are in.
FUNCTION void conclude(Starts starts, int row, int column, Statistics found, vec4 sums) {
  float sink = p.has_sinks != 0 ? LOAD(sinks, row_start(starts, kBandedSinks, row)) : -infinity();
  float most = max(found.most, sink);
  float kept = relative_weight(found.most, most);
  float total = found.total * kept + relative_weight(sink, most);
  bool is_sound = !spoils(sink) && !is_nan(total) && total > 0.0f;
  vec4 four = is_sound ? sums * (kept / total) : vec4(p.zeroes_all != 0 ? 0.0f : not_a_number());
  if (found.seen == 0.0f) four = vec4(0.0f);
  int at = row_start(starts, kBandedResult, row);
  UNROLL for (int i = 0; i < 4; ++i) {
    if (column + i < p.width) {
      STORE(result, at + (column + i) * p.column_strides[kBandedResult], four[i]);
    }
  }
}
