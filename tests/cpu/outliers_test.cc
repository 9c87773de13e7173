// An output depends on nothing outside its window and its group, and extreme values keep their
// meaning. A Tanh bounds the results here, so that a huge one does not widen the tolerance.
#include <cfloat>
#include <cmath>
#include <limits>

#include "cpu/trial.h"

namespace ferrule::testing {
namespace {

constexpr float kInfinite = std::numeric_limits<float>::infinity();

/// Ordinary values, with a few elements or a rectangle of pixels replaced by one outlier.
Tensor with_outliers(Random& random, const Shape& shape) {
  Tensor x = random.floats(shape);
  const float outlier = random.pick({NAN, kInfinite, -kInfinite, -1e36F, 1e20F, 1e9F, 1e6F});
  const std::span<float> all = x.data<float>();
  for (int64_t spots = random.integer(1, 4); spots > 0; --spots) {
    all[random.integer(0, x.size() - 1)] = outlier;
  }
  if (random.flip()) return x;
  const int64_t top = random.integer(0, shape[2] - 1);
  const int64_t left = random.integer(0, shape[3] - 1);
  for (int64_t y = top; y < shape[2]; ++y) {
    std::fill(&all[(y * shape[3]) + left], all.data() + ((y + 1) * shape[3]), NAN);
  }
  return x;
}

TEST(Outliers, StayInTheirWindowsUnderWinograd) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 48; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const int64_t stride = seed % 6 == 0 ? 2 : 1;
    const int64_t groups = stride == 1 ? random.pick({1, 1, 2}) : 1;
    const int64_t inputs = stride == 1 ? random.pick({16, 33, 64}) : 67;
    const int64_t outputs = groups * (stride == 1 ? random.pick({16, 47, 64}) : 80);
    const auto side = [&] { return stride == 1 ? random.integer(3, 18) : random.integer(36, 41); };
    const auto pad = [&] { return random.integer(0, 3); };
    const std::string x =
        trial.scattered_from({random.pick({1, 1, 2}), groups * inputs, side(), side()},
                             [&](const Shape& stored) { return with_outliers(random, stored); });
    const std::string y = trial.node(
        "Conv", {x, trial.weights({outputs, inputs, 3, 3}, 0.05F), trial.weights({outputs})},
        {{"group", groups},
         {"strides", Shape(2, stride)},
         {"pads", Shape{pad(), pad(), pad(), pad()}}});
    trial.result(trial.node("Tanh", {y}), 1);
    trial.check(kernels, 2e-5F);
  }
  EXPECT_THAT(kernels, ::testing::IsSupersetOf({"conv winograd 2x2", "conv winograd 4x4",
                                                "conv winograd 4x4 stride 2"}));
}

TEST(Outliers, StayInTheirWindowsInAMosaic) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 12; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const std::string x =
        trial.scattered_from({1, 64, random.integer(14, 24), random.integer(14, 24)},
                             [&](const Shape& stored) { return with_outliers(random, stored); });
    const int64_t dilation = random.integer(2, 3);
    const std::string y =
        trial.node("Conv", {x, trial.weights({64, 64, 3, 3}, 0.05F)},
                   {{"dilations", Shape(2, dilation)}, {"pads", Shape(4, dilation)}});
    trial.result(trial.node("Tanh", {y}), 1);
    trial.check(kernels, 2e-5F);
  }
  EXPECT_THAT(kernels, ::testing::Contains("conv winograd 4x4 dilated"));
}

TEST(Outliers, LeaveTheResidualInPlace) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 6; ++seed) {
    Trial trial(seed);
    const Shape shape{2, 2 * 35, 13, 18};
    const std::string y = trial.node(
        "Conv",
        {trial.feed(with_outliers(trial.random, shape)), trial.weights({70, 35, 3, 3}, 0.05F)},
        {{"group", int64_t{2}}, {"pads", Shape(4, 1)}});
    trial.result(trial.node("Add", {trial.node("Tanh", {y}), trial.scattered(shape)}), 1);
    trial.check(kernels, 2e-5F);
  }
  EXPECT_THAT(kernels, ::testing::Contains(::testing::HasSubstr("winograd")));
}

TEST(Outliers, StayInTheirGroups) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 40; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const int64_t groups = random.pick({2, 6, 16});
    const int64_t inputs = random.pick({1, 2, 4, 9});
    const int64_t side = random.pick({1, 1, 3, 5});
    const std::string x =
        trial.scattered_from({random.integer(1, 2), groups * inputs, 9, random.integer(5, 12)},
                             [&](const Shape& stored) { return with_outliers(random, stored); });
    const std::string weights =
        trial.weights({groups * random.pick({1, 2, 4}), inputs, side, side});
    trial.result(trial.node("Tanh", {trial.node("Conv", {x, weights}, {{"group", groups}})}), 1);
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, ::testing::Contains("conv bundled groups"));
}

TEST(Means, OfEqualValuesAreExact) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 40; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const float value = random.pick({1.0F, 255.0F, 0.1F, -FLT_MAX, 1e-40F, kInfinite});
    const Shape shape{1, random.pick({1, 3, 21, 530}), random.integer(7, 13),
                      random.pick({11, 41})};
    const std::string x = trial.scattered_from(shape, [&](const Shape& stored) {
      return Tensor::from(stored, std::vector<float>(element_count(stored), value));
    });
    trial.output(trial.node("GlobalAveragePool", {x}));
    trial.output(trial.node("ReduceMean", {x, trial.integers({random.integer(1, 3)})}));
    trial.output(trial.node("AveragePool", {x},
                            {{"kernel_shape", Shape{random.integer(2, 7), random.integer(2, 7)}},
                             {"pads", Shape(4, 1)}}));
    trial.check(kernels, 0);
  }
  EXPECT_THAT(kernels, ::testing::IsSupersetOf({"reduce", "average pool"}));
}

}  // namespace
}  // namespace ferrule::testing
