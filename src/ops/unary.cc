#include "ops/unary.h"

#include <numbers>

#include "ops/loops.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

using UnaryKind = Unary::Kind;

struct Definition {
  UnaryKind kind;
  std::string_view name;
  double (*function)(double x, double alpha, double beta);
};

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return larger(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }
double unit_clip(double x) { return smaller(larger(x, 0.0), 1.0); }
double elu(double x, double alpha) { return x < 0 ? alpha * std::expm1(x) : x; }

template <class T>
T sign(T x) {
  if (x == 0 || is_nan(x)) return x;
  return x > 0 ? 1 : static_cast<T>(-1);
}

double gelu_tanh(double x) {
  // (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel in the negative tail.
  constexpr double kRootOfTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * sigmoid(2 * kRootOfTwoOverPi * (x + (0.044715 * x * x * x)));
}

double shrink(double x, double threshold, double bias) {
  if (x < -threshold) return x + bias;
  return x > threshold ? x - bias : 0;
}

#define FERRULE_UNARY(kind, expression)                                                       \
  Definition {                                                                                \
    UnaryKind::kind, #kind,                                                                   \
        [](double x, [[maybe_unused]] double alpha, [[maybe_unused]] double beta) -> double { \
          return expression;                                                                  \
        }                                                                                     \
  }

constexpr auto kDefinitions = std::to_array({
    FERRULE_UNARY(Abs, std::abs(x)),
    FERRULE_UNARY(Neg, -x),
    FERRULE_UNARY(Sign, sign(x)),
    FERRULE_UNARY(Floor, std::floor(x)),
    FERRULE_UNARY(Ceil, std::ceil(x)),
    FERRULE_UNARY(Round, std::rint(x)),
    FERRULE_UNARY(Sqrt, std::sqrt(x)),
    FERRULE_UNARY(Reciprocal, 1 / x),
    FERRULE_UNARY(Exp, std::exp(x)),
    FERRULE_UNARY(Log, std::log(x)),
    FERRULE_UNARY(Expm1, std::expm1(x)),
    FERRULE_UNARY(Log1p, std::log1p(x)),
    FERRULE_UNARY(Erf, std::erf(x)),
    FERRULE_UNARY(Sin, std::sin(x)),
    FERRULE_UNARY(Cos, std::cos(x)),
    FERRULE_UNARY(Tan, std::tan(x)),
    FERRULE_UNARY(Asin, std::asin(x)),
    FERRULE_UNARY(Acos, std::acos(x)),
    FERRULE_UNARY(Atan, std::atan(x)),
    FERRULE_UNARY(Sinh, std::sinh(x)),
    FERRULE_UNARY(Cosh, std::cosh(x)),
    FERRULE_UNARY(Tanh, std::tanh(x)),
    FERRULE_UNARY(Asinh, std::asinh(x)),
    FERRULE_UNARY(Acosh, std::acosh(x)),
    FERRULE_UNARY(Atanh, std::atanh(x)),
    FERRULE_UNARY(Relu, larger(x, 0.0)),
    FERRULE_UNARY(LeakyRelu, x < 0 ? alpha * x : x),
    FERRULE_UNARY(ThresholdedRelu, x > alpha ? x : 0),
    FERRULE_UNARY(Sigmoid, sigmoid(x)),
    FERRULE_UNARY(HardSigmoid, unit_clip((alpha * x) + beta)),
    FERRULE_UNARY(HardSwish, (x * unit_clip((x / 6) + 0.5))),
    FERRULE_UNARY(Swish, (x * sigmoid(alpha * x))),
    FERRULE_UNARY(Gelu, x / 2 * std::erfc(-x / std::numbers::sqrt2)),
    FERRULE_UNARY(GeluTanh, gelu_tanh(x)),
    FERRULE_UNARY(Elu, elu(x, alpha)),
    FERRULE_UNARY(Selu, (beta * elu(x, alpha))),
    FERRULE_UNARY(Celu, x < 0 ? alpha * std::expm1(x / alpha) : x),
    FERRULE_UNARY(Softplus, softplus(x)),
    FERRULE_UNARY(Softsign, x / (1 + std::abs(x))),
    FERRULE_UNARY(Mish, (x * std::tanh(softplus(x)))),
    FERRULE_UNARY(Shrink, shrink(x, alpha, beta)),
});

#undef FERRULE_UNARY

const Definition& definition(UnaryKind kind) {
  return *std::ranges::find(kDefinitions, kind, &Definition::kind);
}

bool is_exact_on_integers(UnaryKind kind) {
  return kind == UnaryKind::Abs || kind == UnaryKind::Neg || kind == UnaryKind::Sign ||
         kind == UnaryKind::Relu;
}

template <class T>
T on_integer(UnaryKind kind, T x) {
  switch (kind) {
    case UnaryKind::Abs:
      return magnitude(x);
    case UnaryKind::Neg:
      return negate(x);
    case UnaryKind::Sign:
      return sign(x);
    default:
      return larger(x, T{0});
  }
}

