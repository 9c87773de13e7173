// Convolutions of volumes, of few outputs, transposed and deformable.
#include <array>
#include <cmath>
#include <limits>

#include "cpu/layers.h"

namespace ferrule::testing {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::IsSupersetOf;
using ::testing::Not;

/// Ordinary values, and a few that are huge or not finite.
std::string spotted(Trial& trial, const Shape& shape, float size = 1) {
  constexpr float kEndless = std::numeric_limits<float>::infinity();
  return trial.scattered_from(shape, [&](const Shape& stored) {
    Tensor x = trial.random.floats(stored, -size, size);
    for (int spot = 0; spot < 3; ++spot) {
      x.data<float>()[trial.random.integer(0, std::ssize(x) - 1)] =
          trial.random.pick({NAN, kEndless, -kEndless, 1e20F, -1e9F});
    }
    return x;
  });
}

TEST(VolumeConv, AnyWindow) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 90; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const int64_t most = seed % 6 == 0 ? 1 : 3;
    add_conv(trial,
             {.batch = random.integer(1, 2),
              .groups = random.pick({1, 1, 2}),
              .inputs = random.pick({1, 3, 8, 19}),
              .outputs = random.pick({2, 8, 17, 40}),
              .picture = {random.integer(0, 5), random.integer(1, 5), random.pick({1, 4, 27})},
              .kernel = random_list(random, 3, 1, most),
              .strides = random_list(random, 3, 1, most),
              .dilations = random_list(random, 3, 1, 2),
              .pads = random_list(random, 6, 0, most - 1)});
    trial.check(kernels, 1e-5F, false);
  }
  EXPECT_THAT(kernels, IsSupersetOf({"conv direct", "conv 1x1", "conv narrow", "conv planar",
                                     "conv bundled groups"}));
}

TEST(VolumeConv, DepthwiseAndSmallGroups) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 50; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const int64_t width = random.pick({1, 1, 2});
    add_conv(trial,
             {.batch = random.integer(1, 2),
              .groups = random.pick({16, 21}),
              .inputs = width,
              .outputs = width,
              .picture = {random.integer(1, 4), random.integer(1, 4), random.integer(1, 30)},
              .kernel = {random.integer(1, 3), random.integer(1, 3), random.pick({1, 3, 3, 4, 5})},
              .strides = random_list(random, 3, 1, 2),
              .dilations = {random.integer(1, 2), random.integer(1, 2), random.pick({1, 1, 3})},
              .pads = random_list(random, 6, 0, 3)});
    trial.check(kernels, 1e-5F, false);
  }
  EXPECT_THAT(kernels, IsSupersetOf({"conv depthwise", "conv small groups"}));
}

ConvSizes winograd_volume(Random& random, int64_t stride) {
  const bool is_long = stride == 1 && random.integer(0, 3) == 0;
  const int64_t side = is_long ? 8 : 13;
  return {.batch = stride == 1 ? random.pick({1, 1, 2}) : 1,
          .inputs = stride == 1 ? random.pick({32, 35}) : 96,
          .outputs = stride == 1 ? random.pick({32, 47}) : 80,
          .picture = stride == 1 ? Shape{is_long ? 19 : random.integer(1, 5),
                                         random.integer(3, side), random.integer(3, side)}
                                 : Shape{4, 17, 17},
          .kernel = {random.pick({1, 2, 3, 3}), 3, 3},
          .strides = {random.pick({1, 1, 2}), stride, stride},
          .dilations = {random.pick({1, 1, 2}), 1, 1},
          .pads = random_list(random, 6, 0, stride == 1 ? 2 : 1)};
}

TEST(VolumeConv, Winograd) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 36; ++seed) {
    Trial trial(seed);
    const bool is_fast = seed % 4 == 1;
    if (is_fast) trial.precision = Precision::Fast;
    add_conv(trial, winograd_volume(trial.random, seed % 6 == 0 ? 2 : 1));
    trial.check(kernels, is_fast ? 2e-3F : 2e-5F);
  }
  EXPECT_THAT(kernels, IsSupersetOf({"conv winograd 2x2", "conv winograd 4x4",
                                     "conv winograd 4x4 stride 2"}));
}

