// The start and the epilogue of sums that lie in the tensor cores' fragments.

FUNCTION int first_row_of_warp() { return THREAD / 32 / ACROSS * 16; }
FUNCTION int first_column_of_warp() { return THREAD / 32 % ACROSS * (TILE_COLUMNS / ACROSS); }

FUNCTION int own_row(Job job, int i) {
  return job.row + first_row_of_warp() + THREAD % 32 / 4 + i / 2 * DOWN * 16 + i % 2 * 8;
}

FUNCTION int first_own_column(Job job) {
  return job.column + first_column_of_warp() + THREAD % 4 * 4 * kOwnFours;
}

// From the lane's first column to its `j`th four.
FUNCTION int columns_before(int j) { return column_in(16 * j); }

// The sums start from these, so that no load follows the last product. No product has both a bias
// and a scale.
FUNCTION Sums biases_of(Job job) {
  Sums sums;
  UNROLL for (int j = 0; j < kFours; ++j) {
    vec4 four = bias_at(job, first_own_column(job) + columns_before(j));
    UNROLL for (int i = 0; i < kDown; ++i) {
      sums.of[i * kAcross + 2 * j] = vec4(four.x, four.y, four.x, four.y);
      sums.of[i * kAcross + 2 * j + 1] = vec4(four.z, four.w, four.z, four.w);
    }
  }
  return sums;
}

#define EACH_RESULT(statement)                      \
  UNROLL for (int i = 0; i < kRows * kFours; ++i) { \
    UNROLL for (int lane = 0; lane < 4; ++lane) {   \
      float& x = results.of[i][lane];               \
      statement;                                    \
    }                                               \
  }

FUNCTION void activate_all(INOUT(Results) results, OperationParameters f) {
  if (f.function == kDoIdentity) return;
  if (f.function == kDoSwish) {
    EACH_RESULT(x = scaled_sigmoid(x, f.alpha, x))
  } else if (f.function == kDoClamp) {
    EACH_RESULT(x = clip(x, f.alpha, f.beta))
  } else if (f.function == kDoSigmoid) {
    EACH_RESULT(x = scaled_sigmoid(1.0f, 1.0f, x))
  } else if (f.function == kDoGelu) {
    EACH_RESULT(x = gelu(x))
  } else {
    // The results move down their array, so that it stays in registers and the code exists once.
    ROLLED for (int turn = 0; turn < kRows * kFours; ++turn) {
      vec4 four = activate4(f, results.of[0]);
      UNROLL for (int i = 1; i < kRows * kFours; ++i) results.of[i - 1] = results.of[i];
      results.of[kRows * kFours - 1] = four;
    }
  }
}

// Visits the lane's results in the matrix, `width` fours at a time. It sets `four` to the first of
// them, `at` to its place in the operand, and `count` to the number of columns from there on.
#define EACH_PLACE(strides, slot, width, ...)                                            \
  UNROLL for (int i = 0; i < kRows; ++i) {                                               \
    int row = own_row(job, i);                                                           \
    int column = first_own_column(job);                                                  \
    uint start = uint(job.corners.at[slot]) + place_of(strides, pixel_of(row), column);  \
    int columns = row < p.rows ? p.columns - column : 0;                                 \
    UNROLL for (int j = 0; j < kFours; j += width) {                                     \
      vec4* four = &results.of[i * kFours + j];                                          \
      uint at = start + uint(columns_before(j)) * (width > 1 ? 1u : strides.channel);    \
      int count = columns - columns_before(j);                                           \
      __VA_ARGS__                                                                        \
    }                                                                                    \
  }

FUNCTION void add_residuals(INOUT(Results) results, Job job) {
#ifdef DIALECT_CUDA
  // Or else the compiler works out every case's addresses ahead of the loop that this is in.
  asm volatile("" : "+r"(job.row), "+r"(job.column));
#endif
  if (HALVES != 0 && kOwnFours == 2 && p.residual.is_wide == kEightHalves) {
    EACH_PLACE(p.residual, kResidualSlot, kOwnFours, {
      uvec4 words = count > 0 ? LOAD_WORD4(residual, int(at) >> 1) : uvec4(0u);
      four[0] += from_halves(words.x, words.y) * p.residual_scale;
      four[kOwnFours - 1] += from_halves(words.z, words.w) * p.residual_scale;
    })
  } else if (p.residual.is_wide != 0 && IS_HALF(residual)) {
    EACH_PLACE(p.residual, kResidualSlot, 1, {
      uvec2 words = count > 0 ? LOAD_WORD2(residual, int(at) >> 1) : uvec2(0u, 0u);
      *four += from_four_halves(words) * p.residual_scale;
    })
  } else if (p.residual.is_wide != 0) {
    EACH_PLACE(p.residual, kResidualSlot, 1,
               *four += (count > 0 ? LOAD4(residual, int(at)) : vec4(0.0f)) * p.residual_scale;)
  } else {
    EACH_PLACE(p.residual, kResidualSlot, 1,
               *four += LOAD_SOME(residual, at, p.residual.channel, count) * p.residual_scale;)
  }
}

FUNCTION void store_results(INOUT(Results) results, Job job) {
  if (HALVES != 0 && kOwnFours == 2 && p.result.is_wide == kEightHalves) {
    EACH_PLACE(p.result, kResultSlot, kOwnFours, if (count > 0) {
      STORE_WORD4(result, int(at) >> 1, eight_halves(four[0], four[kOwnFours - 1]));
    })
  } else if (p.result.is_wide != 0) {
    EACH_PLACE(p.result, kResultSlot, 1, if (count > 0) { WRITE4(result, int(at), *four) })
  } else {
    EACH_PLACE(p.result, kResultSlot, 1,
               STORE_FOUR(result, 0, at, p.result.channel, count, (*four)))
  }
}

FUNCTION void finish_fragments(Job job, Sums sums) {
  Results results;
  UNROLL for (int i = 0; i < kDown; ++i) {
    UNROLL for (int j = 0; j < kFours; ++j) {
      vec4 first = sums.of[i * kAcross + 2 * j];
      vec4 second = sums.of[i * kAcross + 2 * j + 1];
      results.of[2 * i * kFours + j] = vec4(first.x, first.y, second.x, second.y) * p.scale;
      results.of[(2 * i + 1) * kFours + j] = vec4(first.z, first.w, second.z, second.w) * p.scale;
    }
  }
  ROLLED for (int pass = 0; pass <= p.has_residual; ++pass) {
    if (pass == 1) add_residuals(results, job);
    activate_all(results, pass == 0 ? p.before : p.after);
  }
  store_results(results, job);
}
