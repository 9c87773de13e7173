// What the rewrites for GPUs make, against the plain kernels of the model as it is written.
#include "gpu/drivers.h"
#include "gpu/kernel_trials.h"

namespace ferrule::testing {
namespace {

using enum DataType;
using ::testing::ElementsAre;

std::string pointwise(GpuTrial& t, const std::string& x, int64_t inputs, int64_t outputs) {
  return t.node("Conv", {x, t.weights({outputs, inputs, 1, 1}, 0.2F), t.weights({outputs})});
}

TEST(GpuFusions, SoftmaxAverage) {
  try_kernel("softmax average", 20, [](GpuTrial& t) {
    Shape shape = t.some_shape(4, 4);
    shape[1] = shape[3] = t.random.pick({1, 5, 16});
    const std::string x = t.seed % 4 == 0 ? awkward(t, shape) : t.scattered(shape, 80, 100);
    const std::string across = t.node("Softmax", {x}, {{"axis", int64_t{1}}});
    t.result(t.node("Conv", {across, t.weights({1, shape[1], 1, 1})}), 1);
    t.result(t.node("MatMul", {t.node("Softmax", {x}), t.weights({shape[3], 1})}), 0);
  });
}

TEST(GpuFusions, MaxPoolSeries) {
  try_kernel("max pool series", 16, [](GpuTrial& t) {
    const Shape shape = {t.random.integer(1, 2), t.random.pick({1, 3, 4, 8}),
                         t.random.pick({1, 7, 32, 33}), t.random.pick({2, 20, 45})};
    const int64_t count = t.random.integer(2, 4);
    const int64_t down = t.random.integer(0, 8 / count);
    const int64_t across = t.random.integer(1, 8 / count);
    Names parts = {t.seed % 4 == 0 ? awkward(t, shape) : t.scattered(shape)};
    for (int64_t i = 0; i < count; ++i) {
      parts.push_back(t.node("MaxPool", {parts.back()},
                             {{"kernel_shape", Shape{(2 * down) + 1, (2 * across) + 1}},
                              {"pads", Shape{down, across, down, across}}}));
    }
    t.output(t.node("Neg", {t.node("Concat", parts, {{"axis", int64_t{1}}})}));
  });
}

TEST(GpuFusions, MaxPoolSeriesBetweenRoundedProducts) {
  std::set<std::string> kernels;
  for (const int64_t channels : {5, 8}) {
    GpuTrial t(0);
    Names parts = {pointwise(t, t.scattered({2, 3, 6, 7}), 3, channels)};
    for (int i = 0; i < 2; ++i) {
      parts.push_back(t.node("MaxPool", {parts.back()},
                             {{"kernel_shape", Shape{3, 3}}, {"pads", Shape{1, 1, 1, 1}}}));
    }
    t.output(pointwise(t, t.node("Concat", parts, {{"axis", int64_t{1}}}), 3 * channels, 4));
    for (const auto& driver : gpu_drivers()) t.check_on(driver, kernels, 3e-3F, Precision::Float16);
  }
  EXPECT_THAT(kernels, ::testing::Contains("max pool series"));
}

TEST(GpuFusions, ConvolutionsWriteTheirPartsOfAnOutput) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 4; ++seed) {
    GpuTrial t(seed);
    const int64_t batch = t.random.integer(1, 3);
    const int64_t classes = t.random.pick({5, 16});
    Names parts;
    for (const int64_t side : {6, 3}) {
      const std::string scores =
          pointwise(t, t.feed(t.random.floats({batch, 3, side, side})), 3, classes);
      parts.push_back(t.node("Reshape", {scores, t.integers({batch, classes, -1})}));
    }
    t.output(t.node("Sigmoid", {t.node("Concat", parts, {{"axis", int64_t{2}}})}));
    t.check(kernels);
  }
  EXPECT_THAT(kernels, ElementsAre("conv", "transfer"));
}

