#include "passes/signature.h"

#include "base/format.h"
#include "ops/elementwise/cast.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/concat.h"
#include "ops/movement/gather.h"
#include "ops/movement/reshape_rows.h"
#include "ops/movement/views.h"
#include "ops/products/cache.h"
#include "ops/quantized/quantized.h"
#include "ops/quantized/unpacking.h"
#include "ops/reductions/reduce.h"

namespace ferrule::passes {
namespace {

constexpr std::size_t kSmallBytes = 64;

/// An operator's attributes as text.
std::optional<std::string> attributes_of(const Node& node) {
  if (const auto* op = node.as<ops::Elementwise>()) {
    const auto [function, alpha, beta] = op->operation;
    return format("{} {} {}", static_cast<int>(function), alpha, beta);
  }
  if (node.as<ops::Squeeze>() || node.as<ops::Unsqueeze>() || node.as<ops::Slice>() ||
      node.as<ops::Expand>() || node.as<ops::Cast>()) {
    return "";
  }
  if (const auto* op = node.as<ops::Reshape>()) return format("{}", op->allow_zero);
  if (const auto* op = node.as<ops::ReshapeRows>())
    return format("{} {}", op->reshape.allow_zero, op->width);
  if (const auto* op = node.as<ops::CacheLayout>())
    return format("{} {}", op->window, op->table_rows);
  if (const auto* op = node.as<ops::Concat>()) return format("{}", op->axis);
  if (const auto* op = node.as<ops::Gather>()) return format("{}", op->axis);
  if (const auto* op = node.as<ops::Unpacking>(); op != nullptr && node.outputs[0]->shape) {
    return op->encoding() + to_string(node.outputs[0]->dims());
  }
  if (const auto* op = node.as<ops::DequantizeLinear>())
    return format("{} {}", op->axis, op->block);
  if (const auto* op = node.as<ops::Reduce>()) {
    return format("{} {}", op->keep_dims, op->noop_with_empty_axes);
  }
  if (const auto* op = node.as<ops::Transpose>()) {
    return to_string(Shape(op->permutation.begin(), op->permutation.end()));
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> signature_of(const Node& node, const void* (*identity)(const Value&)) {
  const std::optional<std::string> attributes = attributes_of(node);
  if (!attributes) return std::nullopt;
  std::string key =
      format("{} {} {};", node.op->name(), type_name(node.outputs[0]->type), *attributes);
  for (const Value* input : node.inputs) {
    const bool is_constant = input != nullptr && input->is_constant();
    if (is_constant) key += describe(input->data);
    if (is_constant && input->data.bytes().size() <= kSmallBytes) {
      key.append(reinterpret_cast<const char*>(input->data.bytes().data()),
                 input->data.bytes().size());
    } else {
      key += format("@{}", input != nullptr ? identity(*input) : nullptr);
    }
  }
  return key;
}

}  // namespace ferrule::passes
