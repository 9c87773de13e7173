// The output is cut into tiles, each of which goes through all the passes while it is in the cache.
// The outermost axis comes first: its pass works on the longest rows, and reads the input in place.
#include "cpu/windows/separable.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "base/limits.h"
#include "cpu/quantized/quantized.h"
#include "cpu/simd/windows.h"
#include "cpu/windows/lane_table.h"

namespace ferrule::cpu {
namespace {

/// Something for each axis. A caller may add one to a tensor's, and so may the Resampler.
using PerAxis = std::array<int64_t, kMaxRank + 2>;

/// Some positions along an axis.
struct Interval {
  int64_t first;
  int64_t count;
};

Interval inputs_of(std::span<const simd::SampleTap> taps) {
  if (taps.empty()) return {0, 1};
  int64_t low = taps[0].index;
  int64_t high = low;
  for (const simd::SampleTap& tap : taps) {
    low = std::min(low, tap.index);
    high = std::max(high, tap.index);
  }
  return {low, high - low + 1};
}

/// The loops of a pass over the axes that it leaves alone, merged where the strides allow it. The
/// first is along consecutive elements, and a vector routine also takes the second.
class PassLoops {
 public:
  struct Loop {
    int64_t count;
    int64_t from_stride;
    int64_t to_stride;
  };

  /// Without `has_run`, the first loop stays at one element.
  explicit PassLoops(bool has_run) {
    loops_[0] = {1, 1, has_run ? 1 : 0};
    loops_[1] = {1, 0, 0};
  }

  /// From the innermost on.
  void add(const Loop& loop) {
    if (loop.count == 1) return;
    Loop& inner = loops_[size_ - 1];
    if (loop.from_stride == inner.count * inner.from_stride &&
        loop.to_stride == inner.count * inner.to_stride) {
      inner.count *= loop.count;
    } else {
      loops_[size_++] = loop;
    }
  }

  int64_t run() const { return loops_[0].count; }
  const Loop& blocks() const { return loops_[1]; }

  /// Calls `visit(from_offset, to_offset)` for each step of the other loops.
  template <class Visit>
  void for_each(const Visit& visit) const {
    int64_t steps = 1;
    for (std::size_t i = 2; i < size_; ++i) steps *= loops_[i].count;
    for (int64_t step = 0; step < steps; ++step) {
      int64_t from = 0;
      int64_t to = 0;
      int64_t rest = step;
      for (std::size_t i = 2; i < size_; rest /= loops_[i++].count) {
        from += rest % loops_[i].count * loops_[i].from_stride;
        to += rest % loops_[i].count * loops_[i].to_stride;
      }
      visit(from, to);
    }
  }

 private:
  std::array<Loop, PerAxis().size() + 1> loops_;
  std::size_t size_ = 1;
};

class Resampler {
 public:
  Resampler(const simd::Routines& simd, DataType type, std::span<const SampledAxis> axes)
      : simd_(simd), has_bytes_(type != DataType::Float32), encoding_(encoding_of(type, {}, {})) {
    axes_.reserve(axes.size() + 1);
    for (const SampledAxis& axis : axes) add_axis(axis);
    choose_lane_pass();
    if (has_bytes_) widen_first();
    for (std::size_t i = 0; i < axes_.size(); ++i) {
      if (axes_[i].table != nullptr) passes_.push_back(i);
    }
    cut_tiles();
  }

  void run(Stream& stream, const void* from, void* to) const {
    const int64_t half = passes_.size() > 1 || has_bytes_ ? round_up(tile_floats_, 32) : 0;
    const int64_t tasks = std::min(tiles_, stream.tasks_for(tiles_ * tile_floats_));
    stream.for_each(tasks, 2 * half, [&](int64_t task, float* scratch) {
      const Stretch stretch(tiles_, tasks, task);
      for (int64_t tile = stretch.begin; tile < stretch.end(); ++tile) {
        run_tile(tile, static_cast<const std::byte*>(from), static_cast<std::byte*>(to), scratch,
                 scratch + half);
      }
    });
  }

 private:
  struct Axis : SampledAxis {
    int64_t inputs = 1;  ///< Up to the last that is read.
    int64_t extent = 1;  ///< The outputs in a tile.
    int64_t pieces = 1;
    std::vector<Interval> reads = {};  ///< For each piece, if there is a table.
  };

  /// A tile between two passes.
  struct Stage {
    const std::byte* data;
    bool has_bytes;
    PerAxis strides;
  };

  bool is_lane_axis(std::size_t i) const { return lanes_ && i + 1 == axes_.size(); }

