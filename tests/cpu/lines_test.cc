// The kernels that fold or rescale lines, in any layout.
#include <cmath>
#include <limits>

#include "cpu/trial.h"
#include "ops/elements.h"

namespace ferrule::testing {
namespace {

using std::int64_t;

/// With lines that are short or long, few or many, and now and then cut into pieces.
Shape shape_of_lines(Random& random, int64_t rank) {
  Shape shape(rank);
  for (int64_t& size : shape) size = random.pick({1, 2, 3, 9});
  shape[random.integer(0, rank - 1)] = random.pick({8, 17, 40});
  int64_t& longest = shape[random.integer(0, rank - 1)];
  longest = 1;
  longest =
      std::min<int64_t>(random.pick({1, 4, 25, 70, 600, 20'000}), 40'000 / element_count(shape));
  return shape;
}

/// Now and then it has a NaN and infinities, if it may.
std::string scattered_as(Trial& trial, DataType type, const Shape& shape, float low, float high,
                         bool may_be_odd = false) {
  return trial.scattered_from(shape, [&](const Shape& stored) {
    Tensor floats = trial.random.floats(stored, low, high);
    constexpr float kHuge = std::numeric_limits<float>::infinity();
    for (const float odd : {kHuge, -kHuge, std::numeric_limits<float>::quiet_NaN()}) {
      if (may_be_odd && trial.random.integer(0, 3) == 0)
        floats.data<float>()[trial.random.integer(0, std::ssize(floats) - 1)] = odd;
    }
    Tensor result(type, stored);
    ops::convert(floats, result);
    return result;
  });
}

/// float64 is compared as float32, which may differ by a tolerance.
void comparable_result(Trial& trial, const std::string& y, DataType type) {
  if (type == DataType::Float32) return trial.result(y, 0);
  trial.output(type == DataType::Float64 ? trial.node("Cast", {y}, {{"to", 1}}) : y);
}

Shape some_axes(Random& random, int64_t rank) {
  Shape axes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (random.flip() || (axes.empty() && axis + 1 == rank)) axes.push_back(axis);
  }
  return axes;
}

void expect_only_tuned(const std::set<std::string>& kernels, const std::string& name) {
  EXPECT_THAT(kernels, ::testing::Contains(name));
  EXPECT_THAT(kernels, ::testing::Each(::testing::Not(::testing::StartsWith("plain"))));
}

TEST(Lines, ReduceAnyAxesAndType) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 300; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const DataType type = random.pick({DataType::Float32, DataType::Float32, DataType::Float32,
                                       DataType::Float64, DataType::Int32, DataType::Int64,
                                       DataType::UInt8, DataType::Int8, DataType::Bool});
    std::string kind = random.pick({"Min", "Max"});
    if (element_size(type) > 1)
      kind = random.pick({"Sum", "Mean", "Min", "Max", "Prod", "L1", "SumSquare"});
    const bool is_float = ops::is_float(type);
    if (is_float && seed % 3 == 0) kind = random.pick({"L2", "LogSum", "LogSumExp"});
    const int64_t rank = random.integer(1, 4);
    const Shape shape = shape_of_lines(random, rank);
    const float most = is_float ? 1.01F : element_size(type) > 1 ? 2e9F : 127;
    const float least = is_float && (kind == "Prod" || kind == "LogSum") ? 0.99F : -most;
    const std::string x = type == DataType::Bool
                              ? trial.node("Less", {trial.scattered(shape),
                                                    trial.scalar(kind == "Max" ? -0.9F : 0.9F)})
                              : scattered_as(trial, type, shape, least, most, is_float);
    const Shape axes = some_axes(random, rank);
    const std::string list =
        seed % 5 == 0 ? trial.feed(Tensor::from({std::ssize(axes)}, axes)) : trial.integers(axes);
    const int64_t keeps = std::ssize(axes) == rank || seed % 5 == 0 ? 1 : random.integer(0, 1);
    comparable_result(trial, trial.node("Reduce" + kind, {x, list}, {{"keepdims", keeps}}), type);
    trial.check(kernels, 1e-6F);
  }
  expect_only_tuned(kernels, "reduce");
}

TEST(Lines, MeansOfEqualValuesOutlastTheirSums) {
  std::set<std::string> kernels;
  Trial trial(0);
  const auto mean = [&](auto value) {
    const std::string x = trial.feed(Tensor::from({7, 3, 11}, std::vector(231, value)));
    trial.output(trial.node("ReduceMean", {x, trial.integers({0, 2})}));
  };
  for (const double value : {0.1, -1e4 / 3, 1.7e308}) mean(value);
  for (const int64_t value : {INT64_MAX, INT64_MIN, INT64_MAX / 70}) mean(value);
  trial.check(kernels);
  expect_only_tuned(kernels, "reduce");
}

TEST(Lines, ProductsOutlastTheirLanes) {
  std::set<std::string> kernels;
  Trial trial(0);
  Tensor x(DataType::Float32, {2, 40'000});
  for (std::size_t i = 0; i < 40'000; ++i) {
    x.data<float>()[i] = i == 0 ? 0 : 100;
    x.data<float>()[40'000 + i] = i % 2 == 0 ? 2 : 0.5F;
  }
  trial.output(trial.node("ReduceProd", {trial.feed(x), trial.integers({1})}));
  for (const std::vector<Tensor>& outputs : trial.tuned_outputs(kernels))
    EXPECT_THAT(outputs[0].data<float>(), ::testing::ElementsAre(0, 1));
}

TEST(Lines, NormsKeepTheSmallestAndTheLargest) {
  std::set<std::string> kernels;
  Trial trial(0);
  const Tensor floats = Tensor::from<float>({2, 2}, {0x1p33F, 0x1.8p-80F, 0x1p127F, 0});
  const Tensor doubles = Tensor::from<double>({2, 2}, {0x3p-700, 0x4p-700, 0x3p700, 0x4p700});
  trial.output(trial.node("LpNormalization", {trial.feed(floats)}));
  trial.output(trial.node("LpNormalization", {trial.feed(doubles)}));
  std::vector<std::vector<Tensor>> all = trial.tuned_outputs(kernels);
  all.push_back(trial.plain_outputs());
  for (const std::vector<Tensor>& outputs : all) {
    EXPECT_THAT(outputs[0].data<float>(), ::testing::ElementsAre(1, 0x1.8p-113F, 1, 0));
    EXPECT_THAT(outputs[1].data<double>(), ::testing::ElementsAre(0.6, 0.8, 0.6, 0.8));
  }
}

TEST(Lines, RunningTotals) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 100; ++seed) {
    Trial trial(seed, 26);
    Random& random = trial.random;
    const DataType type =
        random.pick({DataType::Float32, DataType::Float64, DataType::Int32, DataType::Int64});
    const int64_t rank = random.integer(1, 3);
    const bool is_float = ops::is_float(type);
    const std::string x = scattered_as(trial, type, shape_of_lines(random, rank),
                                       is_float ? 0.99F : -2e9F, is_float ? 1.01F : 2e9F);
    const std::string axis =
        trial.constant(Tensor::from<int64_t>({}, {random.integer(-rank, rank - 1)}));
    trial.output(
        trial.node(random.pick({"CumSum", "CumProd"}), {x, axis},
                   {{"exclusive", random.integer(0, 1)}, {"reverse", random.integer(0, 1)}}));
    trial.check(kernels, 0);
  }
  expect_only_tuned(kernels, "cumulative");
}

TEST(Lines, RescaleAlongAnyAxis) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 150; ++seed) {
    Trial trial(seed, seed % 5 == 0 ? 12 : 20);
    Random& random = trial.random;
    const DataType type = random.pick({DataType::Float32, DataType::Float32, DataType::Float64});
    const int64_t rank = random.integer(1, 4);
    const std::string kind = random.pick({"Softmax", "LogSoftmax", "LpNormalization"});
    std::vector<Attribute> attributes{{"axis", random.integer(-rank, rank - 1)}};
    float size = random.pick({1.0F, 100.0F});
    if (kind == "LpNormalization") {
      attributes.emplace_back("p", random.integer(1, 2));
      size = random.pick({0.0F, 1e-40F, 1e-11F, 1.0F, 1e9F, 1e38F});
    }
    const Shape shape = shape_of_lines(random, rank);
    const std::string x = seed % 5 == 0 ? trial.feed(random.floats(shape, -size, size))
                                        : scattered_as(trial, type, shape, -size, size, true);
    comparable_result(trial, trial.node(kind, {x}, attributes),
                      seed % 5 == 0 ? DataType::Float32 : type);
    trial.check(kernels, 1e-6F);
  }
  for (const char* name : {"softmax", "log softmax", "lp norm"}) expect_only_tuned(kernels, name);
}

