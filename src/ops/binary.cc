#include "ops/binary.h"

#include <cmath>
#include <cstring>
#include <utility>

#include "base/row_walk.h"
#include "graph/contents.h"
#include "graph/evaluate.h"
#include "ops/loops.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

using BinaryKind = Binary::Kind;

/// Whether dividing by `b` is a negation, which traps on the lowest integer. Throws for zero.
template <class T>
bool is_minus_one(T b) {
  if (b == 0) invalid("an integer is divided by zero");
  return std::is_signed_v<T> && b == static_cast<T>(-1);
}

template <class T>
T divide(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (is_minus_one(b)) return negate(a);
  }
  return a / b;
}

template <class T>
T truncated_remainder(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return is_minus_one(b) ? 0 : a % b;
  } else {
    return std::fmod(a, b);
  }
}

template <class T>
T floored_remainder(T a, T b) {
  const T rest = truncated_remainder(a, b);
  if (rest == 0) return b > 0 ? T{0} : -T{0};
  return (rest > 0) == (b > 0) ? rest : rest + b;
}

template <class T>
T power(T base, T exponent) {
  if constexpr (std::is_floating_point_v<T>) {
    return exponent == 2 ? base * base : std::pow(base, exponent);
  } else {
    if (std::cmp_less(exponent, 0)) base = divide(T{1}, base);
    T result = 1;
    for (auto rest = static_cast<std::uint64_t>(magnitude(exponent)); rest != 0; rest /= 2) {
      if (rest % 2 == 1) result = multiply(result, base);
      base = multiply(base, base);
    }
    return result;
  }
}

bool is_in_word(std::uint64_t distance) { return distance < 64; }

template <class T>
void combine_bits(BinaryKind kind, const Tensor& a, const Tensor& b, Tensor& y) {
  switch (kind) {
    case BinaryKind::And:
    case BinaryKind::BitwiseAnd:
      return zip<T>(a, b, y, std::bit_and<T>());
    case BinaryKind::Or:
    case BinaryKind::BitwiseOr:
      return zip<T>(a, b, y, std::bit_or<T>());
    case BinaryKind::ShiftLeft:
      return zip<T>(a, b, y, [](T x, T n) { return is_in_word(n) ? x << n : 0; });
    case BinaryKind::ShiftRight:
      return zip<T>(a, b, y, [](T x, T n) { return is_in_word(n) ? x >> n : x >> 63 >> 1; });
    default:
      return zip<T>(a, b, y, std::bit_xor<T>());
  }
}

template <class T>
void combine(BinaryKind kind, const Tensor& a, const Tensor& b, Tensor& y) {
  switch (kind) {
    case BinaryKind::Add:
      return zip<T>(a, b, y, [](T p, T q) { return add(p, q); });
    case BinaryKind::Sub:
      return zip<T>(a, b, y, [](T p, T q) { return add(p, negate(q)); });
    case BinaryKind::Mul:
      return zip<T>(a, b, y, [](T p, T q) { return multiply(p, q); });
    case BinaryKind::Div:
      return zip<T>(a, b, y, [](T p, T q) { return divide(p, q); });
    case BinaryKind::Pow:
      return zip<T>(a, b, y, [](T p, T q) { return power(p, q); });
    case BinaryKind::Mod:
      return zip<T>(a, b, y, [](T p, T q) { return floored_remainder(p, q); });
    case BinaryKind::FMod:
      return zip<T>(a, b, y, [](T p, T q) { return truncated_remainder(p, q); });
    case BinaryKind::PRelu:
      return zip<T>(a, b, y, [](T x, T slope) { return x >= T{0} ? x : multiply(x, slope); });
    default:
      if constexpr (std::is_integral_v<T>) combine_bits<T>(kind, a, b, y);
  }
}

void compare_strings(const Tensor& a, const Tensor& b, Tensor& y) {
  const Tensor left = arrange(a, Strided::dense(a.shape()).broadcast(y.shape()));
  const Tensor right = arrange(b, Strided::dense(b.shape()).broadcast(y.shape()));
  std::ranges::transform(left.data<std::string_view>(), right.data<std::string_view>(),
                         y.data<bool>().begin(), std::equal_to());
}

Dims broadcast_all(InputFacts inputs) {
  Dims shape = inputs[0]->dims();
  for (const Fact* input : inputs.subspan(1)) shape = broadcast(shape, input->dims());
  return shape;
}

/// For a small output that depends on symbolic sizes: the elements of each input, broadcast to the
/// output's shape. Otherwise none, since constants are folded by the kernel.
std::vector<Dims> symbolic_operands(InputFacts inputs, const Fact& output) {
  if (std::ranges::none_of(inputs, [](const Fact* input) { return input->contents.has_value(); }))
    return {};
  const std::optional<Shape> shape = to_shape(output.dims());
  if (!shape || element_count(*shape) > kMaxContents || is_float(output.type)) return {};
  std::vector<Dims> operands;
  for (const Fact* input : inputs) {
    const std::optional<Shape> own = to_shape(input->dims());
    if (!own || is_float(input->type) || !(input->data || input->contents)) return {};
    const Dims elements = input->contents ? *input->contents : to_dims(widen<int64_t>(input->data));
    const RowWalk walk({Strided::dense(*shape), Strided::dense(*own).broadcast(*shape)});
    Dims& operand = operands.emplace_back();
    walk.for_each([&](RowWalk::Offsets offsets) {
      for (int64_t i = 0; i < walk.length(); ++i)
        operand.push_back(elements[offsets[1] + (i * walk.step(1))]);
    });
  }
  return operands;
}

