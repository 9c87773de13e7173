// Pad, as a copy of the input and then of each margin, in whatever layout the input has.
#include "ops/movement/pad.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>

#include "cpu/movement/moving_kernel.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

using Mode = ops::Pad::Mode;

class PadKernel final : public MovingKernel {
 public:
  explicit PadKernel(const ops::Pad& op) : op_(op) {}

  std::string_view name() const override { return "pad"; }

 private:
  /// Fills `count` positions from `start` along an axis whose `size` from `first` on are done.
  void fill_margin(Stream& stream, const Operand& out, const Operand& value, std::size_t axis,
                   int64_t start, int64_t count, int64_t first, int64_t size) const {
    if (count == 0) return;
    const Operand margin = with_view(out, out.sliced(axis, start, count));
    const int64_t edge = start < first ? first : first + size - 1;
    if (op_.mode == Mode::Constant) {
      copy(stream, with_view(value, value.broadcast(margin.shape)), margin);
    } else if (op_.mode == Mode::Edge) {
      copy(stream, with_view(out, out.sliced(axis, edge, 1).broadcast(margin.shape)), margin);
    } else if (op_.mode == Mode::Reflect) {
      copy(stream, with_view(out, out.sliced(axis, (2 * edge) - start, count, -1)), margin);
    } else {
      const int64_t source = start < first ? start + size : start - size;
      copy(stream, with_view(out, out.sliced(axis, source, count)), margin);
    }
  }

  static Shape amounts_of(const Call& call) {
    const Operand& x = call.inputs[0];
    const Fact input{x.type, Dims(x.shape.begin(), x.shape.end())};
    const Fact pads = Fact::of(runtime::to_tensor(call.inputs[1]));
    const Fact axes = call.inputs[3] ? Fact::of(runtime::to_tensor(call.inputs[3])) : Fact();
    const std::array<const Fact*, 4> facts{&input, &pads, nullptr,
                                           call.inputs[3] ? &axes : nullptr};
    return ops::Pad::amounts(facts).value_or(Shape(2 * x.rank()));
  }

  void compute(const Call& call, Stream& stream) const override {
    const Operand& x = call.inputs[0];
    const Operand& out = call.outputs[0];
    const Shape amounts = amounts_of(call);
    Strided kept = x;
    Strided done = out;
    for (std::size_t axis = 0; axis < x.rank(); ++axis) {
      const int64_t before = amounts[axis];
      const int64_t after = amounts[x.rank() + axis];
      const int64_t size =
          x.shape[axis] + std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0);
      if (size <= 0 || (op_.mode != Mode::Constant && size <= std::max(before, after))) {
        runtime::run_plain(op_, call, stream);
        return;
      }
      kept = kept.sliced(axis, std::max<int64_t>(-before, 0), size);
      done = done.sliced(axis, std::max<int64_t>(before, 0), size);
    }
    copy(stream, with_view(x, kept), with_view(out, done));

    std::array<std::byte, 16> zero{};
    const Operand value = call.inputs[2]
                              ? with_view(call.inputs[2], {.offset = call.inputs[2].offset})
                              : Operand{{}, x.type, zero.data()};
    // From the innermost axis outwards, so that the later margins are long runs.
    const AxisOrder order = out.order();
    for (const std::size_t axis : order | std::views::reverse) {
      const int64_t before = std::max<int64_t>(amounts[axis], 0);
      const int64_t size = kept.shape[axis];
      done.offset -= before * out.strides[axis];
      done.shape[axis] = out.shape[axis];
      const Operand part = with_view(out, done);
      fill_margin(stream, part, value, axis, 0, before, before, size);
      fill_margin(stream, part, value, axis, before + size, out.shape[axis] - before - size, before,
                  size);
    }
  }

  ops::Pad op_;
};

}  // namespace

KernelPtr lower_pad(const Node& node, const Lowering& /*lowering*/) {
  const auto* op = node.as<ops::Pad>();
  return op != nullptr ? std::make_unique<PadKernel>(*op) : nullptr;
}

}  // namespace ferrule::cpu
