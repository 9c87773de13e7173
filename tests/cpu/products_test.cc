// Convolutions, linear layers and attention.
#include <cmath>
#include <limits>

#include "cpu/layers.h"

namespace ferrule::testing {
namespace {

using std::int64_t;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::IsSupersetOf;
using ::testing::Not;

TEST(Conv, AnyWindow) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 150; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const std::size_t rank = random.pick({1, 2, 2, 2});
    add_conv(trial, {.batch = random.integer(1, 2),
                     .groups = random.pick({1, 1, 2, 3}),
                     .inputs = random.pick({1, 2, 3, 5, 16, 19}),
                     .outputs = random.pick({1, 2, 8, 17, 48, 70}),
                     .picture = random_list(random, rank, 1, 21),
                     .kernel = random_list(random, rank, 1, 4),
                     .strides = random_list(random, rank, 1, 3),
                     .dilations = random_list(random, rank, 1, 2),
                     .pads = random_list(random, 2 * rank, 0, 3)});
    trial.check(kernels, 1e-5F, false);
  }
  EXPECT_THAT(kernels, IsSupersetOf({"conv direct", "conv narrow"}));
  EXPECT_THAT(kernels, Not(Contains(HasSubstr("winograd"))));
}

TEST(Conv, OneByOne) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 60; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    add_conv(trial, {.batch = random.integer(1, 3),
                     .inputs = random.pick({2, 4, 7, 32, 33, 600}),
                     .outputs = random.pick({1, 15, 16, 24, 80, 131}),
                     .picture = {random.integer(1, 4), random.pick({1, 5, 13, 50})},
                     .kernel = {1, 1}});
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, Contains("conv 1x1"));
}

TEST(Conv, Depthwise) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 100; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    add_conv(trial, {.batch = random.integer(1, 2),
                     .groups = random.pick({1, 3, 16, 21, 40}),
                     .picture = random_list(random, 2, 1, 36),
                     .kernel = {random.integer(1, 5), random.pick({1, 2, 3, 3, 5, 7})},
                     .strides = random_list(random, 2, 1, 2),
                     .dilations = {random.integer(1, 2), random.pick({1, 1, 1, 2})},
                     .pads = random_list(random, 4, 0, 3)});
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, Contains("conv depthwise"));
}

TEST(Conv, NarrowAlongLongRows) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 30; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    add_conv(trial,
             {.batch = random.integer(1, 2),
              .groups = random.pick({1, 1, 2}),
              .inputs = random.pick({8, 11}),
              .outputs = random.pick({3, 8, 20}),
              .picture = {random.integer(1, 5), random.integer(30, 130)},
              .kernel = {random.integer(1, 2), random.integer(2, 4)},
              .strides = random_list(random, 2, 1, 2),
              .dilations = {1, random.integer(1, 5)},
              .pads = {random.integer(0, 1), random.integer(0, 12), 0, random.integer(0, 12)}});
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, Contains("conv narrow"));
}

TEST(Conv, SmallGroups) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 50; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const int64_t width = random.pick({2, 4, 8, 16});
    add_conv(trial, {.groups = random.pick({2, 5, 9}),
                     .inputs = width,
                     .outputs = width,
                     .picture = random_list(random, 2, 1, 24),
                     .kernel = {random.integer(1, 3), 3},
                     .strides = random_list(random, 2, 1, 2),
                     .dilations = {random.integer(1, 2), 1},
                     .pads = random_list(random, 4, 0, 2)});
    trial.check(kernels, 1e-5F, false);
  }
  EXPECT_THAT(kernels, Contains("conv small groups"));
}

TEST(Conv, Winograd) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 70; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const int64_t stride = seed % 7 == 0 ? 2 : 1;
    add_conv(trial, {.batch = random.pick({1, 1, 2}),
                     .inputs = stride == 1 ? random.pick({16, 33, 64}) : random.pick({64, 99}),
                     .outputs = stride == 1 ? random.pick({16, 47, 112}) : random.pick({80, 127}),
                     .picture = stride == 1 ? random_list(random, 2, 3, 18)
                                            : random_list(random, 2, 36, 41),
                     .kernel = {3, 3},
                     .strides = {stride, stride},
                     .pads = random_list(random, 4, 0, 2)});
    trial.check(kernels, 2e-5F);
  }
  EXPECT_THAT(kernels, IsSupersetOf({"conv winograd 2x2", "conv winograd 4x4",
                                     "conv winograd 4x4 stride 2"}));
}

