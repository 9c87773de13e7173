// Element-wise programs: single operators, fused chains and epilogues, against the plain kernels.
#include <cmath>
#include <limits>

#include "cpu/trial.h"
#include "ops/elements.h"

namespace ferrule::testing {
namespace {

using std::int64_t;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;
using Limits = std::numeric_limits<double>;
using enum DataType;

constexpr std::array kIntegerTypes = {Int8, UInt8, Int16, UInt16, Int32, UInt32, Int64, UInt64};
constexpr std::array kUsualTypes = {Int8,   UInt8, Int16,   UInt16,   Int32,   UInt32, Int64,
                                    UInt64, Bool,  Float16, BFloat16, Float32, Float64};

Tensor tensor_of(DataType type, const Shape& shape, const std::vector<double>& values) {
  Tensor tensor(type, shape);
  ops::store<double>(values, tensor);
  return tensor;
}

/// Small numbers, the ends of each type's range, and those that floats treat specially.
Tensor edgy(Random& random, DataType type, const Shape& shape, bool avoids_zero = false) {
  std::vector<double> values(element_count(shape));
  for (double& value : values) {
    const double edge =
        std::ldexp(1.0, random.pick({7, 8, 15, 16, 24, 31, 32, 53, 63, 64})) + random.pick({-1, 0});
    value = random.pick({static_cast<double>(random.integer(-70, 70)),
                         static_cast<double>(random.integer(-999, 999)) / 64, edge,
                         random.pick({0.0, 1.0, 0.5, 2.5, 1e-40, 6e-8, 65520.0, Limits::infinity(),
                                      Limits::quiet_NaN()})});
    if (random.flip()) value = -value;
  }
  Tensor tensor = tensor_of(type, shape, values);
  if (!avoids_zero) return tensor;
  std::vector<int64_t> integers = ops::widen<int64_t>(tensor);
  std::ranges::replace(integers, 0, -1);
  ops::store<int64_t>(integers, tensor);
  return tensor;
}

/// Expects each element within `tolerance` of its own size, plus `floor`. Without them, the same.
void expect_each_close(const Trial& trial, const Names& labels, double tolerance = 0,
                       double floor = 0) {
  std::set<std::string> kernels;
  const std::vector<Tensor> expected = trial.plain_outputs();
  for (const std::vector<Tensor>& outputs : trial.tuned_outputs(kernels)) {
    for (std::size_t i = 0; i < expected.size(); ++i) {
      if (!ops::is_float(expected[i].type())) {
        EXPECT_TRUE(same_bits(outputs[i], expected[i])) << labels[i] << ", seed " << trial.seed;
        continue;
      }
      const std::vector<double> got = ops::widen<double>(outputs[i]);
      const std::vector<double> want = ops::widen<double>(expected[i]);
      for (std::size_t k = 0; k < want.size(); ++k) {
        const bool is_near = std::isfinite(want[k]) &&
                             std::abs(got[k] - want[k]) <= (tolerance * std::abs(want[k])) + floor;
        if (is_near || got[k] == want[k] || (std::isnan(got[k]) && std::isnan(want[k]))) continue;
        ADD_FAILURE() << labels[i] << " gives " << std::setprecision(17) << got[k] << " for "
                      << want[k] << " at " << k << ", seed " << trial.seed;
        break;
      }
    }
  }
  EXPECT_THAT(kernels, Not(Contains(StartsWith("plain"))));
}

/// Now and then large enough to be shared among threads.
Shape whole_shape(Random& random) {
  Shape shape(random.integer(1, 4));
  for (int64_t& size : shape) size = random.pick({1, 2, 3, 5, 17});
  shape[random.integer(0, std::ssize(shape) - 1)] = random.pick({1, 4, 16, 37, 70, 300});
  if (shape.size() < 3 && random.flip()) shape.back() = random.pick({1024, 1030, 4100});
  return shape;
}

std::string broadcast_operand(Trial& trial, const Shape& whole, DataType type,
                              bool avoids_zero = false) {
  Random& random = trial.random;
  Shape shape(whole.begin() + (random.flip() ? 0 : random.integer(0, std::ssize(whole))),
              whole.end());
  for (int64_t& size : shape) size = random.integer(0, 4) == 0 ? 1 : size;
  if (random.integer(0, 7) == 0) return trial.constant(edgy(random, type, {}, avoids_zero));
  return trial.scattered_from(
      shape, [&](const Shape& stored) { return edgy(random, type, stored, avoids_zero); });
}

TEST(Elementwise, ExactFunctionsOfEachType) {
  unsigned seed = 0;
  for (const DataType type : kUsualTypes) {
    Trial trial(++seed);
    const bool is_integer = ops::is_integer(type);
    const auto feed = [&](DataType of, bool avoids_zero = false) {
      return trial.feed(edgy(trial.random, of, {3000}, avoids_zero));
    };
    const Names in{feed(type), feed(type), feed(type, is_integer), feed(Bool)};
    Names labels;
    const auto add = [&](const std::string& name, const Names& inputs, const auto&... attribute) {
      labels.push_back(name + " of " + std::string(type_name(type)));
      trial.output(trial.node(name, inputs, {attribute...}));
    };
    const auto add_all = [&](const Names& names, const Names& inputs) {
      for (const std::string& name : names) add(name, inputs);
    };
    for (const DataType to : kUsualTypes) {
      const bool rounds_twice = (to == BFloat16 && element_size(type) > 2 && type != Float32) ||
                                (to == Float16 && type == Float64);
      if (!rounds_twice) add("Cast", {in[0]}, Attribute{"to", static_cast<int64_t>(to)});
    }
    add("Equal", {in[0], in[1]});
    add("Where", {in[3], in[0], in[1]});
    if (type == Bool) {
      add("Not", {in[0]});
      add_all({"And", "Or", "Xor"}, {in[0], in[1]});
    } else {
      add_all({"Abs", "Neg", "Sign", "Relu", "Shrink"}, {in[0]});
      add_all({"Add", "Sub", "Mul", "Min", "Max", "PRelu", "Less", "LessOrEqual", "Greater",
               "GreaterOrEqual"},
              {in[0], in[1]});
      add_all({"Div", "Mod"}, {in[0], in[2]});
      add("Mod", {in[0], in[2]}, Attribute{"fmod", 1});
      add("Clip", {in[0], "", trial.feed(tensor_of(type, {1, 1}, {9}))});
    }
    if (is_integer) {
      add("BitwiseNot", {in[0]});
      add_all({"BitwiseAnd", "BitwiseOr", "BitwiseXor"}, {in[0], in[1]});
      for (const char* way : {"LEFT", "RIGHT"})
        add("BitShift", {in[0], in[1]}, Attribute{"direction", way});
    } else if (type != Bool) {
      add_all({"Floor", "Ceil", "Round", "Sqrt", "Reciprocal", "ThresholdedRelu", "IsNaN", "IsInf"},
              {in[0]});
      add("IsInf", {in[0]}, Attribute{"detect_negative", 0});
    }
    expect_each_close(trial, labels);
  }
}

/// From -85 to 85, most densely near zero, and then the extremes.
std::vector<double> arguments() {
  std::vector<double> xs{0,
                         1e-20,
                         -1e-20,
                         1,
                         -1,
                         88.7,
                         -87,
                         1000,
                         4095,
                         4097,
                         -123456,
                         9e7,
                         1e9,
                         1e10,
                         -1e10,
                         3e38,
                         -3e38,
                         Limits::infinity(),
                         Limits::quiet_NaN()};
  for (int i = -4000; i <= 4000; ++i) xs.push_back(std::sinh(i / 780.0));
  return xs;
}

void expect_digits(const Names& names, DataType type, std::vector<double> xs, double tolerance,
                   double floor) {
  Trial trial(0, 24);
  const std::string x = trial.feed(tensor_of(type, {std::ssize(xs)}, xs));
  for (const std::string& name : names) trial.output(trial.node(name, {x}));
  expect_each_close(trial, names, tolerance, floor);
}

TEST(Elementwise, FunctionsKeepTheirDigits) {
  std::vector<double> xs = arguments();
  xs.push_back(-Limits::infinity());
  const Names relative{"Exp",      "Erf",      "Log",   "Elu",   "Selu",     "Celu",
                       "Softplus", "Softsign", "Asin",  "Acos",  "Atan",     "Sinh",
                       "Cosh",     "Asinh",    "Acosh", "Atanh", "LeakyRelu"};
  expect_digits(relative, Float32, xs, 5e-7, 0);
  expect_digits({"Tan", "Tanh"}, Float32, xs, 1e-6, 0);
  expect_digits({"Mish"}, Float32, arguments(), 5e-7, 0);
  // These have zeros between floats, where only an absolute error can be asked for.
  expect_digits({"Sin", "Cos"}, Float32, xs, 5e-7, 1e-10);
  expect_digits(relative, Float64, xs, 1e-15, 0);
  expect_digits({"Sigmoid", "Tanh", "Sin", "Cos", "Tan", "Gelu"}, Float64, xs, 1e-15, 0);
}

TEST(Elementwise, PowersKeepTheirDigits) {
  std::vector<double> xs = arguments();
  xs.insert(xs.end(), {1e-40, -0.0, -Limits::infinity()});
  Trial trial(0);
  const std::string x = trial.feed(tensor_of(Float32, {std::ssize(xs)}, xs));
  Names labels;
  for (const double exponent : {0.0, 0.3, -0.5, 1.0, -1.0, 2.0, 2.2, 3.0, 4.0, -7.0, 7.9, 31.0,
                                1e10, Limits::infinity(), Limits::quiet_NaN()}) {
    const std::string number = trial.constant(tensor_of(Float32, {}, {exponent}));
    trial.output(trial.node("Pow", {x, number}));
    trial.output(trial.node("Pow", {number, x}));
    labels.insert(labels.end(),
                  {"to " + std::to_string(exponent), "of " + std::to_string(exponent)});
  }
  trial.output(trial.node("Pow", {x, trial.feed(tensor_of(Int64, {}, {5}))}));
  labels.emplace_back("to an integer");
  expect_each_close(trial, labels, 1e-6, 2e-45);
}

TEST(Elementwise, ActivationsAreAccurateIntoTheirTails) {
  const std::vector<double> xs = arguments();
  Trial trial(0, 24);
  const std::string x = trial.feed(tensor_of(Float32, {std::ssize(xs)}, xs));
  for (const char* type : {"Sigmoid", "Swish", "Tanh", "Gelu"}) trial.output(trial.node(type, {x}));
  trial.output(trial.node("Gelu", {x}, {{"approximate", "tanh"}}));
  std::set<std::string> kernels;
  const std::vector<Tensor> expected = trial.plain_outputs();
  for (const std::vector<Tensor>& outputs : trial.tuned_outputs(kernels)) {
    for (std::size_t i = 0; i < expected.size(); ++i) {
      for (std::size_t k = 0; k < xs.size(); ++k) {
        const double want = expected[i].data<float>()[k];
        const double got = outputs[i].data<float>()[k];
        if (got == want || (std::isnan(got) && std::isnan(want))) continue;
        // Relative to the value; in a tail that fades to zero, absolute and fading with it.
        const double allowed =
            (1e-6 * std::abs(want)) + std::min(1e-7, 1e-3 * std::sqrt(std::abs(want))) + 1e-20;
        ASSERT_NEAR(got, want, allowed) << "function " << i << " at " << xs[k];
      }
    }
  }
}

TEST(Elementwise, ActivationsKeepNaNAndReachTheirLimits) {
  const std::vector<double> xs{Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity()};
  expect_digits({"Relu", "Sigmoid", "HardSigmoid"}, Float32, xs, 0, 0);
  expect_digits({"HardSwish"}, Float32, {xs[0], xs[1]}, 0, 0);
}

/// Every step rounds correctly, so a fused chain gives the bits of its operators.
TEST(Elementwise, ChainsOfAnyTypesLayoutsAndBroadcasts) {
  for (unsigned seed = 0; seed < 250; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const Shape whole = whole_shape(random);
    DataType type = random.pick({Float32, Float32, Float64, Int64, Int32, UInt8, Int16});
    Names values{trial.scattered_from(
        whole, [&](const Shape& stored) { return edgy(random, type, stored); })};
    const auto operand = [&] {
      return random.flip() ? broadcast_operand(trial, whole, type)
                           : values[random.integer(0, std::ssize(values) - 1)];
    };
    for (int64_t step = random.pick({1, 1, 2, 4, 9, 20}); step > 0; --step) {
      const std::string last = values.back();
      switch (random.integer(0, 7)) {
        case 0:
          type = random.pick({Float32, Float64, Int64, Int32, UInt8});
          values = {trial.node("Cast", {last}, {{"to", static_cast<int64_t>(type)}})};
          break;
        case 1: {
          std::string condition =
              trial.node(random.pick({"Less", "Equal", "GreaterOrEqual"}), {last, operand()});
          if (random.flip())
            condition = trial.node("Xor", {condition, broadcast_operand(trial, whole, Bool)});
          values.push_back(trial.node("Where", {condition, operand(), operand()}));
          break;
        }
        case 2:
          values.push_back(trial.node(random.pick({"Neg", "Abs", "Relu"}), {last}));
          break;
        case 3:
          values.push_back(trial.node(
              "Div", {last, broadcast_operand(trial, whole, type, ops::is_integer(type))}));
          break;
        case 4:
          values.push_back(trial.node(random.pick({"Min", "Max"}), {operand(), last, operand()}));
          break;
        default:
          values.push_back(trial.node(random.pick({"Add", "Sub", "Mul"}), {operand(), last}));
      }
    }
    if (random.integer(0, 3) == 0)
      trial.output(trial.node("Neg", {values[random.integer(0, std::ssize(values) - 1)]}));
    trial.result(values.back(), random.pick({0, -1}));
    expect_each_close(trial, {"the first output", "the second output"});
  }
}

TEST(Elementwise, SumsOfProductsOverShortAndLongRows) {
  for (unsigned seed = 0; seed < 120; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const Shape whole{random.pick({1, 3, 11}), random.pick({5, 32, 1024, 1030, 8200})};
    Names values{trial.scattered(whole)};
    const auto operand = [&] {
      return random.flip() ? broadcast_operand(trial, whole, Float32)
                           : values[random.integer(0, std::ssize(values) - 1)];
    };
    for (int64_t step = random.pick({1, 1, 2}); step > 0; --step) {
      Names terms{trial.node("Mul", {values.back(), operand()})};
      if (random.integer(0, 3) == 0) values.push_back(terms[0]);
      terms.push_back(random.flip() ? trial.node("Mul", {operand(), values.back()}) : operand());
      if (random.flip()) std::swap(terms[0], terms[1]);
      values.push_back(trial.node(random.pick({"Add", "Sub"}), terms));
      if (random.flip()) values.push_back(trial.node("Relu", {values.back()}));
    }
    trial.result(values.back(), 0);
    expect_each_close(trial, {"the result"});
  }
}

TEST(Elementwise, DivisionByZeroIsAnError) {
  for (const DataType type : kIntegerTypes) {
    for (const int64_t length : {3, 1000}) {
      std::vector<double> divisors(length, 2);
      divisors[length / 2] = 0;
      Trial trial(0);
      const std::string x = trial.feed(tensor_of(type, {length}, divisors));
      trial.output(trial.node(
          "Neg", {trial.node(length == 3 ? "Div" : "Mod", {trial.node("Abs", {x}), x})}));
      std::set<std::string> kernels;
      EXPECT_THAT([&] { trial.tuned_outputs(kernels); },
                  ::testing::ThrowsMessage<Error>(
                      HasSubstr(length == 3 ? "(Div): an integer is divided by zero"
                                            : "(Mod): an integer is divided by zero")));
    }
  }
}

TEST(Elementwise, MeansOfEqualValuesAreThoseValues) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 30; ++seed) {
    Trial trial(seed);
    const Shape shape = whole_shape(trial.random);
    Names inputs{trial.scattered(shape), trial.scattered(shape),
                 trial.scattered({trial.random.flip() ? shape.back() : 1})};
    trial.result(trial.node("Mean", inputs), 0);
    trial.check(kernels, 1e-6F);
    Trial equal(seed);
    equal.output(equal.node(
        "Mean", Names(equal.random.integer(2, 9), equal.scattered(shape, -3e37F, 3e37F))));
    equal.check(kernels, 0);
  }
  EXPECT_THAT(kernels, Contains("mean"));
}

