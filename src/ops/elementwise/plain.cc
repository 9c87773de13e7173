// The plain kernels of the element-wise functions.
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "base/errors.h"
#include "base/row_walk.h"
#include "ops/elementwise/elementwise.h"
#include "ops/loops.h"

namespace ferrule::ops {
namespace {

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
T remainder_of(Function function, T a, T b) {
  const T rest = is_minus_one(b) ? 0 : a % b;
  return function == Function::FMod || rest == 0 || (rest > 0) == (b > 0) ? rest : rest + b;
}

template <class T>
T integer_power(T base, T exponent) {
  if (std::cmp_less(exponent, 0)) base = divide(T{1}, base);
  T result = 1;
  for (auto rest = static_cast<std::uint64_t>(magnitude(exponent)); rest != 0; rest /= 2) {
    if (rest % 2 == 1) result = multiply(result, base);
    base = multiply(base, base);
  }
  return result;
}

bool is_in_word(std::uint64_t distance) { return distance < 64; }

template <class T>
void combine_integers(Function function, const Tensor& a, const Tensor& b, Tensor& y) {
  switch (function) {
    case Function::Pow:
      return zip<T>(a, b, y, [](T p, T q) { return integer_power(p, q); });
    case Function::And:
      return zip<T>(a, b, y, std::bit_and<T>());
    case Function::Or:
      return zip<T>(a, b, y, std::bit_or<T>());
    case Function::Xor:
      return zip<T>(a, b, y, std::bit_xor<T>());
    case Function::ShiftLeft:
      return zip<T>(a, b, y, [](T x, T n) { return is_in_word(n) ? x << n : 0; });
    case Function::ShiftRight:
      return zip<T>(a, b, y, [](T x, T n) { return is_in_word(n) ? x >> n : x >> 63 >> 1; });
    default:
      return zip<T>(a, b, y, [&](T p, T q) { return remainder_of(function, p, q); });
  }
}

template <class T>
void combine(Function function, const Tensor& a, const Tensor& b, Tensor& y) {
  switch (function) {
    case Function::Equal:
      return zip<T>(a, b, y, std::equal_to<T>());
    case Function::Less:
      return zip<T>(a, b, y, std::less<T>());
    case Function::LessOrEqual:
      return zip<T>(a, b, y, std::less_equal<T>());
    case Function::Add:
      return zip<T>(a, b, y, [](T p, T q) { return add(p, q); });
    case Function::Sub:
      return zip<T>(a, b, y, [](T p, T q) { return add(p, negate(q)); });
    case Function::Mul:
      return zip<T>(a, b, y, [](T p, T q) { return multiply(p, q); });
    case Function::Div:
      return zip<T>(a, b, y, [](T p, T q) { return divide(p, q); });
    case Function::Min:
      return zip<T>(a, b, y, [](T p, T q) { return smaller(p, q); });
    case Function::Max:
      return zip<T>(a, b, y, [](T p, T q) { return larger(p, q); });
    case Function::PRelu:
      return zip<T>(a, b, y, [](T x, T slope) { return x >= T{0} ? x : multiply(x, slope); });
    default:
      if constexpr (std::is_integral_v<T>) {
        combine_integers<T>(function, a, b, y);
      } else {
        zip<T>(a, b, y, [&](T p, T q) { return value_of({function}, p, q); });
      }
  }
}

/// Combines all the inputs in a wide type.
template <class T>
Tensor fold_inputs(Function function, Inputs inputs, const Shape& shape) {
  Tensor wide = Tensor::uninitialized(data_type_of<T>(), shape);
  const Tensor* so_far = inputs.data();
  for (const Tensor& input : inputs.subspan(1)) {
    combine<T>(function, *so_far, input, wide);
    so_far = &wide;
  }
  return *so_far;
}

template <class T>
void map_integers(const Operation& operation, const Tensor& x, Tensor& y) {
  switch (operation.function) {
    case Function::Abs:
      return map<T>(x, y, [](T p) { return magnitude(p); });
    case Function::Neg:
      return map<T>(x, y, [](T p) { return negate(p); });
    case Function::Sign:
      return map<T>(x, y, [](T p) { return p > 0 ? 1 : -static_cast<T>(p != 0); });
    case Function::Clamp:  // Only Relu takes integers.
      return map<T>(x, y, [](T p) { return larger(p, T{0}); });
    case Function::Not:
      return map<T>(x, y, [&](T p) { return x.type() == DataType::Bool ? p ^ 1 : ~p; });
    default:
      return map<double>(x, y, [&](double p) { return value_of(operation, p); });
  }
}

void map_floats(const Operation& operation, const Tensor& x, Tensor& y) {
  switch (operation.function) {
    case Function::IsNaN:
      return map<double>(x, y, [](double p) { return std::isnan(p); });
    case Function::IsInf:
      return map<double>(x, y, [&](double p) {
        return std::isinf(p) && (p < 0 ? operation.alpha : operation.beta) != 0;
      });
    default:
      return map<double>(x, y, [&](double p) { return value_of(operation, p); });
  }
}

template <class T>
void clip(Inputs inputs, Tensor& y) {
  using Limits = std::numeric_limits<T>;
  const T low = scalar<T>(inputs[1], Limits::has_infinity ? -Limits::infinity() : Limits::min());
  const T high = scalar<T>(inputs[2], Limits::has_infinity ? Limits::infinity() : Limits::max());
  map<T>(inputs[0], y, [&](T x) { return std::min(std::max(x, low), high); });
}

void compare_strings(const Tensor& a, const Tensor& b, Tensor& y) {
  const Tensor left = arrange(a, Strided::dense(a.shape()).broadcast(y.shape()));
  const Tensor right = arrange(b, Strided::dense(b.shape()).broadcast(y.shape()));
  std::ranges::transform(left.data<std::string_view>(), right.data<std::string_view>(),
                         y.data<bool>().begin(), std::equal_to());
}

void choose(Inputs inputs, Tensor& y) {
  const Shape& shape = y.shape();
  const auto place = [&](const Tensor& input) {
    return Strided::dense(input.shape()).broadcast(shape);
  };
  const RowWalk walk({Strided::dense(shape), place(inputs[0]), place(inputs[1]), place(inputs[2])});
  const std::array sources = {inputs[0].bytes().data(), inputs[1].bytes().data(),
                              inputs[2].bytes().data()};
  std::byte* const result = y.bytes().data();
  with_element_size(y.type(), [&](auto size) {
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

void compute_plainly(const Operation& operation, Inputs inputs, Tensor& y) {
  const Function function = operation.function;
  if (function == Function::Where) return choose(inputs, y);
  if (inputs[0].type() == DataType::String) return compare_strings(inputs[0], inputs[1], y);
  const DataType type = is_float(inputs.back().type()) ? inputs.back().type() : inputs[0].type();
  with_wide_type(type, [&]<class T>(T) {
    if (function == Function::Clip) return clip<T>(inputs, y);
    if (inputs.size() == 2) return combine<T>(function, inputs[0], inputs[1], y);
    if (operand_count(function) == 2)
      return convert(fold_inputs<T>(function, inputs, y.shape()), y);
    if constexpr (std::is_integral_v<T>) {
      map_integers<T>(operation, inputs[0], y);
    } else {
      map_floats(operation, inputs[0], y);
    }
  });
}

void Elementwise::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  if (swaps()) return compute_plainly(operation, std::array{inputs[1], inputs[0]}, outputs[0]);
  compute_plainly(operation, inputs, outputs[0]);
}

void Mean::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  map<double>(fold_inputs<double>(Function::Add, inputs, outputs[0].shape()), outputs[0],
              [&](double sum) { return sum / static_cast<double>(inputs.size()); });
  if (outputs[0].type() == DataType::Float64) keep_equal_values(inputs, outputs[0]);
}

}  // namespace ferrule::ops