TEST(Lines, StandardizeInAnyLayoutAndFarFromZero) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 150; ++seed) {
    Trial trial(seed, seed % 4 == 0 ? 18 : 21);
    Random& random = trial.random;
    const int64_t rank = random.integer(2, 5);
    Shape shape = shape_of_lines(random, rank);
    const float low = random.pick({-2.0F, 40000.0F});
    const int64_t groups = shape[1];
    if (seed % 3 == 1) shape[1] *= random.integer(1, 4);
    const std::string x =
        scattered_as(trial, DataType::Float32, shape, low, low + 4, seed % 7 == 0);
    const Shape weights{seed % 4 == 0 ? groups : shape[1]};
    if (seed % 3 == 0) {
      trial.result(
          trial.node("InstanceNormalization", {x, trial.weights(weights), trial.weights(weights)}),
          1);
    } else if (seed % 3 == 1) {
      trial.result(
          trial.node("GroupNormalization", {x, trial.weights(weights), trial.weights(weights)},
                     {{"num_groups", groups}}),
          1);
    } else {
      trial.result(
          trial.node("MeanVarianceNormalization", {x}, {{"axes", some_axes(random, rank)}}), 1);
    }
    trial.check(kernels, 1e-6F);
  }
  for (const char* name : {"instance norm", "group norm", "mean variance norm"})
    expect_only_tuned(kernels, name);
}

