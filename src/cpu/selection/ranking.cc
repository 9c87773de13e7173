// ArgMax, ArgMin, Hardmax and TopK, on keys that are made a block of lanes at a time.
#include "ops/selection/ranking.h"

#include <cstring>
#include <numeric>

#include "cpu/kernels.h"
#include "cpu/rows.h"
#include "cpu/simd/moves.h"
#include "cpu/simd/selection.h"
#include "ops/loops.h"
#include "ops/reductions/softmax.h"
#include "ops/selection/radix_sort.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

using simd::Key;
using simd::kKeySlack;

/// So many keys stay in the first cache.
constexpr int64_t kBlockKeys = 4096;

/// The indices of a longer lane would not fit the vectors.
constexpr int64_t kLongestLane = INT32_MAX - kBlockKeys;

/// Makes keys of a tensor's elements, however they lie.
struct KeyReader {
  /// The strides count elements. `staging` has as much room as `keys`.
  void read(int64_t offset, int64_t rows, int64_t row_stride, int64_t columns,
            int64_t column_stride, Key* keys, Key* staging) const {
    const std::byte* from = x.buffer + (offset * size);
    if (column_stride != 1) {
      auto* const staged = reinterpret_cast<std::byte*>(staging);
      simd.moves.copy(size, rows, columns, {from, row_stride, column_stride}, {staged, columns, 1});
      from = staged;
      row_stride = columns;
    }
    if (row_stride == columns) columns *= std::exchange(rows, 1);
    simd.selection.make_keys(order, rows, columns, {from, row_stride * size}, keys);
  }

  const simd::Routines& simd;
  const Operand& x;
  simd::KeyOrder order;
  int64_t size = static_cast<int64_t>(element_size(x.type));
};

/// Calls `visit(offsets, count, scratch)` for blocks of at most `most` lanes, which start at the
/// positions of a walk.
template <class Visit>
void for_lane_blocks(Stream& stream, const RowWalk& starts, int64_t most, int64_t work_each,
                     int64_t scratch_keys, const Visit& visit) {
  const int64_t lanes = starts.rows() * starts.length();
  const int64_t tasks = std::min(lanes, stream.tasks_for(lanes * work_each));
  stream.for_each(tasks, scratch_keys, [&](int64_t task, float* scratch) {
    const Stretch some(lanes, tasks, task);
    for (int64_t lane = some.begin; lane < some.end();) {
      const int64_t count =
          std::min({most, some.end() - lane, starts.length() - (lane % starts.length())});
      visit(position_offsets(starts, lane), count, reinterpret_cast<Key*>(scratch));
      lane += count;
    }
  });
}

/// Writes the index of the best element of each lane. `indices` has a size of 1 along the axis.
void find_best(Stream& stream, const Operand& x, std::size_t axis, bool largest, bool prefers_last,
               const Operand& indices) {
  const simd::SelectionRoutines& routines = stream.simd.selection;
  const KeyReader reader{stream.simd, x, {x.type, largest, true}};
  const RowWalk starts = long_rows({indices, line_starts(x, axis)});
  const int64_t length = x.shape[axis];
  const int64_t stride = x.strides[axis];
  const int64_t step = starts.step(1);

  // A vector holds one element of several lanes, unless the lanes are long and consecutive, or few.
  constexpr int64_t kShortLane = 32;
  constexpr int64_t kMostLanes = 1024;
  const bool goes_across =
      length < kShortLane || (stride != 1 && starts.length() >= stream.simd.lanes);
  const int64_t most = !goes_across ? std::max<int64_t>(kBlockKeys / length, 1)
                       : step == 1  ? kMostLanes
                                    : kBlockKeys / kShortLane;
  constexpr int64_t kRoom = kBlockKeys + kKeySlack;
  for_lane_blocks(
      stream, starts, most, ceil_divide(length, 2), 4 * kRoom,
      [&](RowWalk::Offsets at, int64_t lanes, Key* keys) {
        Key* const staging = keys + kRoom;
        const simd::Search search{prefers_last, staging + kRoom, staging + (2 * kRoom)};
        std::fill_n(search.best, lanes, INT32_MIN);
        std::fill_n(search.index, lanes, 0);
        const int64_t piece = kBlockKeys / lanes;
        for (int64_t first = 0; first < length; first += piece) {
          const int64_t count = std::min(piece, length - first);
          if (goes_across) {
            reader.read(at[1] + (first * stride), count, stride, lanes, step, keys, staging);
            routines.search_columns(count, lanes, keys, first, search);
          } else {
            reader.read(at[1] + (first * stride), lanes, step, count, stride, keys, staging);
            routines.search_rows(lanes, count, keys, first, search);
          }
        }
        int64_t* const out = indices.elements<int64_t>() + at[0];
        for (int64_t i = 0, out_step = starts.step(0); i < lanes; ++i)
          out[i * out_step] = search.index[i];
      });
}