Dim combine_sizes(BinaryKind kind, const Dim& a, const Dim& b) {
  // Beyond these the kernel may wrap around in int32, which a Dim does not.
  const auto fits = [](const Dim& size) {
    return !size.is_constant() || std::in_range<std::int32_t>(size.value());
  };
  if (!fits(a) || !fits(b)) return Dim::unknown();
  const bool divides_size =
      b.is_constant() && b.value() > 0 && (a.is_constant() ? a.value() >= 0 : a.is_size());
  Dim result = Dim::unknown();
  if (kind == BinaryKind::Add) result = a + b;
  if (kind == BinaryKind::Sub) result = a - b;
  if (kind == BinaryKind::Mul) result = a * b;
  if (kind == BinaryKind::Div && divides_size) result = floor_divide(a, b.value());
  return fits(result) ? result : Dim::unknown();
}

/// 1, 0 or unknown.
Dim are_equal(const Dim& a, const Dim& b) {
  const auto is_negative = [](const Dim& size) { return size.is_constant() && size.value() < 0; };
  if (a == b) return 1;
  const bool unequal =
      differs(a, b) || (a.is_size() && is_negative(b)) || (is_negative(a) && b.is_size());
  return unequal ? Dim(0) : Dim::unknown();
}

}  // namespace

std::string_view Binary::name() const {
  switch (kind) {
    case Kind::Add:
      return "Add";
    case Kind::Sub:
      return "Sub";
    case Kind::Mul:
      return "Mul";
    case Kind::Div:
      return "Div";
    case Kind::Pow:
      return "Pow";
    case Kind::Mod:
    case Kind::FMod:
      return "Mod";
    case Kind::PRelu:
      return "PRelu";
    case Kind::And:
      return "And";
    case Kind::Or:
      return "Or";
    case Kind::Xor:
      return "Xor";
    case Kind::BitwiseAnd:
      return "BitwiseAnd";
    case Kind::BitwiseOr:
      return "BitwiseOr";
    case Kind::BitwiseXor:
      return "BitwiseXor";
    case Kind::ShiftLeft:
    case Kind::ShiftRight:
      break;
  }
  return "BitShift";
}

DataType Binary::output_type(InputTypes inputs, std::size_t /*index*/) const {
  if (kind == Kind::Pow) {
    expect_type(inputs[1], Types::Number, "exponent");
    return expect_type(inputs[0], Types::Number, "base");
  }
  if (kind < Kind::And) return common_type(inputs, Types::Number);
  return common_type(inputs, kind < Kind::BitwiseAnd ? Types::Bool : Types::Integer);
}

void Binary::infer(InputFacts inputs, OutputFacts outputs) const {
  outputs[0].shape = broadcast_all(inputs);
  if (kind > Kind::Div) return;
  std::vector<Dims> operands = symbolic_operands(inputs, outputs[0]);
  if (operands.empty()) return;
  Dims& sizes = outputs[0].contents.emplace(std::move(operands[0]));
  for (std::size_t i = 0; i < sizes.size(); ++i)
    sizes[i] = combine_sizes(kind, sizes[i], operands[1][i]);
}

void Binary::compute(Inputs inputs, Outputs outputs) const {
  const DataType type = is_float(inputs[1].type()) ? inputs[1].type() : inputs[0].type();
  with_wide_type(type, [&]<class T>(T) { combine<T>(kind, inputs[0], inputs[1], outputs[0]); });
}

std::string_view Compare::name() const {
  constexpr std::array kNames = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"};
  return kNames[static_cast<std::size_t>(kind)];
}

DataType Compare::output_type(InputTypes inputs, std::size_t /*index*/) const {
  const Types equatable = inputs[0] == DataType::String ? Types::Any : Types::NumberOrBool;
  common_type(inputs, kind == Kind::Equal ? equatable : Types::Number);
  return DataType::Bool;
}

void Compare::infer(InputFacts inputs, OutputFacts outputs) const {
  Fact& output = outputs[0];
  output.shape = broadcast_all(inputs);
  if (kind != Kind::Equal) return;
  std::vector<Dims> operands = symbolic_operands(inputs, output);
  if (operands.empty()) return;
  Dims& answers = operands[0];
  for (std::size_t i = 0; i < answers.size(); ++i)
    answers[i] = are_equal(answers[i], operands[1][i]);
  // Contents that are all constants would be taken for integers.
  if (const std::optional<Shape> known = to_shape(answers)) {
    output.data = Tensor::uninitialized(DataType::Bool, bound_shape(output));
    store<int64_t>(*known, output.data);
  } else {
    output.contents = std::move(answers);
  }
}