TEST(Conv, NarrowGroupsAreBundled) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 40; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    add_conv(trial, {.batch = random.integer(1, 2),
                     .groups = random.pick({2, 6, 8}),
                     .inputs = random.pick({1, 4, 7, 16}),
                     .outputs = random.pick({2, 4, 7, 16}),
                     .picture = random_list(random, 2, 6, 18),
                     .kernel = {3, 3},
                     .strides = Shape(2, random.pick({1, 1, 2})),
                     .pads = random_list(random, 4, 0, 1)});
    trial.check(kernels, 2e-5F);
  }
  EXPECT_THAT(kernels, Contains("conv bundled groups"));
}

TEST(Conv, WinogradOverManyBlocks) {
  std::set<std::string> kernels;
  Trial trial(1);
  add_conv(trial, {.inputs = 32, .outputs = 32, .picture = {61, 83}, .kernel = {3, 3}});
  add_conv(trial, {.inputs = 261, .outputs = 70, .picture = {18, 18}, .kernel = {3, 3}});
  trial.check(kernels, 2e-5F);
  EXPECT_THAT(kernels, Contains("conv winograd 4x4"));
}

TEST(Conv, PaddingAloneGivesTheBias) {
  std::set<std::string> kernels;
  for (const int64_t groups : {1, 16}) {
    Trial trial(0);
    add_conv(trial, {.groups = groups,
                     .inputs = 16 / groups,
                     .outputs = 16 / groups,
                     .picture = {0, 5},
                     .kernel = {3, 3},
                     .pads = {2, 1, 2, 1}});
    trial.check(kernels);
  }
}

TEST(Conv, ComputedWeights) {
  std::set<std::string> kernels;
  for (const int64_t groups : {1, 2, 6}) {
    Trial trial(0);
    trial.result(trial.node("Conv",
                            {trial.scattered({2, 6, 7, 9}), trial.scattered({6, 6 / groups, 3, 2}),
                             trial.scattered({6})},
                            {{"group", groups}}),
                 1);
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, Contains("conv, packed in the run"));
}

TEST(Conv, DepthwiseAlongALongLine) {
  std::set<std::string> kernels;
  for (const int64_t stride : {1, 2}) {
    Trial trial(0);
    add_conv(trial, {.batch = 2,
                     .groups = 35,
                     .picture = {1501},
                     .kernel = {5},
                     .strides = {stride},
                     .pads = {2, 1}});
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, Contains("conv depthwise"));
}

TEST(SharedWeights, ServeEachFormThatReadsThem) {
  std::set<std::string> kernels;
  Trial trial(0);
  const std::string filters = trial.weights({64, 64, 3, 3}, weight_size(576));
  const std::string matrix = trial.weights({20, 20});
  for (const int64_t side : {3, 8, 16, 16, 41}) {
    const Attribute strides{"strides", Shape(2, side > 16 ? 2 : 1)};
    trial.output(trial.node(
        "Conv", {trial.scattered({1, 64, side, side}), filters, trial.weights({64})}, {strides}));
    trial.output(trial.node("Gemm", {trial.scattered({side, 20}), matrix}, {{"transB", side % 2}}));
  }
  trial.check(kernels, 2e-5F);
  EXPECT_THAT(kernels,
              IsSupersetOf({"conv direct", "conv winograd 4x4", "conv winograd 4x4 stride 2"}));
}

TEST(MatMul, StandsInForAGemmOfComputedMatrices) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 12; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    trial.output(trial.node("Gemm",
                            {trial.scattered({9, 9}), trial.scattered({9, 9}),
                             seed % 3 == 0 ? "" : trial.scattered({9})},
                            {{"transA", random.integer(0, 1)},
                             {"transB", random.integer(0, 1)},
                             {"alpha", random.pick({1.0F, -2.0F})},
                             {"beta", random.pick({0.0F, 1.0F, 0.5F})}}));
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, Contains("matmul"));
}

TEST(ConvTranspose, AnyWindow) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 80; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const std::size_t rank = random.integer(1, 2);
    Shape input = random_list(random, rank, 5, rank == 1 ? 300 : 9);
    Shape weights = random_list(random, rank, 1, 5);
    const int64_t groups = random.pick({1, 1, 3});
    input.insert(input.begin(), {random.integer(1, 2), groups * random.pick({1, 3, 20})});
    weights.insert(weights.begin(), {input[1], random.pick({1, 5, 16, 23})});
    Names operands{trial.scattered(input), trial.weights(weights)};
    if (random.flip()) operands.push_back(trial.weights({groups * weights[1]}));
    const Shape strides = random_list(random, rank, 1, 4);
    Shape extra;
    for (const int64_t stride : strides) extra.push_back(random.integer(0, stride - 1));
    trial.result(trial.node("ConvTranspose", operands,
                            {{"strides", strides},
                             {"dilations", random_list(random, rank, 1, 2)},
                             {"pads", random_list(random, 2 * rank, 0, 2)},
                             {"group", groups},
                             {"output_padding", extra}}),
                 1);
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, Contains("conv transposed"));
}

