#include "runtime/plain.h"

#include <utility>

namespace ferrule::runtime {
namespace {

Tensor view_of(const Operand& operand) {
  const auto size = static_cast<int64_t>(element_size(operand.type));
  return Tensor::view(operand.type, operand.shape, operand.buffer + (operand.offset * size));
}

class PlainKernel final : public Kernel {
 public:
  explicit PlainKernel(OpPtr op) : op_(std::move(op)) {}

  std::string_view name() const override { return "plain"; }
  void run(const Call& call, Stream& stream) const override { run_plain(*op_, call, stream); }

 private:
  OpPtr op_;
};

class PlainCopy final : public Kernel {
 public:
  std::string_view name() const override { return "copy"; }

  void run(const Call& call, Stream& /*stream*/) const override {
    const Operand& from = call.inputs[0];
    const Operand& to = call.outputs[0];
    copy_strided(element_size(from.type), from.buffer, from, to.buffer, to);
  }
};

class ReferenceDevice final : public Device {
 public:
  std::string name() const override { return "reference"; }
  std::string description() const override { return "reference (plain loops, 1 thread)"; }

  KernelPtr lower(const Node& /*node*/, const DeviceOptions& /*options*/,
                  PackedWeights& /*packed*/) const override {
    return nullptr;
  }

  KernelPtr copier() const override { return std::make_unique<PlainCopy>(); }

  std::unique_ptr<Stream> open_stream(const DeviceOptions& /*options*/,
                                      MemoryBudget& /*budget*/) const override {
    return std::make_unique<Stream>();
  }
};

}  // namespace

Tensor to_tensor(const Operand& operand) {
  if (!operand) return {};
  if (operand.is_dense()) return view_of(operand);
  Tensor copy = Tensor::uninitialized(operand.type, operand.shape);
  copy_strided(element_size(operand.type), operand.buffer, operand, copy.bytes().data(),
               Strided::dense(operand.shape));
  return copy;
}

void run_plain(const Op& op, const Call& call, Stream& stream) {
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  inputs.reserve(call.inputs.size());
  outputs.reserve(call.outputs.size());
  for (const Operand& input : call.inputs) inputs.push_back(to_tensor(input));
  for (const Operand& output : call.outputs) {
    outputs.push_back(output.is_dense() ? view_of(output)
                                        : Tensor::uninitialized(output.type, output.shape));
  }
  op.compute(inputs, outputs, stream.workers());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Operand& output = call.outputs[i];
    if (output.is_dense()) continue;
    copy_strided(element_size(output.type), outputs[i].bytes().data(), Strided::dense(output.shape),
                 output.buffer, output);
  }
}

KernelPtr plain_kernel(OpPtr op) { return std::make_unique<PlainKernel>(std::move(op)); }

std::shared_ptr<const Device> reference_device() { return std::make_shared<ReferenceDevice>(); }

}  // namespace ferrule::runtime
