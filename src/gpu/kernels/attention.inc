// Starts an attention kernel, whose group takes TILE_QUERIES queries of one head through all the
// keys. Each query has the largest score so far and the total of its weights relative to that, and
// what it has summed is scaled down whenever the largest grows.

struct Job {
  int query;  // The tile's first, like the next.
  int column;
  Offsets corners;  // Where its matrix of the batch starts, by slot.
};

// What the largest score starts as. It is finite, so that no infinity is taken from another.
FUNCTION float lowest() { return uintBitsToFloat(0xFF7FFFFFu); }

FUNCTION float weight_of(float score, float most) { return bare_exp2((score - most) * 1.44269504f); }

BEGIN_KERNEL(AttentionParameters)
INPUT(0, queries)
INPUT(1, keys)
INPUT(2, values)
INPUT(3, mask)
OUTPUT(4, attended)

FUNCTION Job job_of(int index) {
  Job job;
  job.column = take_digit(index, p.column_tiles) * TILE_COLUMNS;
  job.query = take_digit(index, p.query_tiles) * TILE_QUERIES;
  job.corners = locate(p.batch, index);
  return job;
}

FUNCTION uint place_of(Job job, int slot, MatrixStrides strides, int row, int column) {
  return uint(job.corners.at[slot]) + uint(row) * strides.row + uint(column) * strides.column;
}

// Queries past the last repeat it. Keys and values past the last are zeros, and so are columns.

FUNCTION vec4 query_four(Job job, int query, int column) {
  uint at = place_of(job, kQueriesSlot, p.queries, min(query, p.query_count - 1), column);
  return LOAD_FOUR(queries, p.queries.is_wide, at, p.queries.column, p.depth - column);
}

FUNCTION vec4 key_four(Job job, int key, int column) {
  uint at = place_of(job, kKeysSlot, p.keys, key, column);
  int count = key < p.key_count ? p.depth - column : 0;
  return LOAD_FOUR(keys, p.keys.is_wide, at, p.keys.column, count);
}

FUNCTION vec4 value_four(Job job, int key, int column) {
  uint at = place_of(job, kValuesSlot, p.values, key, column);
  int count = key < p.key_count ? p.width - column : 0;
  return LOAD_FOUR(values, p.values.is_wide, at, p.values.column, count);
}

FUNCTION float mask_at(Job job, int query, int key) {
  if (p.has_mask == 0 || key >= p.key_count) return 0.0f;
  return LOAD(mask, int(place_of(job, kMaskSlot, p.mask, min(query, p.query_count - 1), key)));
}

// A NaN or a positive infinity makes all of a query's probabilities NaN. Only its total is told, so
// that its sums can still become zeros.
FUNCTION float score_of(float product, float added, int key, INOUT(float) total) {
  float score = key < p.key_count ? product * p.scale + added : -infinity();
  bool spoils = is_nan(score) || score == infinity();
  total = spoils ? not_a_number() : total;
  return spoils ? -infinity() : score;
}

// What a query's sums are multiplied by. The total is zero if all its keys are masked.
FUNCTION float share_of(float total) {
  if (!is_nan(total) && total > 0.0f) return 1.0f / total;
  return p.zero_nans != 0 ? 0.0f : not_a_number();
}

FUNCTION void store_at(Job job, int query, int column, vec4 four) {
  if (query >= p.query_count || column >= p.width) return;
  uint at = place_of(job, kAttendedSlot, p.attended, query, column);
  STORE_FOUR(attended, p.attended.is_wide, at, p.attended.column, p.width - column, four)
}
