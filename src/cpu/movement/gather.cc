// GatherElements and ScatterElements on indices as they lie. Those are often a small tensor that is
// expanded over a batch, or over whole slices.
#include "ops/movement/gather.h"

#include <atomic>
#include <cstring>
#include <utility>

#include "cpu/kernels.h"
#include "cpu/rows.h"
#include "ops/elements.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

/// Consecutive elements of the output. The strides count elements.
struct GatherRun {
  int64_t count;
  std::byte* out;
  int64_t index_step;
  const std::byte* lane;  ///< Where the first element's lane starts.
  int64_t lane_step;
  int64_t length;  ///< Of each lane.
  int64_t stride;
};

/// False if an index is out of range.
template <int64_t kSize, class Index>
bool gather_run(const GatherRun run, const Index* indices) {
  const auto is_inside = [&](int64_t index) {
    return static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(run.length);
  };
  int64_t i = 0;
  if (run.stride == 1 && run.lane_step == 0 && run.index_step == 1) {
    // The usual case: all come from one row. The next row is read in no order that can be foreseen.
    const int64_t bytes = run.length * kSize;
    for (int64_t at = 0; run.length <= 4 * run.count && at < bytes; at += simd::kLineBytes) {
      simd::prefetch(run.lane + bytes + at);
    }
    for (; i + 4 <= run.count; i += 4) {
      const int64_t a = indices[i];
      const int64_t b = indices[i + 1];
      const int64_t c = indices[i + 2];
      const int64_t d = indices[i + 3];
      if (!is_inside(a) || !is_inside(b) || !is_inside(c) || !is_inside(d)) break;
      std::byte* const out = run.out + (i * kSize);
      std::memcpy(out, run.lane + (a * kSize), kSize);
      std::memcpy(out + kSize, run.lane + (b * kSize), kSize);
      std::memcpy(out + (2 * kSize), run.lane + (c * kSize), kSize);
      std::memcpy(out + (3 * kSize), run.lane + (d * kSize), kSize);
    }
  }
  for (; i < run.count; ++i) {
    int64_t index = indices[i * run.index_step];
    index += index < 0 ? run.length : 0;
    if (!is_inside(index)) return false;
    std::memcpy(run.out + (i * kSize),
                run.lane + (((i * run.lane_step) + (index * run.stride)) * kSize), kSize);
  }
  return true;
}

/// The call, without the last axes of its indices along which they repeat over all of the data.
Call by_slices(Call call, int64_t axis) {
  const Operand& x = call.inputs[0];
  Operand& indices = call.inputs[1];
  for (std::size_t last = x.rank() - 1; last > resolve_axis(axis, x.rank()); --last) {
    if (indices.shape[last] != x.shape[last] || (x.shape[last] > 1 && indices.strides[last] != 0))
      break;
    indices.shape.pop_back();
    indices.strides.pop_back();
  }
  return call;
}

class ScatterElementsKernel final : public Kernel {
 public:
  explicit ScatterElementsKernel(const ops::ScatterElements& op) : op_(op) {}

  std::string_view name() const override { return "scatter elements"; }

  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override {
    return input == 1 ? std::nullopt : Kernel::needs_copy(input, view);
  }

 private:
  void compute(const Call& call, Stream& stream) const override {
    runtime::run_plain(op_, by_slices(call, op_.axis), stream);
  }

  ops::ScatterElements op_;
};

class GatherElementsKernel final : public Kernel {
 public:
  explicit GatherElementsKernel(const ops::GatherElements& op) : op_(op) {}

  std::string_view name() const override { return "gather elements"; }

  std::optional<AxisOrder> needs_copy(std::size_t /*input*/,
                                      const Strided& /*view*/) const override {
    return std::nullopt;
  }

 private:
  void compute(const Call& call, Stream& stream) const override {
    const Operand& x = call.inputs[0];
    const Operand& indices = call.inputs[1];
    const Operand& y = call.outputs[0];
    const std::size_t axis = resolve_axis(op_.axis, x.rank());
    if (x.is_dense() && indices.strides.back() == 0) {
      const Call sliced = by_slices(call, op_.axis);
      if (sliced.inputs[1].rank() < x.rank()) return runtime::run_plain(op_, sliced, stream);
    }
    Strided lanes{y.shape, x.strides, x.offset};
    const int64_t stride = std::exchange(lanes.strides[axis], 0);
    const RowWalk walk({y, indices, lanes});
    std::atomic<bool> is_sound = true;
    ops::with_element_size(x.type, [&](auto size) {
      for_each_run(stream, walk, 4, [&](RowWalk::Offsets at, int64_t count) {
        const GatherRun run{count,        y.buffer + (at[0] * size),
                            walk.step(1), x.buffer + (at[2] * size),
                            walk.step(2), x.shape[axis],
                            stride};
        constexpr int64_t kSize = decltype(size)::value;
        const bool fits = indices.type == DataType::Int64
                              ? gather_run<kSize>(run, indices.elements<int64_t>() + at[1])
                              : gather_run<kSize>(run, indices.elements<std::int32_t>() + at[1]);
        if (!fits) is_sound = false;
      });
    });
    if (!is_sound) runtime::run_plain(op_, call, stream);  // It names the first bad index.
  }

  ops::GatherElements op_;
};

}  // namespace

KernelPtr lower_indexing(const Node& node, const Lowering& /*lowering*/) {
  if (const auto* op = node.as<ops::ScatterElements>())
    return std::make_unique<ScatterElementsKernel>(*op);
  const auto* op = node.as<ops::GatherElements>();
  return op != nullptr ? std::make_unique<GatherElementsKernel>(*op) : nullptr;
}

}  // namespace ferrule::cpu
