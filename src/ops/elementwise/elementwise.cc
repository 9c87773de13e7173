#include "ops/elementwise/elementwise.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "ops/rules.h"

namespace ferrule::ops {

struct Elementwise::Definition {
  /// The attribute that gives alpha or beta, if there is one, and the default.
  struct Parameter {
    std::string_view attribute;
    float fallback;
  };

  enum class Operands : std::uint8_t { Usual, Swapped, Any };

  std::string_view name;
  Function function;
  Types types;
  Parameter alpha = {};
  Parameter beta = {};
  Operands operands = Operands::Usual;
};

namespace {

using Definition = Elementwise::Definition;
using Operands = Definition::Operands;
using Parameter = Definition::Parameter;

constexpr auto kDefinitions = std::to_array<Definition>({
    {"Abs", Function::Abs, Types::Number},
    {"Acos", Function::Acos, Types::Float},
    {"Acosh", Function::Acosh, Types::Float},
    {"Add", Function::Add, Types::Number},
    {"And", Function::And, Types::Bool},
    {"Asin", Function::Asin, Types::Float},
    {"Asinh", Function::Asinh, Types::Float},
    {"Atan", Function::Atan, Types::Float},
    {"Atanh", Function::Atanh, Types::Float},
    {"BitShift", Function::ShiftLeft, Types::Integer},
    {"BitwiseAnd", Function::And, Types::Integer},
    {"BitwiseNot", Function::Not, Types::Integer},
    {"BitwiseOr", Function::Or, Types::Integer},
    {"BitwiseXor", Function::Xor, Types::Integer},
    {"Ceil", Function::Ceil, Types::Float},
    {"Celu", Function::Celu, Types::Float, {"alpha", 1}},
    {"Clip", Function::Clip, Types::Number},
    {"Cos", Function::Cos, Types::Float},
    {"Cosh", Function::Cosh, Types::Float},
    {"Div", Function::Div, Types::Number},
    {"Elu", Function::Elu, Types::Float, {"alpha", 1}, {"", 1}},
    {"Equal", Function::Equal, Types::NumberOrBool},
    {"Erf", Function::Erf, Types::Number},
    {"Exp", Function::Exp, Types::Float},
    {"Expm1", Function::Expm1, Types::Float},
    {"Floor", Function::Floor, Types::Float},
    {"Gelu", Function::Gelu, Types::Float},
    {"Greater", Function::Less, Types::Number, {}, {}, Operands::Swapped},
    {"GreaterOrEqual", Function::LessOrEqual, Types::Number, {}, {}, Operands::Swapped},
    {"HardSigmoid", Function::HardSigmoid, Types::Float, {"alpha", 0.2F}, {"beta", 0.5F}},
    {"HardSwish", Function::HardSwish, Types::Float, {"", 1.0F / 6}, {"", 0.5F}},
    {"IsInf", Function::IsInf, Types::FloatOrFloat8},
    {"IsNaN", Function::IsNaN, Types::FloatOrFloat8},
    {"LeakyRelu", Function::LeakyRelu, Types::Float, {"alpha", 0.01F}},
    {"Less", Function::Less, Types::Number},
    {"LessOrEqual", Function::LessOrEqual, Types::Number},
    {"Log", Function::Log, Types::Float},
    {"Log1p", Function::Log1p, Types::Float},
    {"Max", Function::Max, Types::Number, {}, {}, Operands::Any},
    {"Min", Function::Min, Types::Number, {}, {}, Operands::Any},
    {"Mish", Function::Mish, Types::Float},
    {"Mod", Function::Mod, Types::Number},
    {"Mul", Function::Mul, Types::Number},
    {"Neg", Function::Neg, Types::Number},
    {"Not", Function::Not, Types::Bool},
    {"Or", Function::Or, Types::Bool},
    {"PRelu", Function::PRelu, Types::Number},
    {"Pow", Function::Pow, Types::Number},
    {"Reciprocal", Function::Reciprocal, Types::Float},
    {"Relu", Function::Clamp, Types::Number, {}, {"", std::numeric_limits<float>::infinity()}},
    {"Round", Function::Round, Types::Float},
    {"Selu", Function::Elu, Types::Float, {"alpha", 1.67326319F}, {"gamma", 1.05070102F}},
    {"Shrink", Function::Shrink, Types::Number, {"lambd", 0.5F}, {"bias", 0}},
    {"Sigmoid", Function::Sigmoid, Types::Float},
    {"Sign", Function::Sign, Types::Number},
    {"Sin", Function::Sin, Types::Float},
    {"Sinh", Function::Sinh, Types::Float},
    {"Softplus", Function::Softplus, Types::Float},
    {"Softsign", Function::Softsign, Types::Float},
    {"Sqrt", Function::Sqrt, Types::Float},
    {"Sub", Function::Sub, Types::Number},
    {"Sum", Function::Add, Types::Number, {}, {}, Operands::Any},
    {"Swish", Function::Swish, Types::Float, {"alpha", 1}},
    {"Tan", Function::Tan, Types::Float},
    {"Tanh", Function::Tanh, Types::Float},
    {"ThresholdedRelu", Function::ThresholdedRelu, Types::Float, {"alpha", 1}},
    {"Where", Function::Where, Types::Any},
    {"Xor", Function::Xor, Types::Bool},
});

/// The functions that rewrites make, and that no operator is by default.
constexpr auto kOtherDefinitions = std::to_array<Definition>({
    {"Identity", Function::Identity, Types::Float},
    {"Clip", Function::Clamp, Types::Float},
    {"Gelu", Function::GeluTanh, Types::Float},
});

const Definition& definition_of(Function function) {
  const auto is_it = [&](const Definition& row) {
    return row.function == function && row.operands != Operands::Swapped;
  };
  const auto other = std::ranges::find_if(kOtherDefinitions, is_it);
  if (other != kOtherDefinitions.end()) return *other;
  const auto found = std::ranges::find_if(kDefinitions, is_it);
  if (found == kDefinitions.end()) fail(ErrorCode::Failed, "no operator is this function");
  return *found;
}

Operation read_operation(const Definition& definition, const Attributes& attributes) {
  using enum Function;
  switch (definition.function) {
    case Gelu:
      return {choice<Function>(attributes, "approximate", {{"none", Gelu}, {"tanh", GeluTanh}})};
    case IsInf:
      return {IsInf, static_cast<float>(flag(attributes, "detect_negative", true)),
              static_cast<float>(flag(attributes, "detect_positive", true))};
    case Mod:
      return {flag(attributes, "fmod") ? FMod : Mod};
    case ShiftLeft:
      attributes.require<std::string>("direction");
      return {
          choice<Function>(attributes, "direction", {{"LEFT", ShiftLeft}, {"RIGHT", ShiftRight}})};
    default:
      const auto read = [&](const Parameter& parameter) {
        return parameter.attribute.empty()
                   ? parameter.fallback
                   : attributes.get(parameter.attribute, parameter.fallback);
      };
      return {definition.function, read(definition.alpha), read(definition.beta)};
  }
}

template <std::size_t kRow>
OpPtr make_elementwise(const Attributes& attributes) {
  const Definition& definition = kDefinitions[kRow];
  return std::make_shared<Elementwise>(definition, read_operation(definition, attributes));
}

template <std::size_t... kRow>
constexpr auto entries_of(std::index_sequence<kRow...> /*rows*/) {
  return std::array{TableEntry{kDefinitions[kRow].name, make_elementwise<kRow>}...};
}

constexpr auto kEntries = entries_of(std::make_index_sequence<kDefinitions.size()>());
static_assert(std::ranges::is_sorted(kEntries, {}, &TableEntry::type));

}  // namespace

Elementwise::Elementwise(Operation operation)
    : Elementwise(definition_of(operation.function), operation) {}

std::string_view Elementwise::name() const { return definition_.name; }

bool Elementwise::swaps() const { return definition_.operands == Operands::Swapped; }

Arity Elementwise::arity() const {
  if (definition_.operands == Operands::Any) return {1, Arity::kVariadic};
  return operation.function == Function::Clip ? Arity{1, 3}
                                              : Arity{operand_count(operation.function)};
}

DataType Elementwise::output_type(InputTypes inputs, std::size_t /*index*/) const {
  const Function function = operation.function;
  if (function == Function::Pow) {
    expect_type(inputs[1], Types::Number, "exponent");
    return expect_type(inputs[0], Types::Number, "base");
  }
  if (function == Function::Where) {
    expect_type(inputs[0], Types::Bool, "condition");
    inputs = inputs.subspan(1);
  }
  const bool compares_text = function == Function::Equal && inputs[0] == DataType::String;
  const DataType type = common_type(inputs, compares_text ? Types::Any : definition_.types);
  return is_predicate(function) ? DataType::Bool : type;
}

void Elementwise::infer(InputFacts inputs, OutputFacts outputs) const {
  if (operation.function == Function::Clip) {
    expect_scalar(inputs[1], "min");
    expect_scalar(inputs[2], "max");
    inputs = inputs.first(1);
  }
  outputs[0].shape = broadcast_all(inputs);
  if (definition_.operands == Operands::Usual) follow_sizes(operation.function, inputs, outputs[0]);
}

DataType Mean::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return common_type(inputs, Types::Float);
}

void Mean::infer(InputFacts inputs, OutputFacts outputs) const {
  outputs[0].shape = broadcast_all(inputs);
}

std::span<const TableEntry> elementwise_operators() { return kEntries; }

bool is(const Node* node, Function function) {
  const auto* op = node != nullptr ? node->as<Elementwise>() : nullptr;
  // A Sum, Min or Max may have any number of inputs.
  return op != nullptr && op->operation.function == function && !op->swaps() &&
         node->inputs.size() == operand_count(function);
}

bool is_variadic(const Node& node) {
  return node.as<Elementwise>() != nullptr && node.op->arity().max_inputs == Arity::kVariadic;
}

std::optional<Activation> activation_of(const Node* node) {
  const auto* op = node != nullptr ? node->as<Elementwise>() : nullptr;
  const bool is_one = op != nullptr && is_activation(op->operation.function) &&
                      node->outputs[0]->type == DataType::Float32;
  return is_one ? std::optional(op->operation) : std::nullopt;
}

Dims broadcast_all(InputFacts inputs) {
  Dims shape = inputs[0]->dims();
  for (const Fact* input : inputs.subspan(1)) shape = broadcast(shape, input->dims());
  return shape;
}

}  // namespace ferrule::ops
