#include <cmath>

#include "gpu/product_rig.h"
#include "support/conv_sizes.h"

namespace ferrule::testing {
namespace {

using ::testing::Contains;
using ::testing::IsSupersetOf;

/// With a random bias, residual and activations.
Problem random_conv(Random& random, const ConvSizes& sizes) {
  const auto [input, weights, output, depth] = shapes_of(sizes);
  const bool has_residual = random.flip();
  const ops::Conv conv({.strides = sizes.strides, .dilations = sizes.dilations, .pads = sizes.pads},
                       sizes.groups);
  return {.op = std::make_shared<ops::FusedConv>(conv, random_epilogue(random, has_residual)),
          .operands = {random.floats(input), random_weights(random, weights, depth),
                       random.flip() ? random.floats({weights[0]}) : Tensor(),
                       has_residual ? random.floats(output) : Tensor()},
          .constants = {1, 2},
          .has_pictures = true};
}

ConvSizes any_window(Random& random) {
  const std::size_t rank = random.pick({1, 2, 2, 2});
  return {.batch = random.integer(1, 2),
          .groups = random.pick({1, 1, 2, 3}),
          .inputs = random.pick({2, 3, 4, 5, 12, 16}),
          .outputs = random.pick({1, 4, 8, 17, 36}),
          .picture = random_sizes(random, rank, 1, rank == 1 ? 90 : 11),
          .kernel = random_sizes(random, rank, 1, 3),
          .strides = random_sizes(random, rank, 1, 3),
          .dilations = random_sizes(random, rank, 1, 2),
          .pads = random_sizes(random, 2 * rank, 0, 2)};
}

TEST(GpuConv, AnyWindowOnEachTile) {
  for_each_tile([](Rig& rig) {
    for_each_seed(
        24, [&](Random& random) { rig.check(random_conv(random, any_window(random)), random); });
  });
}

TEST(GpuConv, StoredHalvesOnEachTile) {
  for_each_half_tile([](Rig& rig) {
    for_each_seed(10, [&](Random& random) {
      ConvSizes sizes = any_window(random);
      if (random.flip()) {
        sizes.inputs = random.pick({8, 24});
        sizes.outputs = random.pick({8, 40});
      }
      rig.check(random_conv(random, sizes), random);
    });
  });
}

TEST(GpuConv, StoredHalvesGoRoundEveryStage) {
  for_each_half_tile([](Rig& rig) {
    for_each_seed(3, [&](Random& random) {
      const ConvSizes sizes{
          .inputs = 56, .outputs = 24, .picture = {5, 7}, .kernel = {3, 3}, .pads = {1, 1, 1, 1}};
      rig.check(random_conv(random, sizes), random);
    });
  });
}

TEST(GpuConv, SeveralTilesEachWay) {
  for_each_tile([](Rig& rig) {
    for_each_seed(3, [&](Random& random) {
      const ConvSizes sizes{.inputs = random.pick({3, 8}),
                            .outputs = rig.driver->only_tile->columns + random.pick({4, 7}),
                            .picture = {11, 13},
                            .kernel = {3, 3},
                            .pads = {1, 1, 1, 1}};
      rig.check(random_conv(random, sizes), random);
    });
  });
}

TEST(GpuConv, ASmallMapSplitsItsDepth) {
  for_each_tile([](Rig& rig) {
    for_each_seed(6, [&](Random& random) {
      const ConvSizes sizes{.batch = random.integer(1, 2),
                            .groups = random.integer(1, 2),
                            .inputs = random.pick({92, 101}),
                            .outputs = random.pick({6, 12}),
                            .picture = {2, 3},
                            .kernel = {3, 3},
                            .pads = {1, 1, 1, 1}};
      rig.check(random_conv(random, sizes), random);
    });
    EXPECT_THAT(rig.driver->launched, Contains("product_sum"));
  });
}

TEST(GpuConv, ComputedWeightsAndBias) {
  for_each_tile([](Rig& rig) {
    for_each_seed(8, [&](Random& random) {
      Problem problem = random_conv(random, any_window(random));
      problem.op =
          std::make_shared<ops::Conv>(static_cast<const ops::FusedConv&>(*problem.op).conv);
      problem.operands.pop_back();
      problem.constants = {};
      rig.check(problem, random);
    });
  });
}

TEST(GpuConv, AnInfinityReachesOnlyTheWindowsThatHoldIt) {
  const auto check = [](Rig& rig, int64_t groups, int64_t inputs) {
    for_each_seed(4, [&](Random& random) {
      const ops::Conv conv({.pads = {1, 1, 1, 1}}, groups);
      Tensor x = random.floats({1, groups * inputs, 5, 7});
      x.data<float>()[random.integer(0, std::ssize(x) - 1)] = INFINITY;
      rig.check({.op = std::make_shared<ops::Conv>(conv),
                 .operands = {x, random.floats({8, inputs, 3, 3}, 0.1F, 1)},
                 .constants = {1},
                 .has_pictures = true},
                random);
    });
  };
  for_each_tile([&](Rig& rig) { check(rig, 2, 4); });
  for_each_driver(Precision::Float32, [&](Rig& rig) { check(rig, 8, 1); });
}

TEST(GpuConv, AnEmptyPictureGivesTheBias) {
  for_each_driver(Precision::Float32, [](Rig& rig) {
    for_each_seed(4, [&](Random& random) {
      const ConvSizes sizes{.groups = 4,
                            .inputs = random.pick({1, 4}),
                            .picture = {0, 3},
                            .kernel = {1, 2},
                            .pads = {1, 0, 1, 0}};
      rig.check(random_conv(random, sizes), random);
    });
  });
}

TEST(GpuConv, DepthwiseIsFloat32AtAnyPrecision) {
  for_each_driver(Precision::Float16, [](Rig& rig) {
    for_each_seed(80, [&](Random& random) {
      const std::size_t rank = random.pick({1, 2, 2, 2});
      Problem problem = random_conv(random, {.batch = random.integer(1, 2),
                                             .groups = random.pick({2, 4, 7, 16, 40}),
                                             .outputs = random.pick({1, 1, 1, 2, 3}),
                                             .picture = random_sizes(random, rank, 1, 14),
                                             .kernel = random_sizes(random, rank, 1, 7),
                                             .strides = random_sizes(random, rank, 1, 2),
                                             .dilations = random_sizes(random, rank, 1, 2),
                                             .pads = random_sizes(random, 2 * rank, 0, 3)});
      problem.factors = 0;
      rig.check(problem, random);
    });
    EXPECT_THAT(rig.driver->launched,
                IsSupersetOf({"conv_depthwise", "conv_depthwise_wide", "conv_depthwise_sliding"}));
  });
}

TEST(GpuConv, DepthwiseOverStoredHalves) {
  for_each_driver(Precision::Float16, [](Rig& rig) {
    if (!gpu::has_tiles(*rig.driver, Precision::Float16)) return;
    rig.stores_halves = true;
    for_each_seed(60, [&](Random& random) {
      const int64_t side = random.pick({2, 3, 5});
      const int64_t stride = random.integer(1, 2);
      Problem problem = random_conv(random, {.batch = random.integer(1, 2),
                                             .groups = random.pick({7, 8, 20}),
                                             .outputs = 1,
                                             .picture = random_sizes(random, 2, 5, 14),
                                             .kernel = {side, side},
                                             .strides = {stride, stride},
                                             .pads = random_sizes(random, 4, 0, 2)});
      problem.factors = 0;
      rig.check(problem, random);
    });
    EXPECT_THAT(
        rig.driver->launched,
        IsSupersetOf({"conv_depthwise", "conv_depthwise_wide", "conv_depthwise_sliding",
                      "conv_depthwise_3x3_1", "conv_depthwise_3x3_2", "conv_depthwise_5x5_1"}));
  });
}

Problem random_transposed_conv(Random& random) {
  const std::size_t rank = random.integer(1, 2);
  const int64_t groups = random.pick({1, 1, 3});
  const int64_t depth = random.pick({1, 3, 8});
  Shape input = random_sizes(random, rank, 5, rank == 1 ? 40 : 7);
  Shape weights = random_sizes(random, rank, 1, 4);
  input.insert(input.begin(), {random.integer(1, 2), groups * depth});
  weights.insert(weights.begin(), {input[1], random.pick({1, 4, 5, 8})});
  const ops::Window window{.strides = random_sizes(random, rank, 1, 4),
                           .dilations = random_sizes(random, rank, 1, 2),
                           .pads = random_sizes(random, 2 * rank, 0, 2)};
  Shape extra;
  for (const int64_t stride : window.strides) extra.push_back(random.integer(0, stride - 1));
  const Shape stated = random.integer(0, 3) == 0 ? random_sizes(random, rank, 1, 30) : Shape();
  return {.op = std::make_shared<ops::ConvTranspose>(window, groups, extra, stated),
          .operands = {random.floats(input), random_weights(random, weights, depth),
                       random.flip() ? random.floats({groups * weights[1]}) : Tensor()},
          .constants = {1, 2},
          .has_pictures = true};
}

TEST(GpuConv, Transposed) {
  const auto check = [](Rig& rig, unsigned seeds) {
    for_each_seed(seeds,
                  [&](Random& random) { rig.check(random_transposed_conv(random), random); });
    EXPECT_THAT(rig.driver->launched, Contains("conv_transposed"));
  };
  for_each_driver(Precision::Float32, [&](Rig& rig) { check(rig, 50); });
  for_each_tile([&](Rig& rig) { check(rig, 2); });
  for_each_half_tile([&](Rig& rig) { check(rig, 2); });
}

}  // namespace
}  // namespace ferrule::testing
