#include "ops/elementwise/cast.h"
#include "ops/movement/gather.h"
#include "ops/movement/views.h"
#include "ops/products/matmul.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

using ops::Elementwise;

/// A Reshape's target as constants, where each size that it reads at run time is that of the same
/// axis of its input, which a 0 says as well. The nodes that read the sizes are then unused.
std::optional<Shape> constant_target(const Node& reshape) {
  const Value* x = reshape.inputs[0];
  const std::optional<Dims>& sizes = reshape.inputs[1]->contents;
  if (!sizes || !x->shape) return std::nullopt;
  Shape target;
  for (const Dim& size : *sizes) {
    if (target.size() < x->rank() && !size.is_constant() && size == x->dims()[target.size()]) {
      target.push_back(0);
    } else if (size.is_constant() && size != 0) {
      target.push_back(size.value());
    } else {
      return std::nullopt;
    }
  }
  return target;
}

/// A Gather of one constant position is a view. Those that pick sizes stay, for rewrites to follow.
bool gather_as_slice(Patch patch, const Node& node) {
  Value* x = node.inputs[0];
  const Value* index = node.inputs[1];
  if (x->type != DataType::Float32 || !x->shape || !index->is_constant() || index->rank() != 0) {
    return false;
  }
  const std::size_t axis = resolve_axis(node.as<ops::Gather>()->axis, x->rank());
  const Dim size = x->dims()[axis];
  const int64_t position = to_integers(index->data)[0];
  if (!size.is_constant() || position < -size.value() || position >= size.value()) return false;
  const int64_t start = position < 0 ? position + size.value() : position;
  Value* axes = patch.integers({static_cast<int64_t>(axis)});
  Value* slice =
      patch.add(ops::Slice(), {x, patch.integers({start}), patch.integers({start + 1}), axes});
  return patch.apply(patch.add(ops::Squeeze(), {slice, axes}));
}

/// A Gemm of two computed matrices is a MatMul, which is tuned.
bool gemm_as_matmul(Patch patch, const Node& node) {
  const auto& gemm = *node.as<ops::Gemm>();
  const std::vector<Value*>& in = node.inputs;
  const auto is_matrix = [](const Value* value) { return value->shape && value->rank() == 2; };
  if (in[0]->type != DataType::Float32 || in[1]->is_constant() || !is_matrix(in[0]) ||
      !is_matrix(in[1])) {
    return false;
  }
  const auto turned = [&](Value* x, bool turn) {
    return turn ? patch.add(ops::Transpose({1, 0}), {x}) : x;
  };
  const auto scaled = [&](Value* x, float by) {
    return by != 1 ? patch.add(Elementwise(Function::Mul), {x, patch.constant(by)}) : x;
  };
  Value* product = scaled(
      patch.add(ops::MatMul(), {turned(in[0], gemm.transpose_a), turned(in[1], gemm.transpose_b)}),
      gemm.alpha);
  if (in[2] == nullptr || gemm.beta == 0) return patch.apply(product);
  return patch.apply(patch.add(Elementwise(Function::Add), {product, scaled(in[2], gemm.beta)}));
}

/// A Sum, a Min or a Max of many, two at a time.
Value* in_pairs(Patch& patch, Function function, const std::vector<Value*>& inputs) {
  Value* result = inputs[0];
  for (Value* input : std::span(inputs).subspan(1))
    result = patch.add(ops::Elementwise(function), {result, input});
  return result;
}

}  // namespace

bool respell(Graph& graph, Node& node) {
  Patch patch(graph, node);
  const std::vector<Value*>& in = node.inputs;
  const DataType type = node.outputs[0]->type;
  if (is(&node, Function::Pow) && type == DataType::Float32 && scalar_beside(in[1], in[0]) == 2) {
    return patch.apply(patch.add(Elementwise(Function::Mul), {in[0], in[0]}));
  }
  if (ops::is_variadic(node) && in.size() > 2) {
    return patch.apply(in_pairs(patch, node.as<ops::Elementwise>()->operation.function, in));
  }
  if (node.as<ops::Gather>()) return gather_as_slice(patch, node);
  if (node.as<ops::Gemm>()) return gemm_as_matmul(patch, node);
  if (node.as<ops::CastLike>()) return patch.apply(patch.add(ops::Cast(type), {in[0]}));
  if (const auto target = node.as<ops::Reshape>() ? constant_target(node) : std::nullopt) {
    return patch.apply(patch.add(ops::Reshape(), {in[0], patch.integers(*target)}));
  }
  return false;
}

}  // namespace ferrule::passes
