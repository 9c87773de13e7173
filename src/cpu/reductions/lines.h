#pragma once

#include <array>
#include <numeric>
#include <span>
#include <vector>

#include "base/row_walk.h"
#include "cpu/kernels.h"
#include "cpu/simd/reductions.h"

namespace ferrule::cpu {

inline AxisOrder axes_from(std::size_t first, std::size_t rank) {
  AxisOrder axes(rank - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

/// Joins those of `axes` that lie end to end in all views, and returns the longest that results. An
/// axis that has joined another keeps its place, with size 1.
std::size_t join_axes(std::span<Strided> views, const AxisOrder& axes);

/// Cuts the lines along an axis into blocks for the vector loops, whatever their layout. Long lines
/// become rows. Lines that are short or lie side by side become columns, so that each has a lane.
/// The cuts depend on nothing but the layout, so threads do not change a result.
class LineBlocks {
 public:
  struct Options {
    bool cuts_rows = false;  ///< Whether a long line may be cut into pieces.
    bool cuts_columns = false;
    bool rereads = false;  ///< Columns are then copied, since far rows evict each other.
    bool needs_columns = false;
  };

  /// One piece of `count` neighbouring lines.
  struct Block {
    int64_t index;
    int64_t piece;
    int64_t count;
    int64_t length;
    std::array<int64_t, RowWalk::kMaxOperands> offsets;  ///< Of its start, in each view.
  };

  /// The first view is the input, which has elements of `type`. The second may be an output of that
  /// type. Others only add their offsets to the blocks.
  LineBlocks(const std::vector<Strided>& views, std::size_t axis, DataType type, Options options);

  int64_t count() const { return walk_.rows() * across_ * pieces_; }
  int64_t pieces() const { return pieces_; }
  int64_t most_lines() const { return width_; }
  Block operator[](int64_t index) const;

  /// The distance between a block's lines in a view.
  int64_t step(std::size_t view) const { return walk_.step(view); }

  /// Calls `visit(block, scratch)` on the threads. `work` is that of one element.
  template <class Visit>
  void for_each(Stream& stream, int64_t work, const Visit& visit) const {
    const int64_t elements = walk_.rows() * walk_.length() * length_;
    const int64_t tasks = std::min(count(), stream.tasks_for(elements * work));
    stream.for_each(tasks, tile_floats(0) + tile_floats(1), [&](int64_t task, float* scratch) {
      const Stretch some(count(), tasks, task);
      for (int64_t i = some.begin; i < some.end(); ++i) visit((*this)[i], scratch);
    });
  }

  /// A block of the input: where it lies, or else a copy in `scratch`.
  simd::Lines read(const simd::Routines& simd, const Block& block, std::byte* buffer,
                   float* scratch) const;

  /// Calls `fill(lines)` for a block of the output.
  template <class Fill>
  void write(const simd::Routines& simd, const Block& block, std::byte* buffer, float* scratch,
             const Fill& fill) const {
    const simd::Lines lines = place(1, block, buffer, scratch + tile_floats(0));
    fill(lines);
    if (!is_direct(1)) transfer(simd, 1, block, buffer, lines);
  }

 private:
  bool is_direct(std::size_t view) const;
  int64_t tile_floats(std::size_t view) const;
  simd::Lines place(std::size_t view, const Block& block, std::byte* buffer, float* tile) const;

  /// Copies the input to its tile, or the output from its.
  void transfer(const simd::Routines& simd, std::size_t view, const Block& block, std::byte* buffer,
                const simd::Lines& tile) const;

  RowWalk walk_;  // Over the starts of the lines.
  DataType type_;
  int64_t size_;
  int64_t length_;
  std::array<int64_t, RowWalk::kMaxOperands> strides_{};  // Along a line.
  bool has_output_;
  bool are_columns_;
  bool rereads_;
  int64_t width_;
  int64_t piece_length_;
  int64_t across_;
  int64_t pieces_;
};

/// A kernel that reads its first input as it lies, and writes an output of that shape and order.
class LineKernel : public Kernel {
 public:
  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const final {
    return input == 0 ? std::nullopt : Kernel::needs_copy(input, view);
  }

  AxisOrder output_order(InputViews inputs, const Shape& /*output*/) const final {
    return inputs[0]->order();
  }

  bool can_write(const Strided& /*view*/) const final { return true; }

 protected:
  /// Calls `map(in, out)` for blocks of whole lines of the first input and the output, which lie
  /// at `views`.
  template <class Map>
  static void map_lines(const Call& call, Stream& stream, const std::vector<Strided>& views,
                        std::size_t axis, LineBlocks::Options options, int64_t work,
                        const Map& map) {
    const LineBlocks blocks(views, axis, call.inputs[0].type, options);
    blocks.for_each(stream, work, [&](const LineBlocks::Block& block, float* scratch) {
      const simd::Lines in = blocks.read(stream.simd, block, call.inputs[0].buffer, scratch);
      blocks.write(stream.simd, block, call.outputs[0].buffer, scratch,
                   [&](const simd::Lines& out) { map(in, out); });
    });
  }
};

}  // namespace ferrule::cpu
