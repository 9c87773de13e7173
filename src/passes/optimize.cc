#include "passes/optimize.h"

#include <initializer_list>
#include <vector>

#include "ferrule/error.h"
#include "passes/bodies.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

/// Optimises one model's graph and its bodies.
class Optimizer {
 public:
  Optimizer(const Graph& model, Target target, const Cancellation& cancelled)
      : budget_(model), target_(target), cancelled_(cancelled) {}

  void optimize(Graph& graph) {
    simplify(graph, Depth::BodiesToo);
    sweep(graph, {expand_quantized, share_dynamic_quantization, unpack_weights});
    if (target_ == Target::Cpu) {
      sweep(graph, {pack_blocks, delay_dequantization, average_bytes, quantize_parts});
      sweep(graph, {tabulate});
      sweep(graph, {hoist_table});
    } else {
      sweep(graph, {pack_blocks, select_in_floats, zero_blind_queries, count_results});
      sweep(graph, {tabulate});
      sweep(graph, {tabulate_floats});
      sweep(graph, {drop_requantization});
    }
    sweep(graph, {targeted(fuse_quantized_product)});
    sweep(graph, {paid(dequantize_weights), fuse_activation, fuse_layer_norm, fuse_softmax,
                  fuse_conv, paid(fuse_linear)});
    // Ahead of the epilogues: attention takes a scale for free, where a Linear copies its weights.
    sweep(graph, {fuse_attention});
    sweep(graph, {target_ == Target::Cpu ? fuse_quantized_matmul : fuse_deformable_attention});
    sweep(graph, {hoist_reshape, hoist_selection, paid(fold_affine), extend_epilogue,
                  extend_quantized_product, fuse_table});
    if (target_ == Target::Cpu) sweep(graph, {fuse_quantized_binary});
    if (target_ == Target::Gpu) save_launches(graph);
    sweep(graph, {paid(delay_upsampling), nest_concats()});
    simplify(graph, Depth::ThisGraph);
    merge_siblings(graph, budget_, target_);
    if (target_ == Target::Cpu) sweep(graph, {fuse_conv_block});
    graph.prune();
  }

 private:
  enum class Depth : std::uint8_t { ThisGraph, BodiesToo };

  void save_launches(Graph& graph) const {
    sweep(graph, {hoist_activation, distribute_over_concat, add_across_transpose, pad_in_pool,
                  fuse_max_pools, fuse_softmax_average});
    sweep(graph, {sink_reshape});
  }

  Rewrite paid(bool (*costly)(Graph&, Node&, Budget&, Target)) {
    return
        [this, costly](Graph& graph, Node& node) { return costly(graph, node, budget_, target_); };
  }

  Rewrite paid(bool (*costly)(Graph&, Node&, Budget&)) {
    return [this, costly](Graph& graph, Node& node) { return costly(graph, node, budget_); };
  }

  Rewrite targeted(bool (*rewrite)(Graph&, Node&, Target)) const {
    return [this, rewrite](Graph& graph, Node& node) { return rewrite(graph, node, target_); };
  }

  /// Offers a node to the rewrites, until one takes it. A node that has turned out to be wrong, as
  /// it may in a branch that is never taken, stays and fails the runs that need it.
  void offer(Graph& graph, Node& node, std::initializer_list<Rewrite> rewrites) const {
    stop_if(cancelled_);
    try {
      for (const Rewrite& rewrite : rewrites) {
        if (node.is_removed() || rewrite(graph, node)) break;
      }
    } catch (const Error& error) {
      if (error.code() != ErrorCode::InvalidArgument) throw;
    }
  }

  void sweep(Graph& graph, std::initializer_list<Rewrite> rewrites) const {
    for (Node* node : graph.nodes()) offer(graph, *node, rewrites);
  }

  /// A branch that takes the place of its If is simplified at once, since it may decide the next.
  void simplify(Graph& graph, Depth depth) {
    const std::initializer_list<Rewrite> rewrites = {
        holds_quantized_weights, holds_blocks, paid(fold_constants), awaits_quantized_weights,
        remove_identity,         respell,      merge_views,          undo_split,
        merge_duplicates()};
    std::vector<Node*> pending;
    const auto schedule = [&](const std::vector<Node*>& nodes) {
      pending.insert(pending.end(), nodes.rbegin(), nodes.rend());
    };
    for (schedule(graph.nodes()); !pending.empty();) {
      Node& node = *pending.back();
      pending.pop_back();
      offer(graph, node, rewrites);
      if (!node.bodies.empty()) {
        for (const Value* input : node.inputs) {
          if (input->is_constant()) budget_.share(input->data);  // The bodies are about to get it.
        }
      }
      schedule(inline_branch(graph, node));
      if (depth == Depth::BodiesToo) {
        optimize_bodies(graph, node, [&](Graph& body) { optimize(body); });
      }
    }
  }

  Budget budget_;
  const Target target_;
  const Cancellation& cancelled_;
};

}  // namespace

void rewrite(Graph& graph, Target target, const Cancellation& cancelled) {
  Optimizer(graph, target, cancelled).optimize(graph);
}

void optimize(Graph& graph, Target target, const Cancellation& cancelled) {
  rewrite(graph, target, cancelled);
  fuse_elementwise(graph, target, cancelled);
}

}  // namespace ferrule::passes
