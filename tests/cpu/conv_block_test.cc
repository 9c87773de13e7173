#include "cpu/trial.h"

namespace ferrule::testing {
namespace {

std::string add_stage(Trial& trial, const std::string& x, const Shape& weights,
                      const std::vector<Attribute>& attributes = {}) {
  const std::string bias = trial.random.flip() ? trial.weights({weights[0]}) : "";
  return trial.node("Conv", {x, trial.weights(weights, 0.4F), bias}, attributes);
}

TEST(ConvBlock, AnyWindowWithEitherOrBothEnds) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const bool expands = seed % 3 != 0;
    const bool projects = seed % 3 != 1;
    const std::int64_t wide = random.pick({3, 16, 21, 40});
    const std::int64_t narrow = expands ? random.pick({2, 5}) : wide;
    // Long rows make several bands. Open sizes make it fuse, however small it turns out to be.
    const Shape shape{random.integer(1, 2), narrow, random.integer(5, 14),
                      seed < 9 ? 900 : random.integer(7, 30)};
    std::string y = trial.node(
        "Reshape", {trial.feed(random.floats(shape)), trial.feed(Tensor::from({4}, shape))});
    if (expands) y = trial.activate(add_stage(trial, y, {wide, narrow, 1, 1}));
    const auto pad = [&] { return random.integer(0, 4); };
    y = trial.activate(add_stage(trial, y, {wide, 1, random.integer(1, 3), random.pick({2, 3, 5})},
                                 {{"group", wide},
                                  {"strides", Shape{random.integer(1, 4), random.integer(1, 2)}},
                                  {"dilations", Shape{random.integer(1, 2), 1}},
                                  {"pads", Shape{pad(), pad(), pad(), pad()}}}));
    if (projects) y = trial.activate(add_stage(trial, y, {random.pick({2, 19}), wide, 1, 1}));
    trial.result(y, 1);
    std::set<std::string> kernels;
    trial.check(kernels);
    EXPECT_TRUE(kernels.contains("conv block")) << "seed " << seed;
  }
}

TEST(ConvBlock, AddsItsResidualUnlessAPartIsReadElsewhere) {
  for (const bool is_read : {false, true}) {
    Trial trial(0);
    const std::string x = trial.scattered({1, 5, 70, 75});
    const std::string wide = trial.node("Relu", {add_stage(trial, x, {33, 5, 1, 1})});
    const std::string filtered =
        add_stage(trial, wide, {33, 1, 3, 3}, {{"group", 33}, {"pads", Shape(4, 1)}});
    trial.output(
        trial.node("Relu", {trial.node("Add", {add_stage(trial, filtered, {5, 33, 1, 1}), x})}));
    if (is_read) trial.output(wide);
    std::set<std::string> kernels;
    trial.check(kernels);
    EXPECT_TRUE(kernels.contains("conv block"));
    EXPECT_EQ(kernels.contains("conv 1x1"), is_read);
    EXPECT_FALSE(kernels.contains("element-wise Add"));
  }
}

}  // namespace
}  // namespace ferrule::testing
