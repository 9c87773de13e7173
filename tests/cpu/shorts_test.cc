// Products in 16-bit integers, which Precision::Fast allows.
#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <map>

#include "cpu/layers.h"
#include "cpu/simd/routines.h"

namespace ferrule::testing {
namespace {

/// Of the largest output. Rounding both factors to float16 errs by about a third of this.
constexpr float kShortTolerance = 1e-3F;

class ShortTrial : public Trial {
 public:
  explicit ShortTrial(unsigned seed) : Trial(seed) { precision = Precision::Fast; }

  /// A matrix of `element(row, column)`.
  static Tensor matrix(int64_t rows, int64_t columns,
                       const std::function<float(int64_t, int64_t)>& element) {
    Tensor tensor(DataType::Float32, {rows, columns});
    for (int64_t i = 0; i < rows * columns; ++i) {
      tensor.data<float>()[i] = element(i / columns, i % columns);
    }
    return tensor;
  }

  float uniform() { return random.floats({1}).data<float>()[0]; }
};

void expect_ran_in_shorts(const std::set<std::string>& kernels, const Names& names) {
  if (!cpu::simd::supported_routines().back().has_fast_shorts) {
    // Floats run in their place, by whichever kernel suits floats best.
    EXPECT_THAT(kernels, ::testing::Each(::testing::Not(::testing::HasSubstr("int16"))));
    return;
  }
  for (const std::string& name : names) EXPECT_THAT(kernels, ::testing::Contains(name + " int16"));
}

/// Holds each output of a matrix to the largest one with the same `key(row, column)`.
void expect_close_by(const Trial& trial, const std::function<int64_t(int64_t, int64_t)>& key,
                     std::set<std::string>& kernels) {
  const Tensor plain = trial.plain_outputs()[0];
  const auto expected = plain.data<float>();
  const int64_t columns = plain.shape().back();
  std::map<int64_t, float> largest;
  const auto scale = [&](int64_t i) -> float& { return largest[key(i / columns, i % columns)]; };
  for (int64_t i = 0; i < std::ssize(expected); ++i) {
    scale(i) = std::max(scale(i), std::abs(expected[i]));
  }
  for (const std::vector<Tensor>& outputs : trial.tuned_outputs(kernels)) {
    const auto actual = outputs[0].data<float>();
    for (int64_t i = 0; i < std::ssize(expected); ++i) {
      ASSERT_NEAR(actual[i], expected[i], kShortTolerance * scale(i))
          << "seed " << trial.seed << ", element " << i;
    }
  }
}

int64_t by_row(int64_t row, int64_t /*column*/) { return row; }
int64_t by_column(int64_t /*row*/, int64_t column) { return column; }

TEST(Shorts, LinearOfAnySize) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 50; ++seed) {
    ShortTrial trial(seed);
    Random& random = trial.random;
    const int64_t depth = random.pick({32, 33, 47, 64, 77, 1025, 2100});
    const int64_t columns = random.pick({32, 40, 64, 99, 150});
    Shape shape{random.integer(1, 2),
                depth > 100 ? random.integer(1, 9) : random.pick({1, 13, 70, 290}), depth};
    const bool transposed = random.flip();
    std::string weights = trial.weights(transposed ? Shape{columns, depth} : Shape{depth, columns},
                                        weight_size(depth));
    if (transposed) shape.erase(shape.begin());
    std::string y = transposed
                        ? trial.node("Gemm", {trial.scattered(shape), weights}, {{"transB", 1}})
                        : trial.node("MatMul", {trial.scattered(shape), weights});
    if (random.flip()) y = trial.node("Add", {y, trial.weights({columns})});
    y = trial.activate(y);
    shape.back() = columns;
    if (random.flip()) y = trial.activate(trial.node("Add", {trial.scattered(shape), y}));
    trial.result(y, random.pick({0, -1}));
    trial.check(kernels, kShortTolerance);
  }
  expect_ran_in_shorts(kernels, {"linear"});
}