TEST(GpuFusions, RepeatedPixelsAreABroadcastResidual) {
  try_kernel("linear", 6, [](GpuTrial& t) {
    const Shape small = {t.random.integer(1, 2), 48, t.random.integer(1, 5),
                         t.random.integer(1, 9)};
    const int64_t scale = t.random.integer(2, 3);
    const auto factor = static_cast<float>(scale);
    const std::string scales = t.constant(Tensor::from<float>({4}, {1, 1, factor, factor}));
    const std::string large = t.node("Resize", {t.scattered(small), "", scales});
    const std::string other = t.scattered({small[0], 8, small[2] * scale, small[3] * scale});
    const std::string both = t.node("Concat", {large, other}, {{"axis", int64_t{1}}});
    t.result(t.activate(pointwise(t, both, 56, t.random.pick({7, 16}))), 1);
  });
}

TEST(GpuFusions, ALongChainOfFourInputsIsOneStep) {
  for (unsigned seed = 0; seed < 6; ++seed) {
    GpuTrial t(seed);
    const Shape shape = t.some_shape();
    const Names inputs = {t.scattered(shape), t.scattered(shape),
                          t.scattered(shrunk(t.random, shape)),
                          t.scattered(shrunk(t.random, shape))};
    std::string last = inputs[0];
    for (std::size_t i = 1; i <= 14; ++i)
      last = t.node(i % 3 == 0 ? "Mul" : "Sub", {inputs[i % 4], last});
    t.output(last);
    std::set<std::string> kernels;
    t.check(kernels);
    EXPECT_EQ(t.plan_on(gpu_drivers()[0])->placements().size(), 1);
  }
}

TEST(GpuFusions, ChainsOfIntegersAreExact) {
  try_kernel("map integers", 12, [](GpuTrial& t) {
    const Shape shape = t.some_shape();
    const int64_t most = t.random.pick<int64_t>({9, INT64_MAX});
    const std::string x = t.scattered_integers(Int64, shape, -most, most);
    const std::string other = t.scattered_integers(Int64, shrunk(t.random, shape), -most, most);
    const std::string divisor = t.integers({t.random.pick<int64_t>({3, -4, (1 << 24) + 1})});
    const std::string zero = t.integers({0});
    const std::string whole = t.node("Div", {x, divisor});
    const std::string has_rest =
        t.random.flip() ? cast(t, t.node("Mod", {x, divisor}), Bool)
                        : t.node("Not", {t.node("Equal", {t.node("Mod", {x, divisor}), zero})});
    const std::string lowers =
        t.node(t.random.pick({"And", "Or", "Xor"}), {t.node("Greater", {other, x}), has_rest});
    t.output(t.node("Where", {lowers, t.node("Sub", {whole, other}), whole}), Int64);
  });
}

TEST(GpuFusions, CastsOfEveryHalfAreExactFourAtATime) {
  GpuTrial t(0);
  t.optimizes = false;
  Tensor halves(Float16, {1 << 16});
  for (std::size_t i = 0; i < halves.bytes().size(); ++i) {
    halves.bytes()[i] = static_cast<std::byte>(i % 2 == 0 ? i >> 1 : i >> 9);
  }
  const std::string floats = cast(t, t.feed(halves), Float32);
  t.output(floats);
  // Some of these fall halfway between two halves, and some beyond the largest.
  for (const float factor : {1.0F, 0.75F, 1.5F}) {
    t.output(cast(t, cast(t, t.node("Mul", {floats, t.scalar(factor)}), Float16), Float32));
  }
  std::set<std::string> kernels;
  t.check(kernels, 0);
}

TEST(GpuFusions, ChainsBetweenRoundedProducts) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 6; ++seed) {
    GpuTrial t(seed);
    const int64_t width = t.random.pick({7, 16});
    const auto layer = [&](const std::string& x, int64_t inputs, int64_t outputs) {
      return t.node("MatMul", {x, t.weights({inputs, outputs}, 0.3F)});
    };
    const std::string x = t.scattered({5, 8});
    const std::string hidden = layer(x, 8, width);
    const std::string gate = t.node("Tanh", {layer(x, 8, 1)});
    t.output(layer(hidden, width, 4));
    t.output(layer(gate, 1, 4));
    t.output(layer(t.node("Abs", {t.node("Mul", {hidden, gate})}), width, 4));
    for (const auto& driver : gpu_drivers()) t.check_on(driver, kernels, 3e-3F, Precision::Float16);
  }
  EXPECT_THAT(kernels, ::testing::Contains("map"));
}

}  // namespace
}  // namespace ferrule::testing
