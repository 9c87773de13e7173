#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "graph/graph.h"
#include "ops/elementwise/cast.h"
#include "ops/elementwise/elementwise.h"

// The words in which rewrites describe their patterns. Each takes a null value or node, and then
// does not match, so that they can be chained.
namespace ferrule::passes {

/// The node that makes `value`, if its operator is a `T`.
template <class T>
Node* made_by(const Value* value) {
  if (value == nullptr || value->producer == nullptr) return nullptr;
  return value->producer->as<T>() != nullptr ? value->producer : nullptr;
}

/// The same for an operator that has kinds.
template <class T>
Node* made_by(const Value* value, typename T::Kind kind) {
  Node* node = made_by<T>(value);
  return node != nullptr && node->as<T>()->kind == kind ? node : nullptr;
}

/// The node that makes `value` by this element-wise function.
inline Node* made_by(const Value* value, Function function) {
  return value != nullptr && ops::is(value->producer, function) ? value->producer : nullptr;
}

using ops::activation_of;
using ops::is;

/// `value`, if it is read just once: a fusion can then do without it.
inline Value* exclusive(Value* value) {
  return value != nullptr && value->only_user() != nullptr ? value : nullptr;
}

inline Value* input(const Node* node, std::size_t index = 0) {
  return node != nullptr ? node->inputs[index] : nullptr;
}

/// The operand of a node with two that is not `one`.
inline Value* other_operand(const Node& node, const Value* one) {
  return node.inputs[node.inputs[0] == one ? 1 : 0];
}

inline bool is_float_constant(const Value* value) {
  return value != nullptr && value->is_constant() && value->type == DataType::Float32;
}

/// Omitted inputs count as such.
inline bool has_only_constants(const std::vector<Value*>& inputs) {
  return std::ranges::all_of(inputs,
                             [](const Value* x) { return x == nullptr || x->is_constant(); });
}

/// Whether both have the same shape in every run.
inline bool same_shape(const Value* a, const Value* b) { return a->shape && a->shape == b->shape; }

/// Whether a product can add `addend` to its result. Only a linear layer's may broadcast.
bool fits_as_residual(bool of_convolution, const Value* result, const Value* addend);

/// Whether it is a FusedConv that treats each pixel alone: 1×1, with no groups, strides or pads.
bool is_pointwise(const Node& node);

/// Whether it is a MaxPool with one output, or a Resize that only repeats and drops elements.
bool only_selects(const Node& node);

/// The number in a constant that has one element.
std::optional<double> scalar(const Value* value);

/// The same, if broadcasting it against `operand` adds no axes.
std::optional<double> scalar_beside(const Value* value, const Value* operand);

/// A value and a constant number.
struct WithScalar {
  Value* value;
  double number;
};

/// If `sum` is a float32 `value + number`.
std::optional<WithScalar> as_shifted(const Value* sum);

/// If `product` is a float32 `value * number`, which may be written as a division.
std::optional<WithScalar> as_scaled(const Value* product);

/// The permutation that swaps the last two of `rank` axes.
AxisOrder last_two_swapped(std::size_t rank);

/// The matrices that `value` holds the transposes of, if a Transpose makes it so.
Value* transposed_matrices(const Value* value);

/// Builds the replacement of a node with one output, just ahead of that node.
class Patch {
 public:
  /// The new nodes take the name of `namesake`, by default the node that goes.
  Patch(Graph& graph, Node& replaced, const Node* namesake = nullptr)
      : graph_(graph), replaced_(replaced), namesake_(namesake != nullptr ? *namesake : replaced) {}

  Value* add(OpPtr op, std::vector<Value*> inputs);

  template <class T>
  Value* add(T op, std::vector<Value*> inputs) {
    return add(OpPtr(std::make_shared<T>(std::move(op))), std::move(inputs));
  }

  Value* constant(Tensor tensor) { return graph_.add_constant(std::move(tensor)); }
  Value* constant(float number);
  Value* integers(const std::vector<int64_t>& values);

  /// Puts `result` in the place of the node's output. Returns true, as a rewrite then does.
  bool apply(Value* result);

 private:
  Graph& graph_;
  Node& replaced_;
  const Node& namesake_;
};

}  // namespace ferrule::passes
