// Pad, as a copy of the input and then of each margin, in whatever layout the input has.
#include "ops/movement/pad.h"

#include <algorithm>
#include <utility>

#include "cpu/kernels.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

using Mode = ops::Pad::Mode;

Operand with_view(const Operand& operand, Strided view) {
  return {std::move(view), operand.type, operand.buffer};
}

class PadKernel final : public Kernel {
 public:
  PadKernel(const ops::Pad& op, Shape amounts) : op_(op), amounts_(std::move(amounts)) {}

  std::string_view name() const override { return "pad"; }

  std::optional<AxisOrder> needs_copy(std::size_t /*input*/,
                                      const Strided& /*view*/) const override {
    return std::nullopt;
  }

  AxisOrder output_order(InputViews inputs, const Shape& /*output*/) const override {
    return inputs[0]->order();
  }

  bool can_write(const Strided& /*view*/) const override { return true; }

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

  void compute(const Call& call, Stream& stream) const override {
    const Operand& x = call.inputs[0];
    const Operand& out = call.outputs[0];
    Strided done = out;
    for (std::size_t axis = 0; axis < x.rank(); ++axis) {
      const int64_t widest = std::max(amounts_[axis], amounts_[x.rank() + axis]);
      if (x.shape[axis] <= (op_.mode == Mode::Constant ? 0 : widest)) {
        runtime::run_plain(op_, call, stream);
        return;
      }
      done = done.sliced(axis, amounts_[axis], x.shape[axis]);
    }
    copy(stream, x, with_view(out, done));

    float number = call.inputs[2] ? *call.inputs[2].first<float>() : 0;
    const Operand value{{}, DataType::Float32, reinterpret_cast<std::byte*>(&number)};
    for (std::size_t axis = 0; axis < x.rank(); ++axis) {
      const int64_t before = amounts_[axis];
      const int64_t size = x.shape[axis];
      done.offset -= before * out.strides[axis];
      done.shape[axis] = out.shape[axis];
      const Operand part = with_view(out, done);
      fill_margin(stream, part, value, axis, 0, before, before, size);
      fill_margin(stream, part, value, axis, before + size, amounts_[x.rank() + axis], before,
                  size);
    }
  }

  ops::Pad op_;
  Shape amounts_;
};

}  // namespace

KernelPtr lower_pad(const Node& node, const Lowering& /*lowering*/) {
  const auto* op = node.as<ops::Pad>();
  if (op == nullptr || !node.inputs[0]->shape) return nullptr;
  const Value* value = node.inputs[2];
  if (value != nullptr && (!value->shape || product(value->dims()) != 1)) return nullptr;
  const std::vector<const Fact*> inputs(node.inputs.begin(), node.inputs.end());
  const std::optional<Shape> amounts = ops::Pad::amounts(inputs);
  if (!amounts || std::ranges::any_of(*amounts, [](int64_t amount) { return amount < 0; })) {
    return nullptr;
  }
  return std::make_unique<PadKernel>(*op, *amounts);
}

}  // namespace ferrule::cpu
