#include "passes/optimize.h"

#include <initializer_list>

#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

/// Offers each node to the rewrites, until one takes it.
void sweep(Graph& graph, std::initializer_list<Rewrite> rewrites) {
  for (Node* node : graph.nodes()) {
    for (const Rewrite& rewrite : rewrites) {
      if (node->is_removed() || rewrite(graph, *node)) break;
    }
  }
}

void simplify(Graph& graph) {
  sweep(graph, {fold_constants(graph), remove_identity, respell, merge_views, undo_split,
                merge_duplicates()});
}

}  // namespace

void optimize(Graph& graph) {
  simplify(graph);
  sweep(graph, {fuse_activation, fuse_layer_norm, fuse_conv, fuse_linear});
  // Ahead of the epilogues: attention takes a scale for free, where a Linear copies its weights.
  sweep(graph, {fuse_attention});
  sweep(graph, {hoist_reshape, fold_affine, extend_epilogue});
  sweep(graph, {delay_upsampling, nest_concats()});
  simplify(graph);
  merge_siblings(graph);
  graph.prune();
}

}  // namespace ferrule::passes
