// The kernels that take each element through a few operations.
#include <cmath>
#include <limits>

#include "cpu/simd/elementwise.h"
#include "cpu/simd/routines.h"
#include "cpu/trial.h"

namespace ferrule::testing {
namespace {

using std::int64_t;
using ::testing::Contains;
using ::testing::IsSupersetOf;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

/// Now and then large enough to be shared among threads.
Shape random_shape(Random& random, int64_t rank) {
  Shape shape(rank);
  for (int64_t& size : shape) size = random.pick({1, 2, 3, 5, 9});
  shape[random.integer(0, rank - 1)] = random.pick({1, 4, 16, 37, 300});
  return shape;
}

TEST(Softmax, AnyAxis) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 80; ++seed) {
    Trial trial(seed);
    const int64_t rank = trial.random.integer(1, 4);
    const std::string x = trial.scattered(random_shape(trial.random, rank), -200, -190);
    trial.result(trial.node("Softmax", {x}, {{"axis", trial.random.integer(0, rank - 1)}}), -1);
    trial.result(trial.node("LogSoftmax", {x}, {{"axis", trial.random.integer(0, rank - 1)}}), -1);
    trial.check(kernels, 1e-6F);
  }
  EXPECT_THAT(kernels, IsSupersetOf({"softmax", "log softmax"}));
}

TEST(LayerNorm, AnyLengthAndFarFromZero) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 60; ++seed) {
    Trial trial(seed);
    const Shape shape = random_shape(trial.random, trial.random.integer(1, 4));
    const float low = trial.random.pick({-2.0F, 40000.0F});
    Names operands{trial.scattered(shape, low, low + 4), trial.weights({shape.back()})};
    if (trial.random.flip()) operands.push_back(trial.weights({shape.back()}));
    trial.result(trial.node("LayerNormalization", operands), 0);
    trial.result(trial.node("RMSNormalization", {operands[0], operands[1]}), 0);
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, IsSupersetOf({"layer norm", "rms norm"}));
}

TEST(InstanceNorm, AnySize) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 30; ++seed) {
    Trial trial(seed);
    const Shape shape = random_shape(trial.random, trial.random.integer(3, 4));
    trial.result(
        trial.node("InstanceNormalization", {trial.scattered(shape, 5, 9),
                                             trial.weights({shape[1]}), trial.weights({shape[1]})}),
        1);
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, Contains("instance norm"));
}

TEST(Reduce, AnyNeighbouringAxes) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 150; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const std::string x = trial.scattered(random_shape(random, 4));
    Shape axes{random.integer(0, 3)};
    while (axes.back() < 3 && random.flip()) axes.push_back(axes.back() + 1);
    trial.result(trial.node(random.pick({"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin",
                                         "ReduceL2", "ReduceSumSquare"}),
                            {x, trial.integers(axes)},
                            {{"keepdims", axes.size() == 4 ? 1 : random.integer(0, 1)}}),
                 -1);
    trial.result(trial.node(random.pick({"GlobalAveragePool", "GlobalMaxPool"}), {x}), 1);
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, Contains("reduce"));
}

