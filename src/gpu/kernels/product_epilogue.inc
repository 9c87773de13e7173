// The epilogue of a tile whose sums the group has left in `held`, four to an element and with
// kSumsPitch elements to a row. Each thread takes the same four columns of several rows.
FUNCTION void finish_tile(Job job) {
  const int kFours = TILE_COLUMNS / 4;
  const int kApart = THREADS / kFours;
  const int kTurns = TILE_ROWS / kApart;
  int column = job.column + THREAD % kFours * 4;
  int top = job.row + THREAD / kFours;
  int first = THREAD / kFours * kSumsPitch + THREAD % kFours;
  bool has_work = column < p.columns && top < p.rows;
  vec4 biases = has_work ? bias_at(job, column) : vec4(0.0f);
  BARRIER();
  if (!has_work) return;
  int turns = min((p.rows - top + kApart - 1) / kApart, kTurns);

  // Loads overlap only outside a loop, and the long activations are compiled once only inside one.
  bool is_fetched = p.has_residual != 0 && p.residual.is_wide != 0;
  vec4 added[kTurns];
  if (is_fetched) {
    UNROLL for (int i = 0; i < kTurns; ++i) {
      uint at = residual_place(job, min(top + i * kApart, p.rows - 1), column);
      added[i] = READ4(residual, int(at));
    }
  }
  ROLLED for (int pass = 0; pass <= p.has_residual; ++pass) {
    OperationParameters activation = pass == 0 ? p.before : p.after;
    if (pass == 1 && is_fetched) {
      UNROLL for (int i = 0; i < kTurns; ++i) {
        int at = first + i * kApart * kSumsPitch;
        held[at] = as_words(as_floats(held[at]) + added[i] * p.residual_scale);
      }
    }
    ROLLED for (int i = 0; i < turns; ++i) {
      int at = first + i * kApart * kSumsPitch;
      vec4 four = as_floats(held[at]);
      if (pass == 0) four = four * p.scale + biases;
      if (pass == 1 && !is_fetched) four += residual_at(job, top + i * kApart, column);
      four = activate4(activation, four);
      if (pass == p.has_residual) {
        store_at(job, top + i * kApart, column, four);
      } else {
        held[at] = as_words(four);
      }
    }
  }
}
