#include <algorithm>

#include "base/limits.h"
#include "ops/elementwise/cast.h"
#include "ops/movement/views.h"
#include "ops/products/matmul.h"
#include "ops/quantized/fused.h"
#include "ops/quantized/quantized.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

using ops::is_single;
using ops::QuantizedProduct;
using Slot = QuantizedProduct::Input;

/// A QuantizedProduct in the making.
struct ByteProduct {
  int64_t columns() const { return inputs[Slot::kWeights]->data.shape()[op.output_axis()]; }

  bool has_sound_operands() const {
    const Value* weights = inputs[Slot::kWeights];
    const Value* zero = inputs[Slot::kWeightZero];
    return ops::is_byte(inputs[Slot::kX]->type) && inputs[Slot::kX]->shape &&
           is_single(inputs[Slot::kZero]) && ops::is_byte(weights->type) &&
           weights->is_constant() && weights->data.size() > 0 &&
           weights->data.size() <= INT32_MAX &&
           (op.conv ? weights->rank() > 2 : weights->rank() == 2) &&
           (zero == nullptr || is_per_column(zero, 0, kMaxRank));
  }

  /// Whether it is a constant of at most `rank` that is the same everywhere, or varies only by the
  /// column, with `inner` axes behind that.
  bool is_per_column(const Value* x, std::size_t inner, std::size_t rank) const {
    if (!x->is_constant() || x->rank() > rank) return false;
    return x->data.size() == 1 || (std::ssize(x->data) == columns() && x->rank() > inner &&
                                   x->data.shape().rbegin()[inner] == columns());
  }

  /// The same for an operand of the output.
  bool is_per_output_column(const Value* x) const {
    const std::size_t rank = inputs[Slot::kX]->rank();
    return is_float_constant(x) && is_per_column(x, op.conv ? rank - 2 : 0, rank);
  }

  /// The list of `factor` times each column's number in `a`, times that in `b`. Null stands for 1.
  Value* per_column(Patch& patch, const Value* a, const Value* b = nullptr,
                    float factor = 1) const {
    std::vector<float> numbers(columns(), factor);
    for (const Value* operand : {a, b}) {
      if (operand == nullptr) continue;
      const auto given = operand->data.data<float>();
      for (std::size_t i = 0; i < numbers.size(); ++i) numbers[i] *= given[i % given.size()];
    }
    return patch.constant(Tensor::from({columns()}, numbers));
  }

  QuantizedProduct op;
  std::vector<Value*> inputs = std::vector<Value*>(Slot::kInputCount);
};

/// Whether float32 holds every sum of some of a column's products exactly. The inputs lie in a
/// range of 255 that includes zero, so the weights of one sign bound those.
bool is_exact_in_floats(const ByteProduct& product) {
  constexpr int64_t kMostWeight = (1 << 24) / UINT8_MAX;
  const auto number = [](const Tensor& bytes, int64_t index) -> int64_t {
    const std::byte bits = bytes.bytes()[index % std::ssize(bytes)];
    return bytes.type() == DataType::Int8 ? static_cast<std::int8_t>(bits)
                                          : std::to_integer<int>(bits);
  };
  const Tensor& weights = product.inputs[Slot::kWeights]->data;
  const Value* zero = product.inputs[Slot::kWeightZero];
  if (zero != nullptr && zero->rank() > 1) return false;
  const int64_t columns = product.columns();
  const int64_t run = product.op.output_axis() == 0 ? std::ssize(weights) / columns : 1;
  std::vector<std::array<int64_t, 2>> sums(columns);
  for (int64_t i = 0; i < std::ssize(weights); ++i) {
    const int64_t column = i / run % columns;
    const int64_t weight = number(weights, i) - (zero != nullptr ? number(zero->data, column) : 0);
    if ((sums[column][weight < 0 ? 1 : 0] += std::abs(weight)) > kMostWeight) return false;
  }
  return true;
}

/// The factors have at most 8 bits, so no precision of a GPU's rounds them.
bool multiply_in_floats(Graph& graph, Node& node, const ByteProduct& product) {
  const std::vector<Value*>& in = product.inputs;
  Node* reader = node.outputs[0]->only_user();
  const bool wants_floats = reader != nullptr && reader->as<ops::Cast>() != nullptr &&
                            reader->outputs[0]->type == DataType::Float32;
  Patch patch(graph, wants_floats ? *reader : node, &node);
  Value* one = patch.constant(1);
  const auto axis = static_cast<int64_t>(product.op.output_axis());
  Value* x = patch.add(ops::DequantizeLinear(), {in[Slot::kX], one, in[Slot::kZero]});
  Value* weights = patch.add(ops::make_dequantize_linear({{{"axis", axis}}}),
                             {in[Slot::kWeights], one, in[Slot::kWeightZero]});
  Value* sums = product.op.conv ? patch.add(*product.op.conv, {x, weights})
                                : patch.add(ops::MatMul(), {x, weights});
  return patch.apply(wants_floats ? sums : patch.add(ops::Cast(DataType::Int32), {sums}));
}