TEST(Reduce, LongSumsDoNotDrift) {
  std::set<std::string> kernels;
  Trial trial(0);
  const std::string x = trial.feed(trial.random.floats({400'000, 2}, 0.1F, 0.1001F));
  trial.output(trial.node("ReduceSum", {x}));
  trial.output(trial.node("ReduceSum", {x, trial.integers({0})}));
  trial.check(kernels);
}

TEST(Reduce, NormsOutlastTheirSquares) {
  std::set<std::string> kernels;
  Trial trial(0);
  const std::string x = trial.feed(Tensor::from<float>({2, 2}, {3e19F, 4e19F, 3e-23F, 4e-23F}));
  trial.output(trial.node("Log", {trial.node("ReduceL2", {x, trial.integers({1})})}));
  trial.check(kernels);
}

TEST(Maxima, KeepANaNAtAnyPosition) {
  std::set<std::string> kernels;
  Trial trial(0);
  constexpr int64_t kSide = 35;
  Tensor values = trial.random.floats({1, 1, kSide, kSide});
  for (int64_t i = 0; i < kSide - 1; ++i) values.data<float>()[i * (kSide + 1)] = kNaN;
  const std::string x = trial.feed(values);
  trial.output(trial.node("ReduceMax", {x, trial.integers({2})}));
  trial.output(trial.node("ReduceMax", {x, trial.integers({3})}));
  trial.output(trial.node("ReduceMin", {x, trial.integers({2})}));
  trial.output(trial.node("ReduceMin", {x, trial.integers({3})}));
  trial.output(trial.node("MaxPool", {x}, {{"kernel_shape", Shape{3, 3}}}));
  trial.output(trial.node("Softmax", {x}));
  trial.check(kernels);
  EXPECT_THAT(kernels, IsSupersetOf({"reduce", "max pool", "softmax"}));
}

TEST(Pool, AnyWindow) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 120; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    Shape shape{random.integer(1, 2), random.pick({1, 5, 16, 41})};
    Shape kernel;
    Shape strides;
    Shape dilations;
    Shape pads(random.pick({2, 4, 4}));
    for (std::size_t axis = 0; axis < pads.size() / 2; ++axis) {
      kernel.push_back(random.integer(1, 5));
      strides.push_back(random.integer(1, 3));
      dilations.push_back(random.pick({1, 1, 2}));
      // The least is the smallest side on which the window, larger than it, still has a place.
      const int64_t extent = ((kernel.back() - 1) * dilations.back()) + 1;
      const int64_t least = std::max<int64_t>(extent - strides.back() + 1, dilations.back());
      shape.push_back(random.pick({least, random.integer(9, 20)}));
      pads[axis] = random.integer(0, kernel.back() - 1);
      pads[axis + (pads.size() / 2)] = random.integer(0, kernel.back() - 1);
    }
    std::vector<Attribute> attributes{{"kernel_shape", kernel},
                                      {"strides", strides},
                                      {"dilations", dilations},
                                      {"pads", pads},
                                      {"ceil_mode", random.integer(0, 1)}};
    const std::string x = trial.scattered(shape, -2, 1);
    trial.result(trial.node("MaxPool", {x}, attributes), 1);
    attributes.emplace_back("count_include_pad", random.integer(0, 1));
    trial.result(trial.node("AveragePool", {x}, attributes), 2);
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, IsSupersetOf({"max pool", "average pool"}));
}

TEST(Pad, AnyModeAndLayout) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 80; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const Shape shape = random_shape(random, random.integer(1, 4));
    Shape amounts(2 * shape.size());
    for (int64_t& amount : amounts) amount = random.pick({0, 0, 1, 2});
    const std::string mode = random.pick({"constant", "reflect", "edge", "wrap"});
    const std::string value = random.flip() ? trial.scalar(7) : "";
    trial.result(trial.node("Pad", {trial.scattered(shape), trial.integers(amounts), value},
                            {{"mode", mode}}),
                 0);
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, Contains("pad"));
}

TEST(Resize, AnyMode) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 80; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    Shape shape{2, random.pick({1, 3, 20}), random.integer(1, 9), random.integer(1, 9)};
    Shape sizes{2, random.pick({shape[1], shape[1], int64_t{4}}), random.integer(1, 19),
                random.integer(1, 19)};
    if (seed % 3 == 0) {
      std::swap(shape[1], shape[3]);
      std::swap(sizes[1], sizes[3]);
    }
    const std::string mode = random.pick({"nearest", "linear", "cubic"});
    const std::string coordinates = random.pick({"half_pixel", "align_corners", "asymmetric"});
    trial.result(trial.node("Resize", {trial.scattered(shape), "", "", trial.integers(sizes)},
                            {{"mode", mode}, {"coordinate_transformation_mode", coordinates}}),
                 1);
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, Contains("resize"));
}

TEST(GridSample, InsideAndOutside) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 40; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const std::string x =
        trial.scattered({2, random.pick({1, 7, 32}), random.integer(1, 9), random.integer(1, 9)});
    const std::string grid = trial.scattered({2, random.integer(1, 40), 4, 2}, -1.6F, 1.6F);
    const Tensor odd = Tensor::from<float>({2, 1, 2, 2}, {kNaN, 0, 1e30F, 0, 0, -1e30F, 1, -1});
    const Attribute corners{"align_corners", random.integer(0, 1)};
    trial.result(trial.node("GridSample", {x, grid}, {corners}), 3);
    trial.output(trial.node("GridSample", {x, trial.feed(odd)}, {corners}));
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, Contains("grid sample"));
}

}  // namespace
}  // namespace ferrule::testing