TEST(Shorts, ConvolutionOfAnyWindow) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 60; ++seed) {
    ShortTrial trial(seed);
    Random& random = trial.random;
    const std::size_t rank = random.pick({1, 2, 2, 2});
    const int64_t most = seed % 4 == 0 ? 1 : 4;
    add_conv(trial, {.batch = random.integer(1, 2),
                     .groups = random.pick({1, 1, 2}),
                     .inputs = most == 1 ? random.pick({48, 67}) : random.pick({3, 4, 19, 131}),
                     .outputs = random.pick({32, 48, 70}),
                     .picture = random_list(random, rank, 1, 17),
                     .kernel = random_list(random, rank, std::min<int64_t>(most, 2), most),
                     .strides = random_list(random, rank, 1, std::min<int64_t>(most, 3)),
                     .dilations = random_list(random, rank, 1, 2),
                     .pads = random_list(random, 2 * rank, 0, most - 1)});
    trial.check(kernels, kShortTolerance, false);
  }
  expect_ran_in_shorts(kernels, {"conv direct", "conv 1x1"});
}

TEST(Shorts, Winograd) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 28; ++seed) {
    ShortTrial trial(seed);
    Random& random = trial.random;
    const int64_t stride = seed % 14 == 0 ? 2 : 1;
    add_conv(trial,
             {.batch = stride == 1 ? random.pick({1, 1, 2}) : 1,
              .inputs = stride == 1 ? random.pick({32, 33, 64, 81}) : random.pick({128, 131}),
              .outputs = stride == 1 ? random.pick({32, 47, 112}) : 127,
              .picture = stride == 1 ? random_list(random, 2, 3, seed == 1 ? 60 : 18)
                                     : random_list(random, 2, 38, 41),
              .kernel = {3, 3},
              .strides = {stride, stride},
              .pads = random_list(random, 4, 0, 1)});
    trial.check(kernels, 2 * kShortTolerance);
  }
  expect_ran_in_shorts(kernels,
                       {"conv winograd 2x2", "conv winograd 4x4", "conv winograd 4x4 stride 2"});
}

TEST(Shorts, ConvBlock) {
  std::set<std::string> kernels;
  ShortTrial trial(0);
  std::string y =
      trial.node("Conv", {trial.scattered({1, 33, 45, 47}), trial.weights({83, 33, 1, 1})});
  y = trial.node("Conv", {trial.node("Relu", {y}), trial.weights({83, 1, 3, 3})}, {{"group", 83}});
  trial.result(trial.node("Conv", {y, trial.weights({37, 83, 1, 1})}), 1);
  trial.check(kernels, kShortTolerance);
  expect_ran_in_shorts(kernels, {"conv block"});
}

TEST(Shorts, ComputedOperands) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 10; ++seed) {
    ShortTrial trial(seed);
    Random& random = trial.random;
    const int64_t queries = random.pick({224, 231});
    const int64_t keys = seed == 0 ? 1100 : random.pick({49, 70, 128});
    const int64_t depth = random.pick({32, 49, 64});
    const Names qkv{trial.scattered({2, queries, depth}), trial.scattered({2, depth, keys}),
                    trial.scattered({2, keys, random.pick({32, 51, 80})})};
    const std::string mask = random.flip() ? trial.scattered({queries, keys}, -9, 0) : "";
    trial.result(add_attention(trial, qkv, mask, random.flip()), 2);
    trial.result(trial.node("MatMul", {trial.scattered({queries, keys}), qkv[2]}), 2);
    trial.check(kernels, kShortTolerance);
  }
  expect_ran_in_shorts(kernels, {"attention", "matmul"});
}

// A sum is largest where a row is a multiple of a column.
TEST(Shorts, NoSumOverflows) {
  std::set<std::string> kernels;
  for (const int64_t depth : {32, 33, 1023, 1024, 4096}) {
    ShortTrial trial(0);
    // All alike, or so many that dwarf the rest, with like or alternating signs. Each has a norm
    // near 1, so any sum that wrapped around would be off by about 2.
    const auto pattern = [&](int64_t which, int64_t k) {
      const std::array<int64_t, 6> large{depth, depth - 1, 1, 2, 4, 5};
      const bool is_negative = (which % 2 == 1) != (which >= 12 && k % 2 == 1);
      const bool is_large = (k + (depth / 6 * (which / 2 % 6))) % depth < large[which / 2 % 6];
      const float size = is_large ? 1 / std::sqrt(static_cast<float>(large[which / 2 % 6]))
                                  : 1e-3F * std::cos(static_cast<float>(k));
      return is_negative ? -size : size;
    };
    const Tensor weights =
        trial.matrix(depth, 48, [&](int64_t k, int64_t column) { return pattern(column, k); });
    trial.output(trial.node(
        "MatMul", {trial.feed(trial.matrix(24, depth, pattern)), trial.constant(weights)}));
    trial.check(kernels, kShortTolerance);
  }
  expect_ran_in_shorts(kernels, {"linear"});
}

