// A convolution whose result only becomes an output writes it in that order, so that no copy
// follows.
#include <utility>

#include "gpu/operators/kernels.h"
#include "ops/movement/concat.h"
#include "ops/movement/views.h"
#include "ops/products/fused.h"

namespace ferrule::gpu {
namespace {

bool only_becomes_output(const Value* value) {
  constexpr int kMaxSteps = 6;
  for (int step = 0; step < kMaxSteps; ++step) {
    const Node* user = value->only_user();
    if (user == nullptr || (!user->as<ops::Concat>() && !user->as<ops::Reshaping>())) break;
    value = user->outputs[0];
  }
  return value->is_output() && value->uses.empty();
}

/// A kernel that can write in any order, with the row-major one as its choice.
class RowMajor final : public Kernel {
 public:
  explicit RowMajor(KernelPtr kernel)
      : owner_(std::move(kernel)), kernel_(dynamic_cast<const Kernel&>(*owner_)) {}

  std::string_view name() const override { return kernel_.name(); }
  bool has_packed(std::size_t input) const override { return kernel_.has_packed(input); }
  Halves reads_halves(std::size_t input) const override { return kernel_.reads_halves(input); }
  bool writes_halves() const override { return kernel_.writes_halves(); }
  bool can_write(const Strided& view) const override { return kernel_.can_write(view); }
  double flop(const Call& call) const override { return kernel_.flop(call); }
  void encode(const Call& call, Encoder& encoder) const override { kernel_.encode(call, encoder); }

  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override {
    return kernel_.needs_copy(input, view);
  }

 private:
  KernelPtr owner_;
  const Kernel& kernel_;
};

}  // namespace

KernelPtr lower_output_conv(const Node& node, Lowering& lowering) {
  if (!node.as<ops::FusedConv>() || !only_becomes_output(node.outputs[0])) return nullptr;
  KernelPtr kernel = lower_conv(node, lowering);
  return kernel ? std::make_unique<RowMajor>(std::move(kernel)) : nullptr;
}

}  // namespace ferrule::gpu
