#pragma once

#include <vector>

#include "gpu/kernel.h"

// The GPU's kernels, a file per family.
namespace ferrule::gpu {

/// The kernel for a node, or null to leave it to the host.
KernelPtr lower_node(const Node& node, Lowering& lowering);

// Each is given a node that has a first input, and returns null if it has no kernel for it.
KernelPtr lower_attention(const Node& node, Lowering& lowering);
KernelPtr lower_banded(const Node& node, Lowering& lowering);
KernelPtr lower_boxes(const Node& node, Lowering& lowering);
KernelPtr lower_cache(const Node& node, Lowering& lowering);
KernelPtr lower_conv(const Node& node, Lowering& lowering);
KernelPtr lower_deformable_attention(const Node& node, Lowering& lowering);
KernelPtr lower_elementwise(const Node& node, Lowering& lowering);
KernelPtr lower_gather_blocks(const Node& node, Lowering& lowering);
KernelPtr lower_lanes(const Node& node, Lowering& lowering);
KernelPtr lower_max_pool_series(const Node& node, Lowering& lowering);
KernelPtr lower_move(const Node& node, Lowering& lowering);
KernelPtr lower_packed(const Node& node, Lowering& lowering);
KernelPtr lower_output_conv(const Node& node, Lowering& lowering);
KernelPtr lower_product(const Node& node, Lowering& lowering);
KernelPtr lower_quantize(const Node& node, Lowering& lowering);
KernelPtr lower_sampling(const Node& node, Lowering& lowering);
KernelPtr lower_scan(const Node& node, Lowering& lowering);
KernelPtr lower_softmax_average(const Node& node, Lowering& lowering);
KernelPtr lower_top_k(const Node& node, Lowering& lowering);

KernelPtr make_copier();

/// The facts for an operator's own helpers: shapes, and the elements of inputs that decide shapes.
class CallFacts {
 public:
  explicit CallFacts(const Call& call);
  CallFacts(const CallFacts&) = delete;
  CallFacts& operator=(const CallFacts&) = delete;

  operator InputFacts() const { return pointers_; }  // NOLINT(google-explicit-constructor)

 private:
  std::vector<Fact> facts_;
  std::vector<const Fact*> pointers_;
};

}  // namespace ferrule::gpu