  void add_axis(const SampledAxis& axis) {
    if (axis.table != nullptr) {
      const Interval all = inputs_of(axis.table->taps);
      axes_.push_back({axis, all.first + all.count});
      return;
    }
    if (axis.outputs == 1) return;
    Axis merged{axis, axis.outputs};
    if (!axes_.empty() && axes_.back().table == nullptr &&
        axes_.back().from_stride == axis.outputs * axis.from_stride &&
        axes_.back().to_stride == axis.outputs * axis.to_stride) {
      merged.inputs = merged.outputs *= axes_.back().outputs;
      axes_.pop_back();
    }
    axes_.push_back(std::move(merged));
  }

  /// The innermost table takes in the few channels that may follow it, if its rows have no gaps.
  void choose_lane_pass() {
    const bool has_channels = axes_.back().table == nullptr;
    if (has_channels && (axes_.back().from_stride != 1 || axes_.back().to_stride != 1)) return;
    const int64_t channels = has_channels ? axes_.back().outputs : 1;
    Axis& axis = axes_[axes_.size() - (has_channels ? 2 : 1)];
    if (axis.table == nullptr || (axis.inputs > 1 && axis.from_stride != channels) ||
        (axis.outputs > 1 && axis.to_stride != channels) ||
        !LaneTable::suits(*axis.table, axis.inputs, channels, simd_.lanes)) {
      return;
    }
    lanes_.emplace(*axis.table, axis.inputs, channels, simd_.lanes);
    axis = {{axis.outputs * channels, 1, 1, axis.table}, axis.inputs * channels};
    if (has_channels) axes_.pop_back();
  }

  /// Only a sum of rows can read bytes. If the first pass is none, one is added that just widens.
  void widen_first() {
    const auto first =
        std::ranges::find_if(axes_, [](const Axis& axis) { return axis.table != nullptr; });
    if (first->table->combiner != simd::Combiner::Max && !is_lane_axis(first - axes_.begin()))
      return;
    widening_.emplace(simd::Combiner::Sum);
    widening_->add(0, 1);
    widening_->end_output();
    axes_.insert(first, {{1, 0, 0, &*widening_}});
  }

  void cut_tiles() {
    // In floats. Past the first pass's axis, neighbouring tiles repeat some of each other's work.
    constexpr int64_t kTile = 4096;
    constexpr int64_t kOverlappingTile = 32'768;
    constexpr int64_t kLanePassRows = 4;
    for (std::size_t i = axes_.size(); i-- > 0;) {
      Axis& axis = axes_[i];
      const bool is_buffered = i > passes_.front();
      const int64_t each =
          tile_floats_ * (is_buffered ? ceil_divide(axis.inputs, axis.outputs) : 1);
      int64_t fit = (is_buffered ? kOverlappingTile : kTile) / each;
      if (is_lane_axis(i + 1)) fit = round_up(std::max<int64_t>(fit, 1), kLanePassRows);
      if (is_lane_axis(i)) fit = axis.outputs;
      axis.extent = tiles_ > 1 ? 1 : std::clamp<int64_t>(fit, 1, axis.outputs);
      axis.pieces = ceil_divide(axis.outputs, axis.extent);
      tiles_ *= axis.pieces;

      int64_t widest = axis.extent;
      if (axis.table != nullptr) axis.reads.reserve(axis.pieces);
      for (int64_t first = 0; axis.table != nullptr && first < axis.outputs; first += axis.extent) {
        const int64_t count = std::min(axis.extent, axis.outputs - first);
        axis.reads.push_back(is_lane_axis(i) ? Interval{0, axis.inputs}
                                             : inputs_of(axis.table->taps_of(first, count)));
        if (is_buffered) widest = std::max(widest, axis.reads.back().count);
      }
      tile_floats_ = checked_multiply(tile_floats_, widest);
    }
  }

  PassLoops loops(const PerAxis& sizes, const PerAxis& from, const PerAxis& to,
                  std::size_t skipped) const {
    PassLoops result(!is_lane_axis(skipped));
    for (std::size_t i = axes_.size(); i-- > 0;) {
      if (i != skipped) result.add({sizes[i], from[i], to[i]});
    }
    return result;
  }

  void run_lane_pass(const PassLoops& loops, const Stage& in, float* out) const {
    simd::LanePass pass = lanes_->pass();
    pass.rows = loops.blocks().count;
    loops.for_each([&](int64_t from, int64_t to) {
      pass.in = {reinterpret_cast<const float*>(in.data) + from, loops.blocks().from_stride};
      pass.out = {out + to, loops.blocks().to_stride};
      simd_.windows.sampling.combine_lanes(pass);
    });
  }