TEST(Shorts, NoSumOfWindowsOverflows) {
  std::set<std::string> kernels;
  for (const int64_t channels : {3, 64}) {
    ShortTrial trial(0);
    const auto filled = [](const Shape& shape, float value) {
      return Tensor::from(shape, std::vector<float>(element_count(shape), value));
    };
    trial.output(trial.node("Conv", {trial.feed(filled({1, channels, 18, 18}, -0.7F)),
                                     trial.constant(filled({64, channels, 3, 3}, -0.3F))}));
    trial.check(kernels, kShortTolerance);
  }
  expect_ran_in_shorts(kernels, {"conv direct", "conv winograd 4x4"});
}

TEST(Shorts, EachRowHasTheRangeOfFloats) {
  std::set<std::string> kernels;
  for (const int64_t depth : {32, 64, 75}) {
    ShortTrial trial(depth);
    const Tensor x = trial.matrix(68, depth, [&](int64_t row, int64_t /*k*/) {
      return row == 0 ? 0 : trial.uniform() * std::pow(10.0F, static_cast<float>(row - 31));
    });
    trial.output(trial.node("MatMul", {trial.feed(x), trial.weights({depth, 40})}));
    expect_close_by(trial, by_row, kernels);
  }
  expect_ran_in_shorts(kernels, {"linear"});
}

TEST(Shorts, FeaturesAndOutputsMayHaveAnyUnits) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 12; ++seed) {
    ShortTrial trial(seed);
    // All differ, or one stands out.
    const auto units = [&](bool all_differ) {
      std::vector<float> sizes(64, 1);
      for (float& size : std::span(sizes).first(all_differ ? 64 : 1)) {
        size = std::pow(10.0F, static_cast<float>(trial.random.integer(-6, 6)));
      }
      return sizes;
    };
    const std::vector<float> in = units(seed % 2 == 0);
    const std::vector<float> out = units(seed % 4 < 2);
    const Tensor x =
        trial.matrix(30, 64, [&](int64_t /*row*/, int64_t k) { return trial.uniform() * in[k]; });
    const Tensor weights = trial.matrix(64, 64, [&](int64_t k, int64_t column) {
      return (k + column) % 9 == 0 ? 0 : trial.uniform() / in[k] * out[column];
    });
    trial.output(trial.node("MatMul", {trial.feed(x), trial.constant(weights)}));
    expect_close_by(trial, by_column, kernels);
  }
  expect_ran_in_shorts(kernels, {"linear"});
}

TEST(Shorts, AnInputThatAnOutputIgnoresTakesNoneOfItsDigits) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 6; ++seed) {
    ShortTrial trial(seed);
    // A bank of filters, or one input that half the outputs ignore.
    const Tensor weights = trial.matrix(200, 80, [&](int64_t k, int64_t column) {
      const bool reads = seed < 3 ? std::abs(k - (2 * column)) < 4 : k > 0 || column % 2 == 0;
      return reads ? trial.uniform() : 0;
    });
    const Tensor x = trial.matrix(230, 200, [&](int64_t /*row*/, int64_t k) {
      return trial.uniform() * (k == 0 ? 1e6F : 1);
    });
    const auto as_picture = [&](const std::string& matrix, const Shape& shape) {
      return trial.node("Reshape", {matrix, trial.integers(shape)});
    };
    std::string y;
    if (seed % 3 < 2) {
      y = trial.node(
          "MatMul", {trial.feed(x), seed % 3 == 0 ? trial.constant(weights) : trial.feed(weights)});
    } else {
      const std::string filters = trial.node("Transpose", {trial.constant(weights)});
      y = as_picture(trial.node("Conv", {as_picture(trial.feed(x), {230, 200, 1}),
                                         as_picture(filters, {80, 200, 1})}),
                     {230, 80});
    }
    trial.output(y);
    expect_close_by(trial, by_column, kernels);
  }
}

