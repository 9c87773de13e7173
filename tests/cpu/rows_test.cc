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

}  // namespace
}  // namespace ferrule::testing