TEST(Lines, LayerNormOverSeveralAxes) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 20; ++seed) {
    Trial trial(seed);
    const Shape shape = shape_of_lines(trial.random, 4);
    const int64_t axis = trial.random.integer(0, 2);
    const Shape row(shape.begin() + axis, shape.end());
    trial.result(trial.node("LayerNormalization",
                            {trial.scattered(shape), trial.weights(row), trial.weights(row)},
                            {{"axis", axis}}),
                 -1);
    trial.check(kernels);
  }
  expect_only_tuned(kernels, "layer norm");
}

TEST(Lines, LayerNormWithScalesForEachItemAndItsStatistics) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 60; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const Shape shape = shape_of_lines(random, random.integer(2, 4));
    const auto weights = [&] {
      Shape sizes = shape;
      for (int64_t& size : std::span(sizes).first(sizes.size() - 1))
        size = random.flip() ? size : 1;
      return trial.scattered(sizes);
    };
    const Names inputs{trial.scattered(shape, 3, 9), weights(), weights()};
    Names outputs{"y", "mean", "inverse"};
    outputs.resize(random.integer(1, 3));
    trial.named_node("LayerNormalization", inputs, outputs, {{"epsilon", 0.1F}});
    for (const std::string& output : outputs) trial.output(output);
    trial.check(kernels);
  }
  expect_only_tuned(kernels, "layer norm");
}

TEST(Lines, LayerNormWithOneScaleForAll) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 60; ++seed) {
    Trial trial(seed);
    const int64_t rank = trial.random.integer(2, 4);
    Names operands{trial.scattered(shape_of_lines(trial.random, rank), 300, 304),
                   trial.scalar(1.5F)};
    if (trial.random.flip()) operands.push_back(trial.weights({1}));
    trial.result(
        trial.node("LayerNormalization", operands, {{"axis", trial.random.integer(1, rank - 1)}}),
        0);
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, ::testing::Contains("mean variance norm"));
}

TEST(Lines, LocalResponse) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 30; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const float size = random.pick({10.0F, 1e38F});
    const Shape shape{random.integer(1, 2), random.pick({1, 3, 20}), random.pick({1, 5, 30}), 23};
    trial.result(
        trial.node("LRN", {scattered_as(trial, DataType::Float32, shape, -size, size, true)},
                   {{"size", random.pick({1, 4, 5, INT32_MAX})},
                    {"alpha", random.pick({1e-4F, 3.0F})},
                    {"beta", random.pick({0.5F, 0.75F, 2.0F})}}),
        1);
    trial.check(kernels, 1e-6F);
  }
  expect_only_tuned(kernels, "local response");
}

TEST(Lines, Losses) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 12; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const int64_t items = random.pick({1, 300});
    const int64_t places = random.pick({1, 37});
    trial.output(trial.node(
        random.pick({"SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"}),
        {trial.scattered({items, 5, places}),
         scattered_as(trial, DataType::Int64, {items, places}, 0, 4.9F),
         trial.constant(random.floats({5}, 1, 2))},
        {{"ignore_index", 2}, {"reduction", std::string(random.pick({"mean", "sum", "none"}))}}));
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, ::testing::Contains("log softmax"));
}

TEST(Lines, ScalesPerChannelAndInBlocks) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 120; ++seed) {
    Trial trial(seed, 21);
    Random& random = trial.random;
    const DataType type =
        random.pick({DataType::UInt8, DataType::Int8, DataType::Int16, DataType::UInt16});
    const int64_t rank = random.integer(1, 3);
    const Shape shape = shape_of_lines(random, rank);
    const int64_t axis = random.integer(0, rank - 1);
    const int64_t block = random.pick({0, 0, 3, 32, INT32_MAX});
    Shape sizes{shape[axis]};
    if (block > 0) {
      sizes = shape;
      sizes[axis] = ceil_divide(shape[axis], block);
    }
    const std::string scale = trial.scattered(sizes, 0.01F, 0.02F);
    const std::string zero = random.flip() ? scattered_as(trial, type, sizes, 0, 100) : "";
    const std::vector<Attribute> attributes{{"axis", axis}, {"block_size", block}};
    const std::string x = scattered_as(trial, DataType::Float32, shape, -3, 3, true);
    trial.output(trial.node("QuantizeLinear", {x, scale, zero}, attributes));
    const std::string codes = scattered_as(
        trial, zero.empty() && seed % 2 == 0 ? DataType::Int32 : type, shape, -4e4F, 4e4F);
    trial.result(trial.node("DequantizeLinear", {codes, scale, zero}, attributes), 0);
    trial.check(kernels, 0);
  }
  for (const char* name : {"quantize", "dequantize"}) expect_only_tuned(kernels, name);
}

}  // namespace
}  // namespace ferrule::testing