TEST(Shorts, WholeWeightsGiveExactCounts) {
  std::set<std::string> kernels;
  ShortTrial trial(0);
  const auto whole = [&](const Shape& shape, int64_t least) {
    Tensor tensor(DataType::Float32, shape);
    for (float& x : tensor.data<float>()) x = static_cast<float>(trial.random.integer(least, 3));
    return tensor;
  };
  trial.output(
      trial.node("MatMul", {trial.feed(whole({9, 256}, 0)), trial.constant(whole({256, 64}, 1))}));
  trial.output(trial.node(
      "Conv", {trial.feed(whole({1, 32, 18, 18}, 0)), trial.constant(whole({32, 32, 3, 3}, 1))}));
  trial.check(kernels, 0);
}

TEST(Shorts, QueriesAndKeysMayHaveAnyUnits) {
  std::set<std::string> kernels;
  ShortTrial trial(0);
  const auto unit = [](int64_t k) { return k < 4 ? 1000 : (k < 8 ? 0.001F : 1); };
  const Names qkv{trial.feed(trial.matrix(
                      230, 64, [&](int64_t, int64_t k) { return trial.uniform() / unit(k); })),
                  trial.feed(trial.matrix(
                      64, 70, [&](int64_t k, int64_t) { return trial.uniform() * unit(k); })),
                  trial.scattered({70, 64})};
  trial.output(add_attention(trial, qkv, "", false));
  trial.check(kernels, kShortTolerance);
  expect_ran_in_shorts(kernels, {"attention"});
}

TEST(Shorts, AMaskedKeyMayBeHuge) {
  std::set<std::string> kernels;
  ShortTrial trial(0);
  const auto size = [](int64_t key) { return key % 7 == 0 ? 1e30F : 1; };
  const Names qkv{trial.scattered({230, 64}),
                  trial.feed(trial.matrix(
                      64, 70, [&](int64_t, int64_t key) { return trial.uniform() * size(key); })),
                  trial.feed(trial.matrix(
                      70, 64, [&](int64_t key, int64_t) { return trial.uniform() * size(key); }))};
  const Tensor mask = trial.matrix(1, 70, [&](int64_t /*row*/, int64_t key) {
    return size(key) > 1 ? -std::numeric_limits<float>::infinity() : 0;
  });
  trial.output(add_attention(trial, qkv, trial.feed(mask), false));
  trial.check(kernels, kShortTolerance);
  expect_ran_in_shorts(kernels, {"attention"});
}

TEST(Shorts, OutliersStayInTheirWindowsAndStayOutliers) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 18; ++seed) {
    ShortTrial trial(seed);
    const int64_t side = seed % 3 == 0 ? 1 : 3;
    const int64_t inputs = seed % 3 == 1 ? 3 : 64;
    Tensor x = trial.random.floats({1, inputs, 18, 18});
    const float outlier = std::array{NAN, kInfinity, -kInfinity, -1e36F, 1e20F, 1e6F}[seed / 3];
    for (int spot = 0; spot < 3; ++spot) {
      x.data<float>()[trial.random.integer(0, std::ssize(x) - 1)] = outlier;
    }
    trial.output(
        trial.node("Conv", {trial.feed(x), trial.weights({64, inputs, side, side}, 0.1F)}));
    // The output's channels lie apart, so each pixel is a column here.
    const Tensor plain = trial.plain_outputs()[0];
    const auto expected = plain.data<float>();
    const std::size_t pixels = expected.size() / 64;
    std::vector<float> largest(pixels);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      largest[i % pixels] = std::max(largest[i % pixels], std::abs(expected[i]));
    }
    for (const std::vector<Tensor>& outputs : trial.tuned_outputs(kernels)) {
      for (std::size_t i = 0; i < expected.size(); ++i) {
        const float actual = outputs[0].data<float>()[i];
        ASSERT_EQ(std::isfinite(actual), std::isfinite(expected[i])) << seed << ", " << i;
        if (!std::isfinite(actual)) continue;
        ASSERT_NEAR(actual, expected[i], 2 * kShortTolerance * largest[i % pixels])
            << seed << ", " << i;
      }
    }
  }
  expect_ran_in_shorts(kernels, {"conv 1x1", "conv direct", "conv winograd 4x4"});
}

}  // namespace
}  // namespace ferrule::testing
