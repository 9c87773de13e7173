// Which float32 values a GPU stores as float16, and that steps give the right results with them.
#include "gpu/drivers.h"
#include "gpu/operators/product_tiles.h"
#include "gpu/trial.h"
#include "runtime/runner.h"

namespace ferrule::testing {
namespace {

using ::testing::Contains;
using ::testing::IsEmpty;

class GpuStorage : public ::testing::Test {
 protected:
  static constexpr float kTolerance = 3e-3F;

  /// The nodes then keep their names, which are those of their outputs.
  GpuStorage() { t.optimizes = false; }

  std::string conv(const std::string& x, int64_t inputs = 8, int64_t outputs = 8) {
    return t.node("Conv", {x, t.weights({outputs, inputs, 1, 1}, 0.4F)});
  }

  std::string features(const Shape& shape = {2, 8, 5, 6}) {
    return conv(t.feed(t.random.floats(shape)), shape[1], shape[1]);
  }

  std::string pool(const std::string& x, int64_t side = 2) {
    return t.node("MaxPool", {x}, {{"kernel_shape", Shape{side, side}}});
  }

  std::string rows(const std::string& x, const Shape& indices) {
    return t.node("Gather", {x, t.feed(Tensor::from({std::ssize(indices)}, indices))},
                  {{"axis", 2}});
  }

  Names halves_on(const std::shared_ptr<gpu::Driver>& driver, Precision precision) const {
    const auto plan = t.plan_on(driver, precision);
    Names names;
    for (const runtime::Segment& segment : plan->segments) {
      for (const runtime::Step& step : segment.steps) {
        if (segment.halves[step.outputs[0]]) names.push_back(step.name);
      }
    }
    return names;
  }

  /// Expects these halves where there are tiles that round, and the right results everywhere.
  /// Returns the kernels that ran.
  std::set<std::string> expect_halves(const Names& names) const {
    std::set<std::string> kernels;
    RunOptions profiled;
    profiled.profile = [&](const StepProfile& step) { kernels.insert(step.kernel); };
    const std::vector<Tensor> expected = t.expected();
    for (const auto& driver : gpu_drivers()) {
      EXPECT_THAT(halves_on(driver, Precision::Float16),
                  ::testing::UnorderedElementsAreArray(
                      gpu::has_tiles(*driver, Precision::Float16) ? names : Names{}));
      const std::vector<Tensor> actual =
          runtime::Runner(t.plan_on(driver, Precision::Float16), 0).run(t.inputs, profiled);
      for (std::size_t i = 0; i < expected.size(); ++i) {
        EXPECT_TRUE(is_close(actual[i], expected[i], kTolerance)) << "output " << i;
      }
    }
    return kernels;
  }

