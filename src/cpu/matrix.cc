#include "cpu/matrix.h"

#include <algorithm>
#include <array>

#include "base/memory.h"
#include "cpu/rows.h"

namespace ferrule::cpu {
namespace {

/// The most of the depth to take in one pass, so that a panel and the next fit in the cache. With
/// 16 registers the panels are narrow, and twice as much does.
constexpr int64_t kMostDepth = 512;

/// Fewer rows than this do not repay the reading of a panel.
constexpr int64_t kLeastRows = 2 * kWholeTiles;
constexpr int64_t kMostRows = 11 * kWholeTiles;

/// Multiplications that take as long as loading and storing an element.
constexpr int64_t kProductsPerWork = 12;

/// Takes one row through the first of the panels, several at a time, and returns the others. Each
/// sum has the bits that a tile would give it.
Stretch multiply_one_row(const simd::Routines& simd, simd::Left left, const PackedMatrix& right,
                         Stretch panels, const simd::Finish& finish, simd::Sink out) {
  constexpr int64_t kCount = simd::kPanelsAtOnce;
  while (panels.size >= kCount) {
    const int64_t width = right.panels.padded_width(panels.begin);
    const bool are_alike = right.panels.width(panels.begin + kCount - 1) == width;
    const int64_t column = right.panels.begin(panels.begin);
    const int64_t taken = are_alike ? kCount : 1;
    (are_alike ? simd.multiply_panels
               : simd.multiply)({.rows = 1,
                                 .depth = right.depth,
                                 .columns = width,
                                 .left = left,
                                 .panel = right.panel(panels.begin),
                                 .out = out.from(0, column),
                                 .bias = right.bias != nullptr ? right.bias + column : nullptr,
                                 .finish = finish.from(0, column)});
    panels.begin += taken;
    panels.size -= taken;
  }
  return panels;
}

}  // namespace

Panels::Panels(const simd::Routines& simd, int64_t columns)
    : lanes_(simd.lanes), columns_(columns) {
  const int64_t vectors = ceil_divide(columns, lanes_);
  // The widest tile that the registers hold needs the fewest loads for its multiplications.
  count_ = std::max<int64_t>(ceil_divide(vectors, simd.registers == 32 ? 4 : 3), 1);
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

void multiply(const simd::Routines& simd, int64_t rows, simd::Left left, const PackedMatrix& right,
              Stretch panels, const simd::Finish& finish, simd::Sink out,
              std::span<const simd::Upcoming> upcoming) {
  if (rows == 1) panels = multiply_one_row(simd, left, right, panels, finish, out);
  if (panels.size == 0) return;
  const int64_t passes = ceil_divide(right.depth, kMostDepth * 32 / simd.registers);
  const int64_t pass_depth = round_up(ceil_divide(right.depth, passes), 16);
  const auto part = [&](int64_t panel, int64_t k) {
    return right.panel(panel) + (k * right.panels.padded_width(panel));
  };
  // Each product fetches the panel that comes next, and its share of the upcoming input.
  std::array<simd::Upcoming, 1 + kMaxUpcoming> fetched;
  const std::span<simd::Upcoming> inputs = std::span(fetched).subspan(1, upcoming.size());
  for (std::size_t i = 0; i < upcoming.size(); ++i) {
    inputs[i] = {upcoming[i].data, ceil_divide(upcoming[i].size, passes * panels.size)};
  }
  const bool has_other_panels = passes * right.panels.count() > 1 && upcoming.empty();
  for (int64_t k = 0; k < right.depth; k += pass_depth) {
    const bool is_last_pass = k + pass_depth >= right.depth;
    for (int64_t panel = panels.begin; panel < panels.end(); ++panel) {
      const int64_t column = right.panels.begin(panel);
      // After its last panel, a thread most likely takes the next group.
      const bool turns_back = panel + 1 == panels.end() && !is_last_pass;
      const int64_t next = turns_back ? panels.begin : (panel + 1) % right.panels.count();
      const int64_t next_k = panel + 1 < panels.end() ? k : (turns_back ? k + pass_depth : 0);
      fetched[0] = {part(next, next_k),
                    std::min(pass_depth, right.depth) * right.panels.padded_width(next)};
      simd.multiply(
          {.rows = rows,
           .depth = std::min(pass_depth, right.depth - k),
           .columns = right.panels.width(panel),
           .left = {left.data + (k * left.column_stride), left.row_stride, left.column_stride},
           .panel = part(panel, k),
           .out = out.from(0, column),
           .accumulate = k > 0,
           .bias = right.bias != nullptr ? right.bias + column : nullptr,
           .finish = is_last_pass ? finish.from(0, column) : simd::Finish{},
           .upcoming =
               std::span(fetched).first(1 + inputs.size()).subspan(has_other_panels ? 0 : 1)});
      for (simd::Upcoming& input : inputs) input.data += input.size;
    }
  }
}

Blocking::Blocking(const Stream& stream, int64_t repeats, int64_t rows, int64_t most_rows,
                   const PackedMatrix& right)
    : repeats(repeats),
      rows(rows),
      panels(right.panels.count()),
      blocks(ceil_divide(rows, most_rows)) {
  const int64_t work_per_row = ceil_divide(right.size(), kProductsPerWork);
  const int64_t work = std::min<int64_t>((repeats * rows) + 8, INT32_MAX) *
                       std::min<int64_t>(work_per_row, INT32_MAX);
  const int64_t wanted = ceil_divide(stream.tasks_for(work), repeats);
  if (blocks >= wanted) return;
  if (rows > right.panels.columns() || panels * blocks < stream.threads()) {
    blocks = std::clamp(rows / kLeastRows, blocks, wanted);
    if (blocks >= stream.threads()) {
      blocks = std::min(round_up(blocks, stream.threads()), rows);
      return;
    }
  }
  groups = std::min(panels, ceil_divide(wanted, blocks));
  if (rows == 1)
    groups =
        std::min(groups, round_up(ceil_divide(panels, 4 * simd::kPanelsAtOnce), stream.threads()));
}

int64_t rows_in_cache(int64_t depth) {
  constexpr int64_t kFloats = 100'000;
  return std::clamp(kFloats / std::min(depth, kMostDepth), kLeastRows, kMostRows);
}

int64_t rows_in_stream(int64_t floats_per_row) {
  constexpr int64_t kFloats = 24'000;
  return std::clamp(kFloats / floats_per_row / kWholeTiles * kWholeTiles, kLeastRows, kMostRows);
}

}  // namespace ferrule::cpu