// A Tanh bounds the results, so that a huge one does not widen the tolerance.
TEST(VolumeConv, OutliersStayInTheirWindows) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 16; ++seed) {
    Trial trial(seed);
    const ConvSizes sizes = winograd_volume(trial.random, 1);
    const ConvShapes shapes = shapes_of(sizes);
    const std::string y = trial.node(
        "Conv", {spotted(trial, shapes.input), trial.weights(shapes.weights, 0.05F)},
        {{"strides", sizes.strides}, {"dilations", sizes.dilations}, {"pads", sizes.pads}});
    trial.result(trial.node("Add", {trial.node("Tanh", {y}), trial.scattered(shapes.output)}), 1);
    trial.check(kernels, 2e-5F);
  }
  EXPECT_THAT(kernels, Contains(HasSubstr("winograd")));
}

TEST(VolumeConv, OfBytes) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 12; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const auto bytes = [&](const Shape& shape) {
      Tensor tensor(DataType::UInt8, shape);
      for (std::uint8_t& byte : tensor.data<std::uint8_t>()) byte = random.integer(0, 255);
      return tensor;
    };
    const int64_t groups = random.pick({1, 1, 4});
    const int64_t inputs = random.pick({1, 3, 8});
    trial.output(trial.node(
        "ConvInteger",
        {trial.scattered_from({2, groups * inputs, 4, 5, 6}, bytes),
         trial.constant(bytes({groups * random.pick({1, 18}), inputs, random.integer(1, 3), 2, 3})),
         trial.constant(bytes({})), trial.constant(bytes({}))},
        {{"group", groups},
         {"strides", random_list(random, 3, 1, 2)},
         {"pads", random_list(random, 6, 0, 1)}}));
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, Contains("conv int8"));
}

TEST(DilatedConv, AsAMosaicOrTapByTap) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 80; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const int64_t most = random.pick({3, 3, 7, 20});
    const Shape dilations{random.integer(1, most), random.integer(2, most)};
    Shape pads{dilations[0], dilations[1], dilations[0], dilations[1]};
    Shape picture = random_list(random, 2, 3, 24);
    if (seed % 3 == 0) {  // Any pads, on a picture that still has room for the window.
      for (std::size_t i = 0; i < 4; ++i) {
        pads[i] = random.integer(0, dilations[i % 2] + 2);
        picture[i % 2] += std::max<int64_t>(dilations[i % 2] - pads[i], 0);
      }
    }
    const int64_t groups = random.pick({1, 1, 1, 2});
    add_conv(trial, {.batch = random.pick({1, 1, 2}),
                     .groups = groups,
                     .inputs = seed % 20 == 0 ? 530 : random.pick({33, 64}),
                     .outputs = seed % 20 == 0 ? 17 : random.pick({32, 47, 80}),
                     .picture = picture,
                     .kernel = {3, 3},
                     .dilations = dilations,
                     .pads = pads});
    trial.check(kernels, 2e-5F);
  }
  EXPECT_THAT(kernels, ::testing::IsSupersetOf({"conv winograd 4x4 dilated", "conv by taps"}));
}

TEST(PlanarConv, FewOutputs) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 80; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const bool is_line = seed % 4 == 0;
    const std::size_t rank = is_line ? 1 : 2;
    add_conv(trial, {.batch = random.integer(1, 2),
                     .groups = random.pick({1, 1, 3}),
                     .inputs = random.pick({1, 1, 2, 9}),
                     .outputs = random.pick({1, 1, 2, 3, 4, 7}),
                     .picture = is_line ? Shape{random.integer(100, 2500)}
                                        : Shape{random.integer(0, 23), random.integer(12, 70)},
                     .kernel = random_list(random, rank, 1, is_line ? 40 : 5),
                     .strides = random_list(random, rank, 1, 3),
                     .dilations = random_list(random, rank, 1, 3),
                     .pads = random_list(random, 2 * rank, 0, random.pick({0, 7}))});
    trial.check(kernels, 1e-5F, false);
  }
  EXPECT_THAT(kernels, Contains("conv planar"));
}