  /// Makes `outputs` along `axis`. There `in` starts at position `first_index`.
  void run_row_pass(const PassLoops& loops, std::size_t axis, Interval outputs, const Stage& in,
                    int64_t first_index, simd::Sink out) const {
    const SampleTable& table = *axes_[axis].table;
    loops.for_each([&](int64_t from, int64_t to) {
      simd_.windows.sampling.combine_rows(
          {.combiner = table.combiner,
           .outputs = outputs.count,
           .bounds = &table.bounds[outputs.first],
           .taps = table.taps.data(),
           .divisors = table.divisors.empty() ? nullptr : &table.divisors[outputs.first],
           .length = loops.run(),
           .out = out.from(0, to),
           .in = in.data + (from * (in.has_bytes ? 1 : 4)),
           .in_stride = in.strides[axis],
           .first_index = first_index,
           .blocks = loops.blocks().count,
           .in_block_stride = loops.blocks().from_stride,
           .out_block_stride = loops.blocks().to_stride,
           .reads_bytes = in.has_bytes,
           .flip = encoding_.flip});
    });
  }

  void run_tile(int64_t tile, const std::byte* from, std::byte* to, float* scratch,
                float* spare) const {
    const int64_t element = has_bytes_ ? 1 : 4;
    std::array<Interval, PerAxis().size()> outputs;
    PerAxis first_inputs;
    PerAxis sizes;
    PerAxis to_strides;
    Stage stage;
    stage.data = from;
    stage.has_bytes = has_bytes_;
    for (std::size_t i = axes_.size(); i-- > 0;) {
      const Axis& axis = axes_[i];
      const int64_t piece = tile % axis.pieces;
      tile /= axis.pieces;
      outputs[i] = {piece * axis.extent,
                    std::min(axis.extent, axis.outputs - (piece * axis.extent))};
      const Interval inputs = axis.table != nullptr ? axis.reads[piece] : outputs[i];
      first_inputs[i] = inputs.first;
      sizes[i] = inputs.count;
      stage.strides[i] = axis.from_stride;
      to_strides[i] = axis.to_stride;
      stage.data += inputs.first * axis.from_stride * element;
      to += outputs[i].first * axis.to_stride * element;
    }

    for (const std::size_t axis : passes_) {
      sizes[axis] = outputs[axis].count;
      const bool is_last = axis == passes_.back();
      // One picked row is the very one that the stage starts at.
      if (axes_[axis].table->combiner == simd::Combiner::Pick && sizes[axis] == 1 && !is_last &&
          !stage.has_bytes) {
        continue;
      }
      const bool is_final = is_last && !has_bytes_;
      float* const out = is_final ? reinterpret_cast<float*>(to) : scratch;
      PerAxis strides{};
      int64_t dense = 1;
      for (std::size_t i = axes_.size(); i-- > 0; dense *= sizes[i])
        strides[i] = is_final ? to_strides[i] : dense;
      const PassLoops others = loops(sizes, stage.strides, strides, axis);
      is_lane_axis(axis) ? run_lane_pass(others, stage, out)
                         : run_row_pass(others, axis, outputs[axis], stage, first_inputs[axis],
                                        {out, strides[axis]});
      stage.data = reinterpret_cast<const std::byte*>(out);
      stage.has_bytes = false;
      std::copy_n(strides.begin(), axes_.size(), stage.strides.begin());
      std::swap(scratch, spare);
    }

    if (!has_bytes_) return;
    const PassLoops all = loops(sizes, stage.strides, to_strides, axes_.size());
    all.for_each([&](int64_t from_offset, int64_t to_offset) {
      simd_.quantize(
          all.blocks().count, all.run(),
          {reinterpret_cast<const float*>(stage.data) + from_offset, all.blocks().from_stride},
          encoding_, {reinterpret_cast<std::uint8_t*>(to) + to_offset, all.blocks().to_stride});
    });
  }

  const simd::Routines& simd_;
  bool has_bytes_;
  simd::Encoding encoding_;
  std::vector<Axis> axes_;
  std::vector<std::size_t> passes_;  // The axes that have a table.
  std::optional<LaneTable> lanes_;   // For the last axis.
  std::optional<SampleTable> widening_;
  int64_t tiles_ = 1;
  int64_t tile_floats_ = 1;  // The most that any stage holds.
};

}  // namespace

void resample(Stream& stream, DataType type, const void* from, void* to,
              std::span<const SampledAxis> axes) {
  Resampler(stream.simd, type, axes).run(stream, from, to);
}

AxisOrder SeparableKernel::order_of(const Strided& view) {
  const bool has_channels_last = view.rank() > 2 && view.shape[1] > 1 && view.strides[1] == 1;
  return has_channels_last ? channels_last(view.rank()) : view.order();
}

bool SeparableKernel::has_rows(const Strided& view) {
  const AxisOrder order = order_of(view);
  for (const std::size_t axis : order | std::views::reverse) {
    if (view.shape[axis] > 1) return view.strides[axis] == 1;
  }
  return true;
}

}  // namespace ferrule::cpu
