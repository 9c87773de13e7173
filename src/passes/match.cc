#include "passes/match.h"

#include <algorithm>

#include "ops/guards.h"
#include "ops/movement/views.h"
#include "ops/products/fused.h"
#include "ops/windows/pool.h"
#include "ops/windows/resize.h"

namespace ferrule::passes {
namespace {

std::optional<WithScalar> scalar_operand(const Value* result, Function kind, std::size_t side) {
  const Node* node = made_by(result, kind);
  if (node == nullptr || result->type != DataType::Float32) return std::nullopt;
  Value* value = node->inputs[1 - side];
  const std::optional<double> number = scalar_beside(node->inputs[side], value);
  return number ? std::optional<WithScalar>({value, *number}) : std::nullopt;
}

std::optional<WithScalar> scalar_operand(const Value* result, Function kind) {
  const std::optional<WithScalar> right = scalar_operand(result, kind, 1);
  return right ? right : scalar_operand(result, kind, 0);
}

}  // namespace

bool fits_as_residual(bool of_convolution, const Value* result, const Value* addend) {
  if (ops::holds_guard(addend)) return false;
  if (of_convolution) return same_shape(result, addend);
  if (!result->shape || !addend->shape || addend->rank() == 0 || addend->rank() > result->rank()) {
    return false;
  }
  // A product that is certain to be repeated is better computed once.
  const auto is_not_repeated = [](const Dim& other, const Dim& own) {
    return own != 1 || other == 1;
  };
  return addend->dims().back() == result->dims().back() &&
         std::equal(addend->dims().rbegin(), addend->dims().rend(), result->dims().rbegin(),
                    is_not_repeated);
}

bool is_pointwise(const Node& node) {
  const auto* fused = node.as<ops::FusedConv>();
  if (fused == nullptr || fused->conv.groups != 1 || !node.outputs[0]->shape) return false;
  const ops::Window& window = fused->conv.window;
  const Shape& weights = node.inputs[1]->data.shape();
  const auto all_are = [](std::span<const int64_t> list, int64_t number) {
    return std::ranges::count(list, number) == std::ssize(list);
  };
  return all_are(std::span(weights).subspan(2), 1) && all_are(window.strides, 1) &&
         all_are(window.pads, 0);
}

bool only_selects(const Node& node) {
  if (const auto* resize = node.as<ops::Resize>()) return resize->only_selects();
  return node.as<ops::MaxPool>() != nullptr && node.outputs.size() == 1;
}

std::optional<double> scalar(const Value* value) {
  if (value == nullptr || !value->is_constant() || value->data.size() != 1) return std::nullopt;
  switch (value->type) {
    case DataType::Float32:
      return value->data.data<float>()[0];
    case DataType::Float64:
      return value->data.data<double>()[0];
    case DataType::Int32:
    case DataType::Int64:
      return static_cast<double>(to_integers(value->data)[0]);
    default:
      return std::nullopt;
  }
}

std::optional<double> scalar_beside(const Value* value, const Value* operand) {
  const std::optional<double> number = scalar(value);
  const std::size_t least_rank = operand->shape ? operand->rank() : 0;
  return number && value->rank() <= least_rank ? number : std::nullopt;
}

std::optional<WithScalar> as_shifted(const Value* sum) {
  return scalar_operand(sum, Function::Add);
}

std::optional<WithScalar> as_scaled(const Value* product) {
  const std::optional<WithScalar> quotient = scalar_operand(product, Function::Div, 1);
  if (quotient && quotient->number != 0) return WithScalar{quotient->value, 1 / quotient->number};
  return scalar_operand(product, Function::Mul);
}

AxisOrder last_two_swapped(std::size_t rank) {
  AxisOrder order = row_major(rank);
  std::swap(order[rank - 1], order[rank - 2]);
  return order;
}

Value* transposed_matrices(const Value* value) {
  const Node* node = made_by<ops::Transpose>(value);
  if (node == nullptr || !value->shape || value->rank() < 2) return nullptr;
  const AxisOrder order = node->as<ops::Transpose>()->order(value->rank());
  return order == last_two_swapped(value->rank()) ? node->inputs[0] : nullptr;
}

Value* Patch::add(OpPtr op, std::vector<Value*> inputs) {
  return graph_.add_node(namesake_.name, std::move(op), std::move(inputs), 1, &replaced_)
      .outputs[0];
}

Value* Patch::constant(float number) { return constant(Tensor::from<float>({}, {number})); }

Value* Patch::integers(const std::vector<int64_t>& values) {
  return constant(Tensor::from({std::ssize(values)}, values));
}

bool Patch::apply(Value* result) {
  graph_.replace(replaced_.outputs[0], result);
  return true;
}

}  // namespace ferrule::passes