bool from_integers(Graph& graph, Node& node, std::optional<ops::Conv> conv, Target target) {
  ByteProduct product{{std::move(conv), false}};
  std::ranges::copy(node.inputs, product.inputs.begin());
  if (!product.has_sound_operands()) return false;
  if (target != Target::Cpu && is_exact_in_floats(product)) {
    return multiply_in_floats(graph, node, product);
  }
  Patch patch(graph, node);
  return patch.apply(patch.add(product.op, product.inputs));
}

/// For a Conv, a MatMul or a Gemm.
bool from_dequantized(Patch patch, const Node& node, const QuantizedProduct& op, float factor) {
  const Node* x = made_by<ops::DequantizeLinear>(node.inputs[0]);
  const Node* weights = made_by<ops::DequantizeLinear>(node.inputs[1]);
  if (x == nullptr || weights == nullptr || !ops::is_per_tensor_bytes(*x)) return false;
  ByteProduct product{op};
  std::ranges::copy(
      std::array{input(x), input(weights), input(x, 2), input(weights, 2), input(x, 1)},
      product.inputs.begin());
  const Value* scale = input(weights, 1);
  if (!product.has_sound_operands() || !is_float_constant(scale) ||
      std::ssize(input(weights)->data) / product.columns() > ops::kMostExactDepth) {
    return false;
  }
  const auto& scaling = *weights->as<ops::DequantizeLinear>();
  if (!ops::is_per_tensor_bytes(*weights) &&
      (scaling.block != 0 ||
       resolve_axis(scaling.axis, input(weights)->rank()) != op.output_axis())) {
    return false;
  }
  if (const Value* bias = node.inputs.size() > 2 ? node.inputs[2] : nullptr) {
    if (!is_float_constant(bias) || !product.is_per_column(bias, 0, 2)) return false;
    product.inputs[Slot::kBias] = product.per_column(patch, bias);
  }
  product.inputs[Slot::kWeightScale] = product.per_column(patch, scale, nullptr, factor);
  return patch.apply(patch.add(op, product.inputs));
}

/// A factor is a constant per column, a number that a run computes, or the product of the two.
bool take_scale(Patch& patch, ByteProduct& product, Value* factor) {
  std::vector<Value*>& inputs = product.inputs;
  if (inputs[Slot::kBias] != nullptr) return false;
  Value* constant = factor->is_constant() ? factor : nullptr;
  Value* computed = factor->is_constant() ? nullptr : factor;
  if (const Node* both = made_by(factor, Function::Mul)) {
    const auto found = std::ranges::find_if(both->inputs, &Value::is_constant);
    if (found != both->inputs.end()) {
      constant = *found;
      computed = other_operand(*both, constant);
    }
  }
  if (constant != nullptr && !product.is_per_output_column(constant)) return false;
  if (computed != nullptr) {
    if (inputs[Slot::kScale] != nullptr || !is_single(computed) || computed->rank() > 1)
      return false;
    inputs[Slot::kScale] = computed;
  }
  inputs[Slot::kWeightScale] = product.per_column(patch, inputs[Slot::kWeightScale], constant);
  return true;
}

/// A QuantizeLinear's, or the default for its type.
Value* zero_point_of(Patch& patch, const Node& node) {
  return node.inputs[2] != nullptr ? node.inputs[2]
                                   : patch.constant(Tensor(node.outputs[0]->type, {}));
}

/// For a node that has the product as its input number `side`.
bool absorb(Graph& graph, Node& node, std::size_t side) {
  const Value* result = node.inputs[side];
  const Node* source = made_by<QuantizedProduct>(exclusive(node.inputs[side]));
  if (source == nullptr) return false;
  Patch patch(graph, node, source);
  ByteProduct product{*source->as<QuantizedProduct>(), source->inputs};
  std::vector<Value*>& inputs = product.inputs;
  ops::Epilogue epilogue = product.op.epilogue;
  const bool has_residual = inputs[Slot::kResidual] != nullptr;
  const bool is_affine = !has_residual && epilogue.before == Activation{};
  if (const auto* cast = node.as<ops::Cast>()) {
    if (result->type != DataType::Int32 || cast->to != DataType::Float32) return false;
    inputs[Slot::kWeightScale] = product.per_column(patch, nullptr);
  } else if (result->type != DataType::Float32) {
    return false;
  } else if (const auto activation = activation_of(&node)) {
    Activation& place = has_residual ? epilogue.after : epilogue.before;
    if (place != Activation{}) return false;
    place = *activation;
  } else if (node.as<ops::QuantizeLinear>()) {
    inputs[Slot::kOutputScale] = node.inputs[1];
    inputs[Slot::kOutputZero] = zero_point_of(patch, node);
  } else if (Value* other = node.inputs[1 - side]; is(&node, Function::Mul)) {
    if (!is_affine || !take_scale(patch, product, other)) return false;
  } else if (is_affine && inputs[Slot::kBias] == nullptr && product.is_per_output_column(other)) {
    inputs[Slot::kBias] = product.per_column(patch, other);
  } else if (!has_residual && fits_as_residual(product.op.conv.has_value(), result, other)) {
    inputs[Slot::kResidual] = other;
  } else {
    return false;
  }
  return patch.apply(
      patch.add(QuantizedProduct(product.op.conv, product.op.transposed, epilogue), inputs));
}