TEST(Linear, AnySize) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 100; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const int64_t depth = random.pick({1, 3, 32, 77, 1100});
    const int64_t columns = random.pick({1, 7, 16, 40, 64, 99, 150});
    Shape shape = random_list(random, random.integer(0, 2), 1, depth > 100 ? 7 : 19);
    shape.push_back(depth);
    std::string y = trial.node(
        "MatMul", {trial.scattered(shape), trial.weights({depth, columns}, weight_size(depth))});
    if (random.flip()) y = trial.node("Add", {y, trial.weights({columns})});
    y = trial.activate(y);
    shape.back() = columns;
    if (shape.size() > 1 && random.flip()) shape[0] = 1;
    if (random.flip()) y = trial.activate(trial.node("Add", {trial.scattered(shape), y}));
    trial.result(y, random.pick({0, -1}));
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, Contains("linear"));
}

TEST(Linear, TransposedWeightsAndManyRows) {
  std::set<std::string> kernels;
  Trial trial(0);
  trial.output(
      trial.node("Gemm", {trial.scattered({701, 37}), trial.weights({83, 37})}, {{"transB", 1}}));
  const std::string pairs =
      trial.node("MatMul", {trial.scattered({90, 2, 7}), trial.weights({7, 19})});
  trial.output(trial.node("Add", {pairs, trial.scattered({2, 19})}));
  trial.check(kernels);
  EXPECT_THAT(kernels, Contains("linear"));
}

TEST(Linear, OneRowOfManyPanels) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 30; ++seed) {
    Trial trial(seed);
    const int64_t depth = trial.random.pick({1, 9, 530});
    const int64_t width = trial.random.integer(30, 1100);
    std::string y = trial.node(
        "MatMul", {trial.scattered({1, depth}), trial.weights({depth, width}, weight_size(depth))});
    y = trial.activate(trial.node("Add", {y, trial.weights({width})}));
    trial.result(trial.activate(trial.node("Add", {y, trial.scattered({1, width})})), 1);
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, Contains("linear"));
}

TEST(MatMul, AnySize) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 80; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const int64_t depth = random.pick({0, 1, 9, 64, 530});
    Shape a{random.pick({1, 2}), random.pick({1, 3}), random.integer(1, random.pick({2, 30})),
            depth};
    Shape b{random.pick({1, 3}), depth, random.pick({1, 5, 32, 90, 300})};
    if (random.integer(0, 7) == 0) (random.flip() ? a : b) = {depth};
    trial.result(trial.node("MatMul", {trial.scattered(a), trial.scattered(b)}), -1);
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, Contains("matmul"));
}

TEST(MatMul, OfAFewRowsSumsAlikeHoweverTheColumnsAreShared) {
  std::set<std::string> kernels;
  for (const int64_t columns : {130, 300, 600, 2100}) {
    Trial trial(1);
    trial.output(
        trial.node("MatMul", {trial.feed(trial.random.floats({columns < 500 ? 1 : 2, 300})),
                              trial.feed(trial.random.floats({300, columns}))}));
    trial.check(kernels);
  }
}

TEST(Attention, AnySize) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 80; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const int64_t heads = random.integer(1, 3);
    const int64_t queries = random.pick({1, 2, 7, 25, 60});
    const int64_t keys = random.pick({1, 3, 16, 37, 70});
    const int64_t depth = random.pick({1, 8, 33});
    const Names qkv{trial.scattered({2, heads, queries, depth}),
                    trial.scattered({2, random.pick({int64_t{1}, heads}), depth, keys}),
                    trial.scattered({2, heads, keys, random.pick({1, 19, 32, 80})})};
    const Shape mask{random.integer(1, 2), 1, random.pick({int64_t{1}, queries}),
                     random.pick({int64_t{1}, keys, keys})};
    const std::string masked = random.flip() ? trial.scattered(mask, -9, 0) : "";
    trial.result(add_attention(trial, qkv, masked, random.flip()), random.integer(1, 3));
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, Contains("attention"));
}

TEST(Attention, AWhollyMaskedRowIsNaNUnlessGuarded) {
  constexpr float kHidden = -std::numeric_limits<float>::infinity();
  std::set<std::string> kernels;
  for (const bool guarded : {false, true}) {
    Trial trial(0);
    const Names qkv{trial.scattered({2, 4}), trial.scattered({4, 2}), trial.scattered({2, 3})};
    const Tensor mask = Tensor::from<float>({2, 2}, {kHidden, kHidden, 0, kHidden});
    trial.output(add_attention(trial, qkv, trial.feed(mask), guarded));
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, Contains("attention"));
}

}  // namespace
}  // namespace ferrule::testing
