// Rows of a quantised table, such as a decoder's embeddings.
#include "ops/quantized/gather_blocks.h"

#include <utility>

#include "gpu/operators/axes.h"
#include "gpu/operators/kernels.h"

namespace ferrule::gpu {

#include "gpu/kernels/gather_blocks.params"

namespace {

class GatherBlocksKernel final : public Kernel {
 public:
  explicit GatherBlocksKernel(ops::GatherBlockQuantized op) : op_(std::move(op)) {}

  std::string_view name() const override { return "gather packed"; }

  void encode(const Call& call, Encoder& encoder) const override {
    const Operand& scales = call.inputs[2];
    const Operand& zeros = call.inputs[3];
    const int64_t columns = to_int(call.inputs[0].shape[1] * 8) / op_.bits;
    const auto row_stride = [](const Operand& x) {
      return x && x.shape[0] > 1 ? to_int(x.shape[1]) : 0;
    };
    const GatherBlocksParameters p{.count = to_int(element_count(call.outputs[0].shape)),
                                   .rows = to_int(call.inputs[0].shape[0]),
                                   .columns = to_divisor(columns),
                                   .block = to_divisor(op_.block > 0 ? op_.block : columns),
                                   .bits = to_int(op_.bits),
                                   .index_words = call.inputs[1].type == DataType::Int64 ? 2 : 1,
                                   .scales_stride = row_stride(scales),
                                   .zeros_stride = row_stride(zeros),
                                   .has_zeros = static_cast<bool>(zeros),
                                   .default_zero = to_int(op_.default_zero)};
    encoder.launch("gather_blocks",
                   {encoder.input(0), encoder.input(1), encoder.input(2), encoder.input(3)},
                   {encoder.output(0)}, p, flat_groups(ceil_divide(p.count, kWalkThreads)));
  }

 private:
  ops::GatherBlockQuantized op_;
};

}  // namespace

KernelPtr lower_gather_blocks(const Node& node, Lowering& /*lowering*/) {
  const auto* op = node.as<ops::GatherBlockQuantized>();
  if (op == nullptr) return nullptr;
  const Value& table = *node.inputs[0];
  const DataType type = node.outputs[0]->type;
  const bool suits = table.type == DataType::UInt8 && table.shape && table.rank() == 2 &&
                     (type == DataType::Float32 || type == DataType::Float16) &&
                     resolve_axis(op->gather_axis, 2) == 0 &&
                     resolve_axis(op->quantize_axis, 2) == 1;
  return suits ? std::make_unique<GatherBlocksKernel>(*op) : nullptr;
}

}  // namespace ferrule::gpu