bool is_sum_or_product(const Node* node) {
  return is(node, Function::Add) || is(node, Function::Mul);
}

bool quantizes_to_bytes(const Node& node) {
  return node.as<ops::QuantizeLinear>() != nullptr && ops::is_per_tensor_bytes(node);
}

}  // namespace

bool fuse_quantized_product(Graph& graph, Node& node, Target target) {
  const Patch patch(graph, node);
  if (const auto* op = node.as<ops::ConvInteger>())
    return from_integers(graph, node, op->conv, target);
  if (node.op->name() == "MatMulInteger") return from_integers(graph, node, std::nullopt, target);
  if (target != Target::Cpu || node.outputs[0]->type != DataType::Float32) return false;
  if (const auto* op = node.as<ops::Conv>()) return from_dequantized(patch, node, {*op, false}, 1);
  if (node.as<ops::MatMul>()) return from_dequantized(patch, node, {std::nullopt, false}, 1);
  const auto* gemm = node.as<ops::Gemm>();
  return gemm != nullptr && !gemm->transpose_a && (gemm->beta == 1 || node.inputs[2] == nullptr) &&
         from_dequantized(patch, node, {std::nullopt, gemm->transpose_b}, gemm->alpha);
}

bool extend_quantized_product(Graph& graph, Node& node) {
  if (is_sum_or_product(&node)) return absorb(graph, node, 0) || absorb(graph, node, 1);
  return (node.as<ops::Cast>() || activation_of(&node) || quantizes_to_bytes(node)) &&
         absorb(graph, node, 0);
}

bool fuse_table(Graph& graph, Node& node) {
  if (!node.as<ops::LookUp>() || node.outputs[0]->type != node.inputs[0]->type) return false;
  const Node* source = made_by<QuantizedProduct>(exclusive(node.inputs[0]));
  if (source == nullptr || source->inputs[Slot::kTable] != nullptr) return false;
  std::vector<Value*> inputs = source->inputs;
  inputs[Slot::kTable] = node.inputs[1];
  Patch patch(graph, node, source);
  return patch.apply(patch.add(source->op, inputs));
}

bool fuse_quantized_binary(Graph& graph, Node& node) {
  if (!is_sum_or_product(&node) || node.outputs[0]->type != DataType::Float32) return false;
  std::vector<Value*> inputs;
  int dequantized = 0;
  for (Value* operand : node.inputs) {
    const Node* source = made_by<ops::DequantizeLinear>(operand);
    if (source != nullptr && ops::is_per_tensor_bytes(*source)) {
      inputs.insert(inputs.end(), source->inputs.begin(), source->inputs.end());
      ++dequantized;
    } else {
      inputs.insert(inputs.end(), {operand, nullptr, nullptr});
    }
  }
  if (dequantized == 0) return false;

  const auto reader_of = [](const Node* source) { return source->outputs[0]->only_user(); };
  Node* last = &node;
  Activation activation;
  if (const auto found = activation_of(reader_of(last))) {
    activation = *found;
    last = reader_of(last);
  }
  // Views ahead of a QuantizeLinear can show the bytes instead.
  std::vector<const Node*> views;
  Node* next = reader_of(last);
  for (; next != nullptr && (next->as<ops::Reshaping>() || next->as<ops::Transpose>());
       next = reader_of(next)) {
    views.push_back(next);
  }
  const Value* floats = (views.empty() ? last : views.back())->outputs[0];
  const bool gives_bytes = next != nullptr && quantizes_to_bytes(*next) && input(next) == floats;

  Patch patch(graph, gives_bytes ? *next : *last, &node);
  if (gives_bytes) inputs.insert(inputs.end(), {input(next, 1), zero_point_of(patch, *next)});
  Value* y = patch.add(
      ops::QuantizedBinary(node.as<ops::Elementwise>()->operation.function, activation), inputs);
  for (const Node* view : gives_bytes ? views : std::vector<const Node*>()) {
    inputs = view->inputs;
    inputs[0] = y;
    y = patch.add(view->op, inputs);
  }
  return patch.apply(y);
}

}  // namespace ferrule::passes