  GpuTrial t{0};
};

TEST_F(GpuStorage, HalvesPassThroughPoolsGathersAndConcats) {
  const std::string first = features();
  const std::string pooled = pool(first);
  const std::string picked = rows(pooled, {3, -1, 0});
  const std::string second = features({2, 3, 3, 5});
  const std::string both = t.node("Concat", {second, picked}, {{"axis", 1}});
  t.output(conv(both, 11));
  expect_halves({first, pooled, picked, second, both});
}

TEST_F(GpuStorage, NothingIsAHalfAtHigherPrecisions) {
  t.output(conv(pool(features())));
  for (const auto& driver : gpu_drivers()) {
    EXPECT_THAT(halves_on(driver, Precision::Float32), IsEmpty());
    EXPECT_THAT(halves_on(driver, Precision::Tf32), IsEmpty());
  }
}

TEST_F(GpuStorage, AConcatWithAnInputStaysFloat32) {
  const std::string given = t.feed(t.random.floats({2, 3, 5, 6}));
  t.output(conv(t.node("Concat", {features(), given}, {{"axis", 1}}), 11));
  expect_halves({});
}

TEST_F(GpuStorage, CoordinatesThatArithmeticReadsStayFloat32) {
  const std::string boxes = t.node("Sigmoid", {features()});
  const std::string hidden = conv(boxes);
  t.output(conv(hidden));
  t.output(t.node("Mul", {boxes, t.scalar(640)}));
  expect_halves({hidden});
}

TEST_F(GpuStorage, ANormReadsAndWritesHalves) {
  const std::string x = t.node("MatMul", {t.feed(t.random.floats({5, 8})), t.weights({8, 24})});
  const std::string y = t.node("LayerNormalization", {x, t.weights({24}), t.weights({24})});
  for (const std::string& each : {x, y}) t.output(t.node("MatMul", {each, t.weights({24, 8})}));
  expect_halves({x, y});
}

TEST_F(GpuStorage, AnAngleStaysFloat32) {
  const std::string angles = t.node("Mul", {t.feed(t.random.floats({2, 8, 5, 6})), t.scalar(640)});
  const std::string waves = t.node("Sin", {angles});
  t.output(conv(angles));
  t.output(conv(waves));
  expect_halves({waves});
}

TEST_F(GpuStorage, ASoftmaxReadsAndWritesFloat32) {
  const std::string logits = features();
  t.output(conv(logits));
  t.output(conv(t.node("Softmax", {logits}, {{"axis", 1}})));
  expect_halves({});
}

TEST_F(GpuStorage, APoolWhoseResultStaysFloat32ReadsFloat32) {
  const std::string pooled = pool(pool(features()));
  t.output(conv(pooled));
  t.output(pooled);
  expect_halves({});
}

TEST_F(GpuStorage, TheTermsOfAMeanMayBeBeyondTheRangeOfHalves) {
  Tensor peak(DataType::Float32, {1, 8, 4, 4});
  peak.data<float>()[0] = 300;
  const std::string x = t.feed(peak);
  const std::string mean =
      t.node("AveragePool", {t.node("Mul", {x, x})}, {{"kernel_shape", Shape{4, 4}}});
  t.output(conv(mean));
  expect_halves({mean});
}

TEST_F(GpuStorage, TheTermsOfALinearResizeMayBeBeyondTheRangeOfHalves) {
  Tensor peak(DataType::Float32, {1, 8, 4, 4});
  peak.data<float>()[0] = 300;
  const std::string x = t.feed(peak);
  const std::string scales = t.constant(Tensor::from<float>({4}, {1, 1, 0.5F, 0.5F}));
  const std::string blend =
      t.node("Resize", {t.node("Mul", {x, x}), "", scales}, {{"mode", std::string("linear")}});
  t.output(conv(blend));
  expect_halves({blend});
}

TEST_F(GpuStorage, TheHostPoolsHalvesIntoAPartOfAConcat) {
  const std::string large = features({1, 2, 92, 93});
  const std::string pooled = pool(large, 91);
  const std::string other = features({1, 3, 2, 3});
  const std::string both = t.node("Concat", {other, pooled}, {{"axis", 1}});
  t.output(conv(both, 5));
  EXPECT_THAT(expect_halves({large, pooled, other, both}), Contains("plain MaxPool (host)"));
}

TEST_F(GpuStorage, AGatherOfHalvesReportsABadIndexAndRunsAgain) {
  const std::string table = features();
  const std::string picked = rows(table, {4, 0});
  t.output(conv(picked));
  expect_halves({table, picked});
  const std::vector<Tensor> bad = {t.inputs[0], Tensor::from<int64_t>({2}, {0, 5})};
  for (const auto& driver : gpu_drivers()) {
    runtime::Runner runner(t.plan_on(driver, Precision::Float16), 0);
    EXPECT_THAT([&] { runner.run(bad, {}); }, fails_with(ErrorCode::InvalidArgument, "index"));
    EXPECT_TRUE(is_close(runner.run(t.inputs, {})[0], t.expected()[0], kTolerance));
  }
}

TEST_F(GpuStorage, TheHostGathersHalvesWhenAnotherStepFaults) {
  const std::string table = features();
  const std::string picked = rows(table, {4, -5, 2});
  t.output(conv(picked));
  t.output(t.node("Sin", {t.feed(Tensor::from<float>({2}, {1, 1e20F}))}));
  EXPECT_THAT(expect_halves({table, picked}), Contains("plain Gather (host)"));
}

TEST_F(GpuStorage, HalvesAreCopiedAndTransposed) {
  Names halves;
  for (const Shape& shape : {Shape{1, 3, 5, 7}, Shape{2, 8, 4, 4}, Shape{1, 35, 3, 11}}) {
    for (const Shape& order : {Shape{0, 1, 3, 2}, Shape{0, 3, 2, 1}}) {
      const std::string x = features(shape);
      const std::string turned = t.node("Transpose", {x}, {{"perm", order}});
      const std::string flat = t.node("Reshape", {turned, t.integers({shape[0], -1, 1, 1})});
      const std::string back = t.node("Reshape", {flat, t.integers(shape)});
      t.output(conv(back, shape[1]));
      halves.insert(halves.end(), {x, turned, flat, back});
    }
  }
  EXPECT_THAT(expect_halves(halves), Contains("copy"));
}

}  // namespace
}  // namespace ferrule::testing
