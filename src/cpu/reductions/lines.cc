#include "cpu/reductions/lines.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "cpu/rows.h"
#include "cpu/simd/moves.h"

namespace ferrule::cpu {
namespace {

/// A copy of longer columns would not stay in the cache either.
constexpr int64_t kLongestCopy = 8192;

RowWalk walk_over_lines(std::vector<Strided> views, std::size_t axis) {
  constexpr int64_t kLeastBlock = 256;  // Fewer elements do not repay the setting up.
  const int64_t length = views[0].shape[axis];
  for (Strided& view : views) view.shape[axis] = 1;
  return long_rows(views, kLeastBlock / length);
}

}  // namespace

std::size_t join_axes(std::span<Strided> views, const AxisOrder& axes) {
  const AxisOrder order = views[0].order();
  const Shape& shape = views[0].shape;
  std::optional<std::size_t> inner;
  for (std::size_t place = order.size(); place-- > 0;) {
    const std::size_t axis = order[place];
    if (shape[axis] == 1 || std::ranges::count(axes, axis) == 0) continue;
    const auto continues = [&](const Strided& view) {
      return view.strides[axis] == view.strides[*inner] * view.shape[*inner];
    };
    if (!inner || !std::ranges::all_of(views, continues)) {
      inner = axis;
      continue;
    }
    for (Strided& view : views) view.shape[*inner] *= std::exchange(view.shape[axis], 1);
  }
  return std::ranges::max(axes, {}, [&](std::size_t axis) { return shape[axis]; });
}

LineBlocks::LineBlocks(const std::vector<Strided>& views, std::size_t axis, DataType type,
                       Options options)
    : walk_(walk_over_lines(views, axis)),
      type_(type),
      size_(static_cast<int64_t>(element_size(type))),
      length_(views[0].shape[axis]),
      has_output_(views.size() > 1 && views[1].shape[axis] == length_),
      rereads_(options.rereads && length_ <= kLongestCopy) {
  constexpr int64_t kMost = simd::Lines::kMostLines;
  constexpr int64_t kVector = 16;
  constexpr int64_t kLeastColumns = 8;
  constexpr int64_t kTile = 4096;    // Elements that stay in the first cache.
  constexpr int64_t kPiece = 16384;  // Elements that are worth a task.
  for (std::size_t i = 0; i < views.size(); ++i) {
    strides_[i] = length_ == 1 ? 1 : views[i].shape[axis] > 1 ? views[i].strides[axis] : 0;
  }
  const int64_t lines = walk_.length();
  const bool is_short = length_ <= (size_ == 8 ? 12 : 24);
  const bool interleave = std::abs(step(0)) < std::abs(strides_[0]);
  are_columns_ = options.needs_columns || (lines >= kLeastColumns && (is_short || interleave));
  const auto cut = [&](int64_t most) {
    const bool cuts = are_columns_ ? options.cuts_columns : options.cuts_rows;
    return cuts ? ceil_divide(length_, ceil_divide(length_, most)) : length_;
  };
  if (!are_columns_) {
    piece_length_ = cut(kPiece);
    width_ = interleave ? lines : std::clamp<int64_t>(2 * kTile / piece_length_, 1, kMost);
    width_ = std::min(width_, lines);
  } else if (is_direct(0)) {
    width_ = round_up(ceil_divide(lines, ceil_divide(lines, kMost)), kVector);
    piece_length_ = cut(std::max<int64_t>(256, kPiece / width_));
  } else {
    piece_length_ = cut(kTile / 64);
    width_ = round_up(std::min({ceil_divide(kTile, piece_length_), lines, kMost}), kVector);
  }
  across_ = ceil_divide(lines, width_);
  pieces_ = ceil_divide(length_, piece_length_);
}

LineBlocks::Block LineBlocks::operator[](int64_t index) const {
  // In the order of memory.
  const int64_t within = index % (across_ * pieces_);
  const int64_t piece = are_columns_ ? within / across_ : within % pieces_;
  const int64_t line = (are_columns_ ? within % across_ : within / pieces_) * width_;
  const int64_t start = piece * piece_length_;
  Block block{index, piece, std::min(width_, walk_.length() - line),
              std::min(piece_length_, length_ - start),
              row_offsets(walk_, index / (across_ * pieces_))};
  for (std::size_t i = 0; i < block.offsets.size(); ++i)
    block.offsets[i] += (line * step(i)) + (start * strides_[i]);
  return block;
}

simd::Lines LineBlocks::read(const simd::Routines& simd, const Block& block, std::byte* buffer,
                             float* scratch) const {
  const simd::Lines lines = place(0, block, buffer, scratch);
  if (!is_direct(0)) transfer(simd, 0, block, buffer, lines);
  return lines;
}

bool LineBlocks::is_direct(std::size_t view) const {
  return are_columns_ ? step(view) == 1 && !rereads_ : strides_[view] == 1;
}

int64_t LineBlocks::tile_floats(std::size_t view) const {
  if (is_direct(view) || (view == 1 && !has_output_)) return 0;
  return round_up(width_ * piece_length_ * size_, 64) / static_cast<int64_t>(sizeof(float));
}

simd::Lines LineBlocks::place(std::size_t view, const Block& block, std::byte* buffer,
                              float* tile) const {
  simd::Lines lines{type_, block.count, block.length, are_columns_};
  if (is_direct(view)) {
    lines.data = buffer + (block.offsets[view] * size_);
    lines.stride = are_columns_ ? strides_[view] : step(view);
  } else {
    lines.data = reinterpret_cast<std::byte*>(tile);
    lines.stride = are_columns_ ? width_ : piece_length_;
  }
  return lines;
}

void LineBlocks::transfer(const simd::Routines& simd, std::size_t view, const Block& block,
                          std::byte* buffer, const simd::Lines& tile) const {
  // Here a line is a row.
  simd::Block<std::byte> from{buffer + (block.offsets[view] * size_), step(view), strides_[view]};
  simd::Block<std::byte> to{tile.data, tile.stride, 1};
  if (are_columns_) std::swap(to.row_stride, to.column_stride);
  if (view == 1) std::swap(from, to);
  if (to.row_stride == 1 && block.count > 1) {
    simd.moves.copy(size_, block.length, block.count,
                    {from.data, from.column_stride, from.row_stride},
                    {to.data, to.column_stride, 1});
  } else {
    simd.moves.copy(size_, block.count, block.length,
                    {from.data, from.row_stride, from.column_stride}, to);
  }
}

}  // namespace ferrule::cpu
