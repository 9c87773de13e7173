// A GPU's attention takes only a mask, so what else hides keys becomes part of that.
#include <limits>

#include "ops/movement/concat.h"
#include "ops/products/attention.h"
#include "ops/products/cache.h"
#include "ops/table.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {

bool mask_band(Graph& graph, Node& node) {
  using ops::Attention;
  using ops::Elementwise;
  if (!node.as<Attention>()) return false;
  Attention::Settings settings = node.as<Attention>()->settings;
  std::vector<Value*> inputs = node.inputs;
  Value* const spans = std::exchange(inputs[Attention::kSpans], nullptr);
  const bool hides_more = spans != nullptr || settings.band.is_limited();
  const bool zeroes_blind = settings.zeroes == Attention::Zeroes::Blind;
  // What a cache holds beyond its span may be NaN, which no mask hides.
  if (made_by<ops::CacheLayout>(spans) != nullptr || !(hides_more || zeroes_blind)) return false;

  Patch patch(graph, node);
  Value*& mask = inputs[Attention::kMask];
  if (hides_more) {
    const auto sizes_of = [&](Attention::Input which, int64_t start, int64_t end) {
      const ops::Attributes range{{{"start", start}, {"end", end}}, 15};
      return patch.add(ops::find_operator("Shape")(range), {inputs[which]});
    };
    Value* sizes = patch.add(
        ops::Concat(0), {sizes_of(Attention::kQueries, 0, 4), sizes_of(Attention::kKeys, 4, 5)});
    const OpPtr bias =
        ops::make_attention_bias(DataType::Float32, std::exchange(settings.band, {}));
    Value* hidden = graph.add_node(node.name, bias, {sizes, nullptr, spans}, 2, &node).outputs[0];
    mask = mask != nullptr ? patch.add(Elementwise(Function::Add), {mask, hidden}) : hidden;
  }
  if (zeroes_blind) settings.zeroes = Attention::Zeroes::None;
  Value* y = patch.add(Attention(settings), inputs);
  if (!zeroes_blind || mask == nullptr) return patch.apply(y);
  Value* most = patch.add(ops::find_operator("ReduceMax")({{}, 18}), {mask, patch.integers({-1})});
  Value* is_blind = patch.add(Elementwise(Function::Equal),
                              {most, patch.constant(-std::numeric_limits<float>::infinity())});
  return patch.apply(patch.add(Elementwise(Function::Where), {is_blind, patch.constant(0), y}));
}

}  // namespace ferrule::passes