TEST(Elementwise, TakesALoneBatchNormalization) {
  std::set<std::string> kernels;
  for (const Shape& shape : {Shape{2, 35, 9, 11}, {1, 3, 20}, {70, 5}, {1, 18, 3, 4, 5}}) {
    Trial trial(0);
    const Shape list{shape[1]};
    const std::string normal =
        trial.node("BatchNormalization",
                   {trial.scattered(shape), trial.weights(list), trial.weights(list),
                    trial.weights(list), trial.constant(trial.random.floats(list, 1, 2))});
    trial.output(trial.node("Relu", {normal}));
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, ::testing::IsSubsetOf({"chain of 3", "copy"}));
}

TEST(Elementwise, ChainsBecomeEpilogues) {
  for (unsigned seed = 0; seed < 90; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const int64_t channels = random.pick({3, 16, 40, 64, 264});
    const int64_t kernel = random.pick({0, 1, 3});
    const bool is_depthwise = kernel == 3 && random.flip();
    const int64_t inputs = is_depthwise ? channels : random.pick({5, 32});
    const Shape shape =
        kernel == 0 ? Shape{random.pick({1, 29}), channels} : Shape{1, channels, 9, 13};
    std::string y =
        kernel == 0
            ? trial.node("MatMul", {trial.scattered({shape[0], inputs}),
                                    trial.weights({inputs, channels}, 0.3F)})
            : trial.node(
                  "Conv",
                  {trial.scattered({1, inputs, 9, 13}),
                   trial.weights({channels, is_depthwise ? 1 : inputs, kernel, kernel}, 0.2F)},
                  {{"pads", Shape(4, kernel / 2)}, {"group", is_depthwise ? channels : 1}});
    if (random.flip()) y = trial.node("Relu", {y});
    const std::string other = trial.scattered(shape);
    if (seed % 3 == 0) {
      y = trial.node("Mish", {trial.node("Add", {y, other})});
    } else if (seed % 3 == 1) {
      y = trial.node("Mul", {y, trial.node("Sigmoid", {other})});
    } else {
      const std::string is_low =
          trial.node("Not", {trial.node("Greater", {other, trial.scalar(0.25F)})});
      y = trial.node("Where", {is_low, trial.node("Sin", {y}), trial.node("Abs", {y})});
    }
    trial.output(y);
    std::set<std::string> kernels;
    trial.check(kernels);
    EXPECT_THAT(kernels, Contains(::testing::EndsWith(" + chain"))) << "seed " << seed;
  }
}

}  // namespace
}  // namespace ferrule::testing
