// A GPU's attention tiles take only a mask, and give NaN to a query from which it hides all keys.
#include <limits>

#include "ops/products/attention.h"
#include "ops/table.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {

bool zero_blind_queries(Graph& graph, Node& node) {
  using ops::Attention;
  using ops::Elementwise;
  if (!node.as<Attention>()) return false;
  Attention::Settings settings = node.as<Attention>()->settings;
  // The kernel that takes these knows blind queries itself.
  if (settings.band.is_limited() || settings.cap > 0 || node.inputs[Attention::kSpans] != nullptr ||
      node.inputs[Attention::kSinks] != nullptr) {
    return false;
  }
  if (std::exchange(settings.zeroes, Attention::Zeroes::None) != Attention::Zeroes::Blind)
    return false;

  Patch patch(graph, node);
  Value* mask = node.inputs[Attention::kMask];
  Value* y = patch.add(Attention(settings), node.inputs);
  if (mask == nullptr) return patch.apply(y);
  Value* most = patch.add(ops::find_operator("ReduceMax")({{}, 18}), {mask, patch.integers({-1})});
  Value* is_blind = patch.add(Elementwise(Function::Equal),
                              {most, patch.constant(-std::numeric_limits<float>::infinity())});
  return patch.apply(patch.add(Elementwise(Function::Where), {is_blind, patch.constant(0), y}));
}

}  // namespace ferrule::passes
