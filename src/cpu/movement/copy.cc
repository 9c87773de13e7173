// Copies between layouts: two axes make a block for the vector loops, and the others are walked.
#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#include "base/limits.h"
#include "cpu/kernels.h"
#include "cpu/simd/moves.h"
#include "cpu/simd/prefetch.h"

namespace ferrule::cpu {
namespace {

/// Of two elements or more. A view may have more axes than a tensor, as that of Tile has.
constexpr auto kMostAxes = std::bit_width(static_cast<std::uint64_t>(kMaxElements));

/// An axis of a copy, with its strides on both sides.
struct CopyAxis {
  int64_t size = 1;
  int64_t from = 0;
  int64_t to = 0;
};

/// The destination's innermost first, merged wherever both sides allow it.
std::vector<CopyAxis> merged_axes(const Strided& from, const Strided& to) {
  std::vector<CopyAxis> axes;
  axes.reserve(to.rank());
  for (std::size_t i = 0; i < to.rank(); ++i) {
    if (to.shape[i] > 1) axes.push_back({to.shape[i], from.strides[i], to.strides[i]});
  }
  std::ranges::sort(axes, {}, [](const CopyAxis& axis) { return std::abs(axis.to); });
  for (std::size_t i = axes.size(); i-- > 1;) {
    CopyAxis& inner = axes[i - 1];
    if (axes[i].from != inner.from * inner.size || axes[i].to != inner.to * inner.size) continue;
    inner.size *= axes[i].size;
    axes.erase(axes.begin() + static_cast<std::ptrdiff_t>(i));
  }
  return axes;
}

/// Makes a short run one element, where all strides allow it. Returns how many it now stands for.
int64_t widen_elements(std::vector<CopyAxis>& axes, int64_t element_bytes) {
  constexpr int64_t kWidest = 16;
  if (axes.size() < 3 || axes[0].from != 1 || axes[0].to != 1) return 1;
  const int64_t run = axes[0].size;
  const auto is_whole = [&](const CopyAxis& axis) {
    return axis.from % run == 0 && axis.to % run == 0;
  };
  if (run * element_bytes > kWidest || !std::has_single_bit(static_cast<std::uint64_t>(run)) ||
      !std::all_of(axes.begin() + 1, axes.end(), is_whole)) {
    return 1;
  }
  axes.erase(axes.begin());
  for (CopyAxis& axis : axes) axis = {axis.size, axis.from / run, axis.to / run};
  return run;
}

CopyAxis take_axis(std::vector<CopyAxis>& axes, std::vector<CopyAxis>::iterator which) {
  if (which == axes.end()) return {};
  const CopyAxis axis = *which;
  axes.erase(which);
  return axis;
}

/// The axis that makes the best block with `columns`: the source's innermost if that is another,
/// and else the destination's next. Failing that, one that is long enough to repay a call.
CopyAxis take_rows(std::vector<CopyAxis>& axes, const CopyAxis& columns) {
  constexpr int64_t kSmallBlock = 32;
  if (axes.empty()) return {};
  const auto distance = [](const CopyAxis& axis) {
    return axis.from == 0 ? INT64_MAX : std::abs(axis.from);
  };
  auto rows = std::ranges::min_element(axes, {}, distance);
  if (distance(*rows) >= std::abs(columns.from)) rows = axes.begin();
  if (rows->size * columns.size < kSmallBlock) {
    rows = std::ranges::max_element(axes, {}, &CopyAxis::size);
  }
  return take_axis(axes, rows);
}

class CopyKernel final : public Kernel {
 public:
  std::string_view name() const override { return "copy"; }

 private:
  void compute(const Call& call, Stream& stream) const override {
    copy(stream, call.inputs[0], call.outputs[0]);
  }
};

}  // namespace

void copy(Stream& stream, const Operand& from, const Operand& to) {
  if (std::ranges::find(to.shape, 0) != to.shape.end()) return;
  auto size = static_cast<int64_t>(element_size(from.type));
  const std::byte* const source = from.buffer + (from.offset * size);
  std::byte* const sink = to.buffer + (to.offset * size);
  std::vector<CopyAxis> axes = merged_axes(from, to);
  size *= widen_elements(axes, size);
  const CopyAxis columns = take_axis(axes, axes.begin());
  const CopyAxis rows = take_rows(axes, columns);
  int64_t blocks = 1;
  for (const CopyAxis& axis : axes) blocks *= axis.size;

  // With too few blocks for the threads, each is cut into pieces, and at whole cache lines if it
  // can.
  const bool is_runs = columns.from == 1 && columns.to == 1;
  const int64_t weight = is_runs ? size : std::max<int64_t>(size, 2);
  const int64_t tasks = stream.tasks_for(blocks * rows.size * columns.size * weight / 4);
  const int64_t wanted = ceil_divide(tasks, blocks);
  const bool transposes = rows.from != 0 && std::abs(rows.from) < std::abs(columns.from);
  const bool cuts_rows = transposes ? rows.size >= columns.size : rows.size >= wanted;
  const CopyAxis& cut = cuts_rows ? rows : columns;
  const int64_t grain = cuts_rows && !transposes ? 1 : simd::kLineBytes / size;
  const int64_t piece = round_up(ceil_divide(cut.size, wanted), grain);
  const int64_t pieces = ceil_divide(cut.size, piece);
  axes.insert(axes.begin(), {pieces, piece * cut.from, piece * cut.to});

  const int64_t count = blocks * pieces;
  const int64_t parts = pieces > 1 ? count : std::min(tasks, count);
  stream.for_each(parts, 0, [&](int64_t part, float* /*scratch*/) {
    const Stretch stretch(count, parts, part);
    std::array<int64_t, kMostAxes> index{};
    int64_t from_at = 0;
    int64_t to_at = 0;
    int64_t rest = stretch.begin;
    for (std::size_t i = 0; rest > 0; rest /= axes[i++].size) {
      index[i] = rest % axes[i].size;
      from_at += index[i] * axes[i].from;
      to_at += index[i] * axes[i].to;
    }
    for (int64_t done = 0; done < stretch.size; ++done) {
      const int64_t length = std::min(piece, cut.size - (index[0] * piece));
      stream.simd.moves.copy(size, cuts_rows ? length : rows.size,
                             cuts_rows ? columns.size : length,
                             {source + (from_at * size), rows.from, columns.from},
                             {sink + (to_at * size), rows.to, columns.to});
      for (std::size_t i = 0; i < axes.size(); ++i) {
        const int64_t step = index[i] + 1 < axes[i].size ? 1 : -index[i];
        index[i] += step;
        from_at += step * axes[i].from;
        to_at += step * axes[i].to;
        if (step == 1) break;
      }
    }
  });
}

KernelPtr make_copier() { return std::make_unique<CopyKernel>(); }

}  // namespace ferrule::cpu
