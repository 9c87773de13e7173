#include "cpu/kernels.h"

#include <array>

namespace ferrule::cpu {
namespace {

/// Each gives a kernel for the nodes that it knows, and null for the others.
constexpr auto kLowerings = std::to_array({
    lower_attention,
    lower_conv,
    lower_conv_block,
    lower_elementwise,
    lower_normalization,
    lower_pad,
    lower_pool,
    lower_product,
    lower_recurrent,
    lower_reduce,
    lower_sampling,
    lower_transposed_conv,
});

}  // namespace

KernelPtr lower_floats(const Node& node, const Lowering& lowering) {
  if (node.inputs.empty() || node.inputs[0] == nullptr) return nullptr;
  if (KernelPtr kernel = lower_masks(node)) return kernel;
  if (node.inputs[0]->type != DataType::Float32) return nullptr;
  for (const auto lower : kLowerings) {
    if (KernelPtr kernel = lower(node, lowering)) return kernel;
  }
  return nullptr;
}

}  // namespace ferrule::cpu