class ArgExtremeKernel final : public Kernel {
 public:
  explicit ArgExtremeKernel(const ops::ArgExtreme& op) : op_(op) {}

  std::string_view name() const override { return "arg extreme"; }

  std::optional<AxisOrder> needs_copy(std::size_t /*input*/,
                                      const Strided& /*view*/) const override {
    return std::nullopt;
  }

 private:
  void compute(const Call& call, Stream& stream) const override {
    const Operand& x = call.inputs[0];
    const std::size_t axis = resolve_axis(op_.axis, x.rank());
    if (x.shape[axis] > kLongestLane) return runtime::run_plain(op_, call, stream);
    Operand indices = call.outputs[0];
    indices.shape = line_starts(x, axis).shape;
    indices.strides = Strided::dense(indices.shape).strides;
    find_best(stream, x, axis, op_.largest, op_.select_last, indices);
  }

  ops::ArgExtreme op_;
};

/// For float32.
class HardmaxKernel final : public Kernel {
 public:
  explicit HardmaxKernel(OpPtr op) : op_(std::move(op)) {}

  std::string_view name() const override { return "hardmax"; }

 private:
  void compute(const Call& call, Stream& stream) const override {
    const auto& op = static_cast<const ops::LaneOp&>(*op_);
    Operand x = call.inputs[0];
    const Operand& y = call.outputs[0];
    const std::size_t axis = resolve_axis(op.axis, x.rank());
    const ops::Lanes lanes(x.shape, axis, op.flatten ? x.rank() : axis + 1);
    if (lanes.length > kLongestLane) return runtime::run_plain(op, call, stream);
    x.shape = {lanes.outer, lanes.length, lanes.inner};
    x.strides = Strided::dense(x.shape).strides;
    const Operand best{
        Strided::dense({lanes.outer, 1, lanes.inner}), DataType::Int64,
        reinterpret_cast<std::byte*>(stream.shared_scratch(2 * lanes.outer * lanes.inner))};
    find_best(stream, x, 1, true, false, best);
    float zero = 0;
    copy(stream, {Strided().broadcast(y.shape), y.type, reinterpret_cast<std::byte*>(&zero)}, y);
    lanes.for_each(1, [&](int64_t start, int64_t lane) {
      y.first<float>()[start + (best.first<int64_t>()[lane] * lanes.inner)] = 1;
    });
  }

  OpPtr op_;
};

/// Finds the k largest keys of lanes of one length.
///
/// It deals a lane's keys into about 2k groups. The kth largest of the groups' maxima is a bar that
/// at least k keys reach, and seldom many more. Only those are sorted.
class TopKeys {
 public:
  TopKeys(const simd::Routines& simd, int64_t length, int64_t k, Key* scratch)
      : simd_(simd),
        length_(length),
        k_(k),
        list_(scratch),
        keys_(list_ + length + kKeySlack),
        order_(keys_ + length + kKeySlack),
        spare_(order_ + length + kKeySlack) {}

  static int64_t scratch_size(int64_t length) { return 4 * (length + kKeySlack); }

  /// Their indices, from the largest key down.
  const std::int32_t* find(const Key* keys) const {
    const int64_t groups = round_up(2 * k_, kKeySlack);
    const int64_t rounds = length_ / groups;
    if (rounds < 2) {
      sort(length_, keys);
      return order_;
    }
    std::fill_n(keys_, groups, INT32_MIN);
    const int64_t piece = ceil_divide(kBlockKeys, groups);
    for (int64_t first = 0; first < rounds; first += piece) {
      simd_.selection.search_columns(std::min(piece, rounds - first), groups,
                                     keys + (first * groups), first, {false, keys_, spare_});
    }
    sort(groups, keys_);
    const int64_t count =
        simd_.selection.list_keys(length_, keys, keys_[order_[k_ - 1]], k_, list_);
    for (int64_t i = 0; i < count; ++i) keys_[i] = keys[list_[i]];
    sort(count, keys_);
    for (int64_t i = 0; i < k_; ++i) order_[i] = list_[order_[i]];
    return order_;
  }

