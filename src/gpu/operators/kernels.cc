#include "gpu/operators/kernels.h"

#include <array>

#include "ops/guards.h"
#include "runtime/plain.h"

namespace ferrule::gpu {
namespace {

constexpr auto kLowerings = std::to_array({
    lower_attention,
    lower_banded,  // It takes what the one before leaves.
    lower_boxes,
    lower_output_conv,  // Ahead of the other convolutions.
    lower_conv,
    lower_deformable_attention,
    lower_elementwise,
    lower_gather_blocks,
    lower_lanes,
    lower_max_pool_series,
    lower_move,
    lower_packed,
    lower_product,
    lower_quantize,
    lower_sampling,
    lower_scan,
    lower_softmax_average,
    lower_top_k,
});

}  // namespace

KernelPtr lower_node(const Node& node, Lowering& lowering) {
  if (KernelPtr kernel = lower_cache(node, lowering)) return kernel;  // Its past may be omitted.
  if (node.inputs.empty() || node.inputs[0] == nullptr) return nullptr;
  if (!lowering.driver().limits().keeps_denormals && ops::needs_denormals(node)) return nullptr;
  for (const auto lower : kLowerings) {
    if (KernelPtr kernel = lower(node, lowering)) return kernel;
  }
  return nullptr;
}

CallFacts::CallFacts(const Call& call) {
  facts_.reserve(call.inputs.size());
  for (const Operand& input : call.inputs) {
    facts_.push_back({input.type, to_dims(input.shape),
                      input.buffer != nullptr ? runtime::to_tensor(input) : Tensor()});
    pointers_.push_back(input ? &facts_.back() : nullptr);
  }
}

}  // namespace ferrule::gpu