void Compare::compute(Inputs inputs, Outputs outputs) const {
  const Tensor& a = inputs[0];
  const Tensor& b = inputs[1];
  if (a.type() == DataType::String) return compare_strings(a, b, outputs[0]);
  with_wide_type(a.type(), [&]<class T>(T) {
    switch (kind) {
      case Kind::Equal:
        return zip<T>(a, b, outputs[0], std::equal_to<T>());
      case Kind::Less:
        return zip<T>(a, b, outputs[0], std::less<T>());
      case Kind::LessOrEqual:
        return zip<T>(a, b, outputs[0], std::less_equal<T>());
      case Kind::Greater:
        return zip<T>(b, a, outputs[0], std::less<T>());
      case Kind::GreaterOrEqual:
        return zip<T>(b, a, outputs[0], std::less_equal<T>());
    }
  });
}

std::string_view Variadic::name() const {
  constexpr std::array kNames = {"Sum", "Mean", "Min", "Max"};
  return kNames[static_cast<std::size_t>(kind)];
}

DataType Variadic::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return common_type(inputs, kind == Kind::Mean ? Types::Float : Types::Number);
}

void Variadic::infer(InputFacts inputs, OutputFacts outputs) const {
  outputs[0].shape = broadcast_all(inputs);
}

namespace {

/// The mean of equal values is that value, though in float64 their sum rounds.
void keep_equal_values(Inputs inputs, Tensor& mean) {
  Tensor common = Tensor::uninitialized(DataType::Float64, mean.shape());
  const Tensor* so_far = inputs.data();
  for (const Tensor& input : inputs) {
    zip<double>(*so_far, input, common, [](double a, double b) { return a == b ? a : NAN; });
    so_far = &common;
  }
  zip<double>(common, mean, mean, [](double a, double b) { return std::isnan(a) ? b : a; });
}

}  // namespace

void Variadic::compute(Inputs inputs, Outputs outputs) const {
  with_wide_type(inputs[0].type(), [&]<class T>(T) {
    Tensor wide = Tensor::uninitialized(data_type_of<T>(), outputs[0].shape());
    const Tensor* result = inputs.data();
    for (const Tensor& input : inputs.subspan(1)) {
      zip<T>(*result, input, wide, [&](T a, T b) {
        if (kind == Kind::Min) return smaller(a, b);
        return kind == Kind::Max ? larger(a, b) : add(a, b);
      });
      result = &wide;
    }
    if (kind != Kind::Mean) return convert(*result, outputs[0]);
    map<T>(*result, outputs[0], [&](T sum) { return sum / static_cast<T>(inputs.size()); });
    if (outputs[0].type() == DataType::Float64) keep_equal_values(inputs, outputs[0]);
  });
}

DataType Where::output_type(InputTypes inputs, std::size_t /*index*/) const {
  expect_type(inputs[0], Types::Bool, "condition");
  return common_type(inputs.subspan(1), Types::Any);
}

void Where::infer(InputFacts inputs, OutputFacts outputs) const {
  outputs[0].shape = broadcast_all(inputs);
  if (outputs[0].type != DataType::Int64 && outputs[0].type != DataType::Int32) return;
  const std::vector<Dims> operands = symbolic_operands(inputs, outputs[0]);
  if (operands.empty()) return;
  Dims& sizes = outputs[0].contents.emplace(operands[0]);
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i].is_constant()) sizes[i] = operands[sizes[i] == 0 ? 2 : 1][i];
  }
}

void Where::compute(Inputs inputs, Outputs outputs) const {
  const Shape& shape = outputs[0].shape();
  const auto place = [&](const Tensor& input) {
    return Strided::dense(input.shape()).broadcast(shape);
  };
  const RowWalk walk({Strided::dense(shape), place(inputs[0]), place(inputs[1]), place(inputs[2])});
  const std::array sources = {inputs[0].bytes().data(), inputs[1].bytes().data(),
                              inputs[2].bytes().data()};
  std::byte* const result = outputs[0].bytes().data();
  with_element_size(outputs[0].type(), [&](auto size) {
    walk.for_each([&](RowWalk::Offsets offsets) {
      for (int64_t i = 0; i < walk.length(); ++i) {
        const auto at = [&](std::size_t input) {
          return offsets[input + 1] + (i * walk.step(input + 1));
        };
        const std::size_t chosen = sources[0][at(0)] != std::byte{0} ? 1 : 2;
        std::memcpy(result + ((offsets[0] + i) * size), sources[chosen] + (at(chosen) * size),
                    size);
      }
    });
  });
}

OpPtr make_bit_shift(const Attributes& attributes) {
  attributes.require<std::string>("direction");
  return std::make_shared<Binary>(
      choice<BinaryKind>(attributes, "direction",
                         {{"LEFT", BinaryKind::ShiftLeft}, {"RIGHT", BinaryKind::ShiftRight}}));
}

OpPtr make_mod(const Attributes& attributes) {
  return std::make_shared<Binary>(flag(attributes, "fmod") ? BinaryKind::FMod : BinaryKind::Mod);
}

}  // namespace ferrule::ops