 private:
  void sort(int64_t count, const Key* keys) const {
    constexpr int64_t kMostComparisons = 2000;  // Of vectors.
    if (count * count <= kMostComparisons * simd_.lanes) {
      return simd_.selection.order_keys(count, keys, order_);
    }
    std::iota(order_, order_ + count, 0);
    ops::radix_sort(std::span(order_, count), spare_, [keys](std::int32_t i) {
      return static_cast<std::uint32_t>(keys[i] ^ INT32_MAX);
    });
  }

  const simd::Routines& simd_;
  int64_t length_;
  int64_t k_;
  std::int32_t* list_;
  Key* keys_;
  std::int32_t* order_;
  std::int32_t* spare_;
};

class TopKKernel final : public Kernel {
 public:
  explicit TopKKernel(const ops::TopK& op) : op_(op) {}

  std::string_view name() const override { return "top k"; }

  std::optional<AxisOrder> needs_copy(std::size_t /*input*/,
                                      const Strided& /*view*/) const override {
    return std::nullopt;
  }

 private:
  void compute(const Call& call, Stream& stream) const override {
    const Operand& x = call.inputs[0];
    const Operand& values = call.outputs[0];
    const std::size_t axis = resolve_axis(op_.axis, x.rank());
    const int64_t length = x.shape[axis];
    if (length > kLongestLane) return runtime::run_plain(op_, call, stream);
    const int64_t stride = x.strides[axis];
    const int64_t k = values.shape[axis];
    // Both outputs are dense, so they differ only in where they start.
    const Strided dense = Strided::dense(values.shape);
    const int64_t out_stride = dense.strides[axis];
    int64_t* const indices = call.outputs.size() > 1 ? call.outputs[1].first<int64_t>() : nullptr;

    const KeyReader reader{stream.simd, x, {x.type, op_.largest, op_.largest}};
    const RowWalk starts = long_rows({line_starts(dense, axis), line_starts(x, axis)});
    // Neighbouring lanes that share their cache lines are read together.
    constexpr int64_t kMostKeys = 1 << 18;
    const int64_t together =
        stride == 1 ? 1 : std::clamp<int64_t>(kMostKeys / length, 1, kKeySlack);
    const int64_t most = std::min(starts.length(), std::max(kBlockKeys / length, together));
    const int64_t room = (most * length) + kKeySlack;
    const int64_t read_room = stride == 1 ? room : 2 * room;
    for_lane_blocks(
        stream, starts, most, length + (32 * k), read_room + TopKeys::scratch_size(length),
        [&](RowWalk::Offsets at, int64_t lanes, Key* keys) {
          reader.read(at[1], lanes, starts.step(1), length, stride, keys, keys + room);
          const TopKeys top(stream.simd, length, k, keys + read_room);
          ops::with_element_size(x.type, [&](auto size) {
            for (int64_t lane = 0; lane < lanes; ++lane) {
              const std::int32_t* const best = top.find(keys + (lane * length));
              const std::byte* const from = x.buffer + ((at[1] + (lane * starts.step(1))) * size);
              for (int64_t i = 0, to = at[0] + (lane * starts.step(0)); i < k;
                   ++i, to += out_stride) {
                std::memcpy(values.buffer + ((values.offset + to) * size),
                            from + (best[i] * stride * size), size);
                if (indices != nullptr) indices[to] = best[i];
              }
            }
          });
        });
  }

  ops::TopK op_;
};

}  // namespace

KernelPtr lower_ranking(const Node& node, const Lowering& /*lowering*/) {
  const DataType type = node.inputs[0]->type;
  if (!simd::has_keys(type)) return nullptr;
  if (const auto* op = node.as<ops::ArgExtreme>()) return std::make_unique<ArgExtremeKernel>(*op);
  if (const auto* op = node.as<ops::TopK>()) return std::make_unique<TopKKernel>(*op);
  const bool is_hardmax = node.op->name() == "Hardmax" && type == DataType::Float32;
  return is_hardmax ? std::make_unique<HardmaxKernel>(node.op) : nullptr;
}

}  // namespace ferrule::cpu
