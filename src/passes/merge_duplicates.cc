#include <algorithm>
#include <optional>
#include <string>
#include <unordered_map>

#include "base/format.h"
#include "ops/products/cache.h"
#include "ops/quantized/quantized.h"
#include "passes/match.h"
#include "passes/rewrites.h"
#include "passes/signature.h"

namespace ferrule::passes {
namespace {

/// Nodes with equal keys give equal tensors.
std::optional<std::string> key_of(const Node& node) {
  const Value& output = *node.outputs[0];
  // Sizes are the same sizes, whichever tensor they were read from.
  if (output.contents && std::ranges::none_of(*output.contents, &Dim::is_unknown)) {
    return format("{} {} {}", type_name(output.type), to_string(output.dims()),
                  to_string(*output.contents));
  }
  // A product takes the DequantizeLinear that it reads, so each keeps its own.
  if (node.as<ops::DequantizeLinear>()) return std::nullopt;
  return signature_of(node, [](const Value& value) -> const void* { return &value; });
}

}  // namespace

Rewrite merge_duplicates() {
  return [seen = std::unordered_map<std::string, Node*>()](Graph& graph, Node& node) mutable {
    // A key does not say how many outputs there are. A CacheLayout always has all of its own.
    const bool is_whole = node.outputs.size() == 1 || node.as<ops::CacheLayout>() != nullptr;
    std::optional<std::string> key = is_whole ? key_of(node) : std::nullopt;
    if (!key) return false;
    Node*& first = seen[*std::move(key)];
    if (first != nullptr && !first->is_removed()) {
      graph.replace_outputs(node, first->outputs);
      return true;
    }
    first = &node;
    return false;
  };
}

}  // namespace ferrule::passes
