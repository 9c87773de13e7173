#include <algorithm>
#include <optional>
#include <string>
#include <unordered_map>

#include "base/format.h"
#include "ops/concat.h"
#include "ops/gather.h"
#include "ops/reduce.h"
#include "ops/reshape_rows.h"
#include "ops/unary.h"
#include "ops/views.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

/// Constants up to this size are compared by their elements, and larger ones by identity.
constexpr std::size_t kSmallBytes = 64;

/// An operator's attributes as text, for the operators that exporters repeat.
std::optional<std::string> attributes_of(const Node& node) {
  if (node.as<ops::Binary>() || node.as<ops::Compare>() || node.as<ops::Where>() ||
      node.as<ops::Not>() || node.as<ops::Squeeze>() || node.as<ops::Unsqueeze>() ||
      node.as<ops::Slice>() || node.as<ops::Expand>() || node.as<ops::Cast>()) {
    const auto* binary = node.as<ops::Binary>();
    return format("{}", binary != nullptr ? static_cast<int>(binary->kind) : 0);
  }
  if (const auto* op = node.as<ops::Reshape>()) return format("{}", op->allow_zero);
  if (const auto* op = node.as<ops::ReshapeRows>())
    return format("{} {}", op->reshape.allow_zero, op->width);
  if (const auto* op = node.as<ops::Concat>()) return format("{}", op->axis);
  if (const auto* op = node.as<ops::Gather>()) return format("{}", op->axis);
  if (const auto* op = node.as<ops::Reduce>()) {
    return format("{} {}", op->keep_dims, op->noop_with_empty_axes);
  }
  if (const auto* op = node.as<ops::Transpose>()) {
    return to_string(Shape(op->permutation.begin(), op->permutation.end()));
  }
  return std::nullopt;
}

void append_operand(const Value* value, std::string& key) {
  if (value != nullptr && value->is_constant() && value->data.bytes().size() <= kSmallBytes) {
    key += describe(value->data);
    key.append(reinterpret_cast<const char*>(value->data.bytes().data()),
               value->data.bytes().size());
  } else {
    key += format("@{}", static_cast<const void*>(value));
  }
}

/// Nodes with equal keys give equal tensors.
std::optional<std::string> key_of(const Node& node) {
  const Value& output = *node.outputs[0];
  // Sizes are the same sizes, whichever tensor they were read from.
  if (output.contents && std::ranges::none_of(*output.contents, &Dim::is_unknown)) {
    return format("{} {} {}", type_name(output.type), to_string(output.dims()),
                  to_string(*output.contents));
  }
  const std::optional<std::string> attributes = attributes_of(node);
  if (!attributes) return std::nullopt;
  std::string key = format("{} {} {};", node.op->name(), type_name(output.type), *attributes);
  for (const Value* input : node.inputs) append_operand(input, key);
  return key;
}

}  // namespace

Rewrite merge_duplicates() {
  return [seen = std::unordered_map<std::string, Node*>()](Graph& graph, Node& node) mutable {
    std::optional<std::string> key = node.outputs.size() == 1 ? key_of(node) : std::nullopt;
    if (!key) return false;
    Node*& first = seen[*std::move(key)];
    if (first != nullptr && !first->is_removed())
      return Patch(graph, node).apply(first->outputs[0]);
    first = &node;
    return false;
  };
}

}  // namespace ferrule::passes
