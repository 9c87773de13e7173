#include "cpu/products/packed_matrix.h"

#include <algorithm>

#include "base/memory.h"
#include "cpu/rows.h"
#include "cpu/simd/moves.h"

namespace ferrule::cpu {
namespace {

/// The rounding error of shorts grows as the root of a pass's depth. At this one it is float16's.
constexpr int64_t kMostPassDepth = 1024;

}  // namespace

PackedMatrix PackedMatrix::of(const simd::Routines& simd, Format format, int64_t depth,
                              int64_t columns) {
  PackedMatrix matrix{.panels = {simd, columns, format}, .depth = depth, .format = format};
  if (format == Format::Shorts) {
    matrix.pass_depth = round_up(ceil_divide(depth, ceil_divide(depth, kMostPassDepth)), 32);
    matrix.gain_count = depth;
  }
  if (format == Format::Blocks) {
    matrix.depth = round_up(depth, simd::kBlockDepth);
    matrix.pass_depth = simd::kBlockDepth;
  }
  return matrix;
}

Panels::Panels(const simd::Routines& simd, int64_t columns, Format format)
    : lanes_(simd.lanes), columns_(columns) {
  const int64_t vectors = ceil_divide(columns, lanes_);
  // The widest tile that the registers hold needs the fewest loads for its multiplications.
  count_ = std::max<int64_t>(ceil_divide(vectors, simd.scheme(format).panel_vectors), 1);
  vectors_each_ = vectors / count_;
  wider_count_ = vectors % count_;
}

Stretch Panels::covering(int64_t first, int64_t last) const {
  Stretch panels = all();
  while (begin(panels.end() - 1) >= last) --panels.size;
  for (; begin(panels.begin + 1) <= first; ++panels.begin) --panels.size;
  return panels;
}

Floats::Floats(int64_t count)
    : memory_(allocate_returnable(checked_multiply(count, sizeof(float)))) {}

Floats Floats::padded(const float* values, int64_t count, int64_t padded_count) {
  Floats floats(padded_count);
  std::fill_n(floats.data(), padded_count, 0.0F);
  if (values != nullptr) std::copy_n(values, count, floats.data());
  return floats;
}

Floats Floats::shared(runtime::PackedWeights& packed, const Value* constant, std::string form,
                      int64_t count, const std::function<void(float*)>& pack) {
  const auto make = [&] {
    const Floats fresh(packed.memory.take(checked_multiply(count, sizeof(float))));
    pack(fresh.data());
    return fresh.memory_;
  };
  if (constant == nullptr) return Floats(make());
  runtime::PackedStore* const store = packed.store;
  if (store != nullptr) store->count_use(*constant);
  std::shared_ptr<std::byte>& memory =
      packed.forms[runtime::packed_key(constant->data, std::move(form))];
  if (!memory) {
    memory = store != nullptr ? store->next(checked_multiply(count, sizeof(float)), make) : make();
  }
  return Floats(memory);
}

void pack_rows(const simd::Routines& simd, simd::Left source, int64_t depth, int64_t width,
               int64_t padded_width, simd::Sink out) {
  if (source.column_stride == 1) {
    copy_short_rows(depth, width, {source.data, source.row_stride}, out);
  } else if (source.row_stride == 1) {
    for (int64_t c = 0; c < width; ++c) fetch_row(source.data + (c * source.column_stride), depth);
    simd.moves.transpose(width, depth, {source.data, source.column_stride}, out);
  } else {
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t c = 0; c < width; ++c) {
        out[k][c] = source.data[(k * source.row_stride) + (c * source.column_stride)];
      }
    }
  }
  if (width == padded_width) return;
  for (int64_t k = 0; k < depth; ++k) std::fill(out[k] + width, out[k] + padded_width, 0.0F);
}

void pack_panel(const simd::Routines& simd, simd::Left source, const PackedMatrix& matrix,
                int64_t panel) {
  const int64_t padded_width = matrix.panels.padded_width(panel);
  source.data += matrix.panels.begin(panel) * source.column_stride;
  pack_rows(simd, source, matrix.depth, matrix.panels.width(panel), padded_width,
            {matrix.panel(panel), padded_width});
}

}  // namespace ferrule::cpu
