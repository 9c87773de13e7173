#include "passes/optimize.h"

#include <initializer_list>

#include "ferrule/error.h"
#include "passes/bodies.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

/// Offers a node to the rewrites, until one takes it. A node that has turned out to be wrong, as it
/// may in a branch that is never taken, stays and fails the runs that need it.
void offer(Graph& graph, Node& node, std::initializer_list<Rewrite> rewrites) {
  try {
    for (const Rewrite& rewrite : rewrites) {
      if (node.is_removed() || rewrite(graph, node)) break;
    }
  } catch (const Error& error) {
    if (error.code() != ErrorCode::InvalidArgument) throw;
  }
}

void sweep(Graph& graph, std::initializer_list<Rewrite> rewrites) {
  for (Node* node : graph.nodes()) offer(graph, *node, rewrites);
}

enum class Depth : std::uint8_t { ThisGraph, BodiesToo };

void optimize_within(Graph& graph, int64_t& allowance, Target target);

/// A branch that takes the place of its If is simplified at once, since it may decide the next.
void simplify(Graph& graph, int64_t& allowance, Target target, Depth depth) {
  const std::initializer_list<Rewrite> rewrites = {holds_quantized_weights,
                                                   dequantize_weights,
                                                   fold_constants(allowance),
                                                   awaits_quantized_weights,
                                                   remove_identity,
                                                   respell,
                                                   merge_views,
                                                   undo_split,
                                                   merge_duplicates()};
  std::vector<Node*> pending;
  const auto schedule = [&](const std::vector<Node*>& nodes) {
    pending.insert(pending.end(), nodes.rbegin(), nodes.rend());
  };
  for (schedule(graph.nodes()); !pending.empty();) {
    Node& node = *pending.back();
    pending.pop_back();
    offer(graph, node, rewrites);
    schedule(inline_branch(graph, node));
    if (depth == Depth::BodiesToo)
      optimize_bodies(graph, node, [&](Graph& body) { optimize_within(body, allowance, target); });
  }
}

void optimize_within(Graph& graph, int64_t& allowance, Target target) {
  simplify(graph, allowance, target, Depth::BodiesToo);
  sweep(graph, {expand_quantized, share_dynamic_quantization});
  sweep(graph, {fuse_quantized_product});
  sweep(graph, {dequantize_weights, fuse_activation, fuse_layer_norm, fuse_softmax, fuse_conv,
                fuse_linear});
  // Ahead of the epilogues: attention takes a scale for free, where a Linear copies its weights.
  sweep(graph, {fuse_attention});
  sweep(graph, {hoist_reshape, hoist_selection, fold_affine, extend_epilogue,
                extend_quantized_product, fuse_quantized_binary});
  sweep(graph, {delay_upsampling, nest_concats()});
  simplify(graph, allowance, target, Depth::ThisGraph);
  merge_siblings(graph);
  if (target == Target::Cpu) sweep(graph, {fuse_conv_block});
  graph.prune();
}

}  // namespace

void optimize(Graph& graph, Target target) {
  int64_t allowance = folding_allowance(graph);
  optimize_within(graph, allowance, target);
}

}  // namespace ferrule::passes