class BitwiseNot final : public Op {
 public:
  std::string_view name() const override { return "BitwiseNot"; }
  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    return common_type(inputs, Types::Integer);
  }
  void infer(InputFacts inputs, OutputFacts outputs) const override {
    outputs[0].shape = inputs[0]->shape;
  }
  void compute(Inputs inputs, Outputs outputs) const override {
    map<int64_t>(inputs[0], outputs[0], [](int64_t x) { return ~x; });
  }
};

class IsInf final : public Op {
 public:
  IsInf(bool negative, bool positive) : negative_(negative), positive_(positive) {}

  std::string_view name() const override { return "IsInf"; }
  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    common_type(inputs, Types::FloatOrFloat8);
    return DataType::Bool;
  }
  void infer(InputFacts inputs, OutputFacts outputs) const override {
    outputs[0].shape = inputs[0]->shape;
  }
  void compute(Inputs inputs, Outputs outputs) const override {
    map<double>(inputs[0], outputs[0],
                [&](double x) { return std::isinf(x) && (x < 0 ? negative_ : positive_); });
  }

 private:
  bool negative_;
  bool positive_;
};

}  // namespace

std::string_view Unary::name() const { return definition(kind).name; }

DataType Unary::output_type(InputTypes inputs, std::size_t /*index*/) const {
  const bool takes_integers =
      is_exact_on_integers(kind) || kind == Kind::Erf || kind == Kind::Shrink;
  return common_type(inputs, takes_integers ? Types::Number : Types::Float);
}

void Unary::infer(InputFacts inputs, OutputFacts outputs) const {
  outputs[0].shape = inputs[0]->shape;
}

void Unary::compute(Inputs inputs, Outputs outputs) const {
  const auto function = definition(kind).function;
  with_wide_type(is_exact_on_integers(kind) ? inputs[0].type() : DataType::Float64,
                 [&]<class T>(T) {
                   if constexpr (std::is_integral_v<T>) {
                     map<T>(inputs[0], outputs[0], [&](T x) { return on_integer(kind, x); });
                   } else {
                     map<T>(inputs[0], outputs[0], [&](T x) { return function(x, alpha, beta); });
                   }
                 });
}

DataType Clip::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return common_type(inputs, Types::Number);
}

void Clip::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_scalar(inputs[1], "min");
  expect_scalar(inputs[2], "max");
  outputs[0].shape = inputs[0]->shape;
}

void Clip::compute(Inputs inputs, Outputs outputs) const {
  with_wide_type(inputs[0].type(), [&]<class T>(T) {
    using Limits = std::numeric_limits<T>;
    const T low = scalar<T>(inputs[1], Limits::has_infinity ? -Limits::infinity() : Limits::min());
    const T high = scalar<T>(inputs[2], Limits::has_infinity ? Limits::infinity() : Limits::max());
    map<T>(inputs[0], outputs[0], [&](T x) { return std::min(std::max(x, low), high); });
  });
}

DataType Not::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return common_type(inputs, Types::Bool);
}

void Not::infer(InputFacts inputs, OutputFacts outputs) const {
  outputs[0].shape = inputs[0]->shape;
}

void Not::compute(Inputs inputs, Outputs outputs) const {
  map<int64_t>(inputs[0], outputs[0], [](int64_t x) { return x == 0; });
}

DataType IsNaN::output_type(InputTypes inputs, std::size_t /*index*/) const {
  common_type(inputs, Types::FloatOrFloat8);
  return DataType::Bool;
}

void IsNaN::infer(InputFacts inputs, OutputFacts outputs) const {
  outputs[0].shape = inputs[0]->shape;
}

void IsNaN::compute(Inputs inputs, Outputs outputs) const {
  map<double>(inputs[0], outputs[0], [](double x) { return std::isnan(x); });
}

OpPtr make_unary(UnaryKind kind, const Attributes& attributes) {
  float alpha = 0;
  float beta = 0;
  switch (kind) {
    case UnaryKind::LeakyRelu:
      alpha = attributes.get("alpha", 0.01F);
      break;
    case UnaryKind::ThresholdedRelu:
    case UnaryKind::Swish:
    case UnaryKind::Elu:
    case UnaryKind::Celu:
      alpha = attributes.get("alpha", 1.0F);
      break;
    case UnaryKind::HardSigmoid:
      alpha = attributes.get("alpha", 0.2F);
      beta = attributes.get("beta", 0.5F);
      break;
    case UnaryKind::Selu:
      alpha = attributes.get("alpha", 1.67326319F);
      beta = attributes.get("gamma", 1.05070102F);
      break;
    case UnaryKind::Shrink:
      alpha = attributes.get("lambd", 0.5F);
      beta = attributes.get("bias", 0.0F);
      break;
    case UnaryKind::Gelu:
      kind = choice<UnaryKind>(attributes, "approximate",
                               {{"none", UnaryKind::Gelu}, {"tanh", UnaryKind::GeluTanh}});
      break;
    default:
      break;
  }
  return std::make_shared<Unary>(kind, alpha, beta);
}

OpPtr make_bitwise_not(const Attributes& /*attributes*/) { return std::make_shared<BitwiseNot>(); }

OpPtr make_is_inf(const Attributes& attributes) {
  return std::make_shared<IsInf>(flag(attributes, "detect_negative", true),
                                 flag(attributes, "detect_positive", true));
}

}  // namespace ferrule::ops
