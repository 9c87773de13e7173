// Starts a kernel that takes ProductParameters: its buffers, its job, and the epilogue.
// The kernel has defined THREADS, its shared arrays, and the rows and columns of a job's tile.

struct Job {
  int row;  // The tile's first, like the next.
  int column;
  int begin;  // Its part of the depth.
  int end;
  Offsets corners;  // Where its matrix of the batch starts, by slot.
};

struct Pixel {
  uint image;
  uint y;
  uint x;
};

BEGIN_KERNEL(ProductParameters)
INPUT(0, left)
INPUT(1, right)
INPUT(2, bias)
INPUT(3, residual)
OUTPUT(4, result)

FUNCTION Job job_of(int index) {
  Job job;
  job.column = take_digit(index, p.jobs.column_tiles) * TILE_COLUMNS;
  job.row = take_digit(index, p.jobs.row_tiles) * TILE_ROWS;
  int split = take_digit(index, p.jobs.splits);
  job.begin = split * p.jobs.split_depth;
  job.end = job.begin + min(p.jobs.split_depth, p.depth - job.begin);
  job.corners = locate(p.batch, index);
  job.corners.at[kResultSlot] += split * p.jobs.split_stride;
  return job;
}

FUNCTION Pixel pixel_of(int row) {
  Pixel pixel;
  pixel.x = uint(take_digit(row, p.across.outputs));
  pixel.y = uint(take_digit(row, p.down.outputs));
  pixel.image = uint(row);
  return pixel;
}

FUNCTION uint place_of(PixelRows strides, Pixel pixel, int channel) {
  return pixel.image * strides.image + pixel.y * strides.y + pixel.x * strides.x +
         uint(channel) * strides.channel;
}

// These take four columns from one that exists, of a row that exists.

FUNCTION vec4 bias_at(Job job, int column) {
  if (p.has_bias == 0 || column >= p.columns) return vec4(0.0f);
  uint at = uint(job.corners.at[kBiasSlot]) + uint(column);
  if (p.has_bias == kWideBias) return LOAD4(bias, int(at));
  return vec4(SOME_OF(LOAD, 0.0f, bias, at, 1u, p.columns - column));
}

FUNCTION uint residual_place(Job job, int row, int column) {
  return uint(job.corners.at[kResidualSlot]) + place_of(p.residual, pixel_of(row), column);
}

FUNCTION vec4 residual_at(Job job, int row, int column) {
  uint at = residual_place(job, row, column);
  return LOAD_FOUR(residual, p.residual.is_wide, at, p.residual.channel, p.columns - column) *
         p.residual_scale;
}

FUNCTION void store_at(Job job, int row, int column, vec4 four) {
  uint at = uint(job.corners.at[kResultSlot]) + place_of(p.result, pixel_of(row), column);
  STORE_FOUR(result, p.result.is_wide, at, p.result.channel, p.columns - column, four)
}

FUNCTION void finish_four(Job job, int row, vec4 sums, vec4 biases) {
  vec4 four = sums * p.scale + biases;
  ROLLED for (int pass = 0; pass <= p.has_residual; ++pass) {
    if (pass == 1) four += residual_at(job, row, job.column);
    four = activate4(pass == 0 ? p.before : p.after, four);
  }
  store_at(job, row, job.column, four);
}
