#include "cpu/packed_matrix.h"

#include <algorithm>

#include "base/memory.h"
#include "cpu/rows.h"

namespace ferrule::cpu {
namespace {

/// The rounding error of shorts grows as the root of a pass's depth. At this one it is float16's.
constexpr int64_t kMostPassDepth = 1024;

/// No weight is more than so many times its gain, or it would take the digits of its column.
constexpr float kMostOverGain = 32;

/// Zero stays zero.
void invert(float* values, int64_t count) {
  for (float& value : std::span(values, count)) {
    value = value > 0 ? 1 / std::clamp(value, 0x1p-120F, 0x1p120F) : 0;
  }
}

/// Takes the matrix as one of like numbers, times a size for each row and one for each column, and
/// finds those by Sinkhorn's iteration. A row's gain is then its mean magnitude, with the columns'
/// sizes taken out. `rows` and `columns` are scratch memory.
void find_gains(const simd::Routines& simd, const PackedMatrix& floats, int rounds,
                std::span<float> gains, float* rows, float* columns) {
  const Panels& panels = floats.panels;
  const auto weigh_rows = [&](bool takes_maximum) {
    if (!takes_maximum) std::fill_n(rows, floats.depth, 0.0F);
    for (int64_t p = 0; p < panels.count(); ++p) {
      simd.shorts.weigh_rows(floats.depth, panels.padded_width(p), floats.panel(p),
                             columns + panels.begin(p), takes_maximum, rows);
    }
  };
  const int64_t width = panels.padded_columns();
  std::fill_n(columns, width, static_cast<float>(floats.depth) / static_cast<float>(width));
  for (int round = 0; round < rounds; ++round) {
    weigh_rows(false);
    invert(rows, floats.depth);
    for (int64_t p = 0; p < panels.count(); ++p) {
      simd.shorts.weigh_columns(floats.depth, panels.padded_width(p), floats.panel(p), rows,
                                columns + panels.begin(p));
    }
    invert(columns, width);
  }
  weigh_rows(false);
  const float share = kMostOverGain / static_cast<float>(panels.columns());
  for (float& sum : std::span(rows, floats.depth)) sum *= share;
  weigh_rows(true);
  std::ranges::fill(gains, 0.0F);
  for (int64_t first = 0; first < floats.depth; first += std::ssize(gains)) {
    for (int64_t k = 0; k < std::ssize(gains); ++k) {
      gains[k] = std::max(gains[k], std::min(rows[first + k] / kMostOverGain, 0x1p120F));
    }
  }
}

}  // namespace

PackedMatrix PackedMatrix::of(const simd::Routines& simd, Format format, int64_t depth,
                              int64_t columns) {
  PackedMatrix matrix{.panels = {simd, columns, format}, .depth = depth, .format = format};
  if (format == Format::Shorts) {
    matrix.pass_depth = round_up(ceil_divide(depth, ceil_divide(depth, kMostPassDepth)), 32);
    matrix.gain_count = depth;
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
    const Floats fresh(count);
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
    simd.transpose(width, depth, {source.data, source.column_stride}, out);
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

int64_t scratch_to_shorten(const PackedMatrix& shorts) {
  return round_up(shorts.depth, 16) + shorts.panels.padded_columns();
}

void shorten(const simd::Routines& simd, const PackedMatrix& floats, const PackedMatrix& shorts,
             int rounds, float* scratch) {
  const std::span gains(shorts.gains(), shorts.gain_count);
  std::fill_n(gains.data(), round_up(shorts.gain_count, 16), 1.0F);
  if (rounds > 0) {
    find_gains(simd, floats, rounds, gains, scratch, scratch + round_up(shorts.depth, 16));
  }
  std::ranges::copy(gains, scratch);
  if (rounds > 0) invert(scratch, shorts.gain_count);
  for (int64_t panel = 0; panel < shorts.panels.count(); ++panel) {
    const int64_t width = shorts.panels.padded_width(panel);
    simd::Sink out{shorts.panel(panel), width};
    for (int64_t k = 0; k < shorts.depth; k += shorts.pass_depth) {
      const int64_t depth = std::min(shorts.pass_depth, shorts.depth - k);
      simd.shorts.encode_columns(depth, width, {floats.panel(panel) + (k * width), width},
                                 scratch + (k % shorts.gain_count), true, out);
      out = out.from(shorts.words_for(depth));
    }
  }
}

void shorten(const simd::Routines& simd, const PackedMatrix& floats, const PackedMatrix& shorts) {
  constexpr int kRounds = 3;
  shorten(simd, floats, shorts, kRounds, Floats(scratch_to_shorten(shorts)).data());
}

int64_t scratch_to_pack(const PackedMatrix& matrix) {
  return matrix.format == Format::Floats ? 0
                                         : matrix.in_floats().size() + scratch_to_shorten(matrix);
}

void pack_computed(const simd::Routines& simd, simd::Left source, const PackedMatrix& matrix,
                   int rounds, float* scratch) {
  const bool shortens = matrix.format == Format::Shorts;
  const PackedMatrix floats = shortens ? matrix.in_floats().at(scratch) : matrix;
  for (int64_t panel = 0; panel < floats.panels.count(); ++panel) {
    pack_panel(simd, source, floats, panel);
  }
  if (shortens) shorten(simd, floats, matrix, rounds, scratch + floats.size());
}

}  // namespace ferrule::cpu
