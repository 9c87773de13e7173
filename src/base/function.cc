#include "base/function.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace ferrule {
namespace {

// std::max and std::min keep a NaN in their first operand.
double clamped(double x, double low, double high) { return std::min(std::max(x, low), high); }
double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

double gelu_tanh(double x) {
  // (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel in the negative tail.
  constexpr double kRootOfTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * sigmoid(2 * kRootOfTwoOverPi * (x + (0.044715 * x * x * x)));
}

double shrink(double x, double threshold, double bias) {
  if (x < -threshold) return x + bias;
  return x > threshold ? x - bias : 0;
}

double floored_remainder(double x, double y) {
  const double rest = std::fmod(x, y);
  if (rest == 0) return y > 0 ? 0.0 : -0.0;
  return (rest > 0) == (y > 0) ? rest : rest + y;
}

}  // namespace

double value_of(const Operation& operation, double x, double y) {
  using enum Function;
  const double alpha = operation.alpha;
  const double beta = operation.beta;
  // clang-format off
  switch (operation.function) {
    case Clamp: return clamped(x, alpha, beta);
    case LeakyRelu: return x < 0 ? alpha * x : x;
    case Sigmoid: return sigmoid(x);
    case HardSigmoid: return clamped((alpha * x) + beta, 0, 1);
    case Tanh: return std::tanh(x);
    case Swish: return x * sigmoid(alpha * x);
    case HardSwish: return x * clamped((alpha * x) + beta, 0, 1);
    case Gelu: return x / 2 * std::erfc(-x / std::numbers::sqrt2);
    case GeluTanh: return gelu_tanh(x);
    case Abs: return std::abs(x);
    case Neg: return -x;
    case Sign: return x == 0 || std::isnan(x) ? x : std::copysign(1.0, x);
    case Floor: return std::floor(x);
    case Ceil: return std::ceil(x);
    case Round: return std::rint(x);
    case Sqrt: return std::sqrt(x);
    case Reciprocal: return 1 / x;
    case Exp: return std::exp(x);
    case Log: return std::log(x);
    case Expm1: return std::expm1(x);
    case Log1p: return std::log1p(x);
    case Erf: return std::erf(x);
    case Sin: return std::sin(x);
    case Cos: return std::cos(x);
    case Tan: return std::tan(x);
    case Asin: return std::asin(x);
    case Acos: return std::acos(x);
    case Atan: return std::atan(x);
    case Sinh: return std::sinh(x);
    case Cosh: return std::cosh(x);
    case Asinh: return std::asinh(x);
    case Acosh: return std::acosh(x);
    case Atanh: return std::atanh(x);
    case ThresholdedRelu: return x > alpha ? x : 0;
    case Elu: return beta * (x < 0 ? alpha * std::expm1(x) : x);
    case Celu: return x < 0 ? alpha * std::expm1(x / alpha) : x;
    case Softplus: return softplus(x);
    case Softsign: return x / (1 + std::abs(x));
    case Mish: return x * std::tanh(softplus(x));
    case Shrink: return shrink(x, alpha, beta);
    case Pow: return y == 2 ? x * x : std::pow(x, y);
    case Mod: return floored_remainder(x, y);
    case FMod: return std::fmod(x, y);
    default: return x;
  }
  // clang-format on
}

}  // namespace ferrule
