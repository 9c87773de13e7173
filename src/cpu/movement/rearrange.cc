// Tile, DepthToSpace and SpaceToDepth: each is one copy between views with more axes.
#include "ops/movement/rearrange.h"

#include "cpu/movement/moving_kernel.h"

namespace ferrule::cpu {
namespace {

class TileKernel final : public MovingKernel {
 public:
  std::string_view name() const override { return "tile"; }

 private:
  void compute(const Call& call, Stream& stream) const override {
    const Operand& x = call.inputs[0];
    const Operand& y = call.outputs[0];
    Operand from = with_view(x, {.offset = x.offset});
    Operand to = with_view(y, {.offset = y.offset});
    for (std::size_t axis = 0; axis < x.rank(); ++axis) {
      const int64_t size = x.shape[axis];
      to.shape.insert(to.shape.end(), {y.shape[axis] / size, size});
      to.strides.insert(to.strides.end(), {size * y.strides[axis], y.strides[axis]});
      from.strides.insert(from.strides.end(), {0, x.strides[axis]});
    }
    from.shape = to.shape;
    copy(stream, from, to);
  }
};

class BlocksKernel final : public MovingKernel {
 public:
  explicit BlocksKernel(const ops::Blocks& op) : op_(op) {}

  std::string_view name() const override { return "blocks"; }

 private:
  void compute(const Call& call, Stream& stream) const override {
    Operand deep = op_.to_space ? call.inputs[0] : call.outputs[0];
    Operand wide = op_.to_space ? call.outputs[0] : call.inputs[0];
    const int64_t block = op_.block;
    const int64_t channels = wide.shape[1];
    const Strides d = deep.strides;
    const Strides w = wide.strides;
    const int64_t channel = op_.channel_first ? block * block * d[1] : d[1];
    const int64_t place = op_.channel_first ? d[1] : channels * d[1];
    wide.shape = {deep.shape[0], channels, deep.shape[2], block, deep.shape[3], block};
    deep.shape = wide.shape;
    deep.strides = {d[0], channel, d[2], block * place, d[3], place};
    wide.strides = {w[0], w[1], block * w[2], w[2], block * w[3], w[3]};
    op_.to_space ? copy(stream, deep, wide) : copy(stream, wide, deep);
  }

  ops::Blocks op_;
};

}  // namespace

KernelPtr lower_rearrangement(const Node& node, const Lowering& /*lowering*/) {
  if (const auto* op = node.as<ops::Blocks>()) return std::make_unique<BlocksKernel>(*op);
  return node.op->name() == "Tile" ? std::make_unique<TileKernel>() : nullptr;
}

}  // namespace ferrule::cpu