TEST(PlanarConv, AShallowOneThatGivesAnOutput) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    std::set<std::string> kernels;
    Trial trial(seed);
    const int64_t side = seed % 2 == 0 ? 1 : 3;
    const int64_t inputs = side == 1 ? 6 : 1;
    const std::string y = trial.node(
        "Conv", {spotted(trial, {2, inputs, 11, 31}), trial.weights({35, inputs, side, side})},
        {{"pads", Shape(4, side / 2)}});
    trial.output(trial.node("Add", {trial.node("Tanh", {y}), trial.scattered({2, 35, 11, 31})}));
    trial.check(kernels);
    EXPECT_THAT(kernels, Contains("conv planar")) << "seed " << seed;
  }
}

TEST(PlanarConv, LeavesAHugeReachToOthers) {
  std::set<std::string> kernels;
  Trial trial(0);
  add_conv(trial, {.picture = {3, 40},
                   .kernel = {3, 3},
                   .dilations = {1 << 30, 1 << 30},
                   .pads = Shape(4, 1 << 30)});
  trial.check(kernels);
  EXPECT_THAT(kernels, Not(Contains("conv planar")));
}

TEST(ConvTranspose, VolumesDepthwiseAndComputedWeights) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 70; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const bool is_depthwise = random.flip();
    const std::size_t rank = is_depthwise ? random.integer(1, 3) : 3;
    Shape input = random_list(random, rank, 3, std::array{0, 250, 9, 4}[rank]);
    Shape weights = random_list(random, rank, 1, 4);
    const int64_t groups = is_depthwise ? random.pick({2, 16, 37, 100}) : random.pick({1, 1, 2});
    input.insert(input.begin(),
                 {random.integer(1, 2), is_depthwise ? groups : groups * random.pick({1, 7})});
    weights.insert(weights.begin(), {input[1], is_depthwise ? 1 : random.pick({1, 5, 35})});
    Names operands{seed % 3 == 0 ? spotted(trial, input) : trial.scattered(input),
                   seed % 5 == 0 ? trial.scattered(weights) : trial.weights(weights)};
    if (random.flip()) operands.push_back(trial.weights({groups * weights[1]}));
    const Shape strides = random_list(random, rank, 1, 3);
    Shape extra;
    for (const int64_t stride : strides) extra.push_back(random.integer(0, stride - 1));
    const std::string y = trial.node("ConvTranspose", operands,
                                     {{"strides", strides},
                                      {"dilations", random_list(random, rank, 1, 2)},
                                      {"pads", random_list(random, 2 * rank, 0, 1)},
                                      {"group", groups},
                                      {"output_padding", extra}});
    trial.result(seed % 3 == 0 ? trial.node("Tanh", {y}) : y, 1);
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, IsSupersetOf({"conv transposed", "conv transposed depthwise",
                                     "conv transposed, packed in the run"}));
}

TEST(DeformConv, AnyWindowAndOffsets) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 50; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const ConvSizes sizes{.batch = random.integer(1, 2),
                          .groups = random.pick({1, 1, 2, 3}),
                          .inputs = random.pick({6, 18}),
                          .outputs = random.pick({1, 16, 70}),
                          .picture = random_list(random, 2, 1, 12),
                          .kernel = random_list(random, 2, 1, 3),
                          .strides = random_list(random, 2, 1, 2),
                          .dilations = random_list(random, 2, 1, 2),
                          .pads = random_list(random, 4, 0, 2)};
    const auto [input, weights, output, depth] = shapes_of(sizes);
    const int64_t offset_groups = random.pick({1, 2, 3});
    const int64_t taps = offset_groups * weights[2] * weights[3];
    const std::string filters =
        seed % 10 == 0 ? trial.scattered(weights) : trial.weights(weights, weight_size(depth));
    trial.result(
        trial.node("DeformConv",
                   {trial.scattered(input), filters,
                    spotted(trial, {output[0], 2 * taps, output[2], output[3]}, 3),
                    random.flip() ? trial.weights({weights[0]}) : "",
                    random.flip() ? trial.scattered({output[0], taps, output[2], output[3]}) : ""},
                   {{"group", sizes.groups},
                    {"offset_group", offset_groups},
                    {"strides", sizes.strides},
                    {"dilations", sizes.dilations},
                    {"pads", sizes.pads}}),
        1);
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, IsSupersetOf({"conv deformable", "plain DeformConv"}));
}

}  // namespace
}  // namespace ferrule::testing
