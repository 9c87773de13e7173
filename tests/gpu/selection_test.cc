// Scatters, running sums, NonZero and the operators on boxes.
#include <cmath>

#include "gpu/drivers.h"
#include "gpu/kernel_trials.h"
#include "runtime/runner.h"

namespace ferrule::testing {
namespace {

using enum DataType;
using ::testing::Contains;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;

/// With the trial's own inputs, since which steps run may depend on them.
void check_wholly_on_device(const GpuTrial& trial, std::set<std::string>& kernels,
                            float tolerance) {
  const std::vector<Tensor> wanted = trial.expected();
  RunOptions profiled;
  profiled.profile = [&](const StepProfile& step) {
    kernels.insert(step.kernel);
    EXPECT_TRUE(step.kernel == "copy (host)" || !step.kernel.ends_with("(host)")) << step.kernel;
  };
  for (const auto& driver : gpu_drivers()) {
    SCOPED_TRACE("seed " + std::to_string(trial.seed) + " on " + driver->name());
    const auto plan = trial.plan_on(driver);
    for (const runtime::Segment& segment : plan->segments) EXPECT_TRUE(segment.eager_steps.empty());
    runtime::Runner runner(plan, 0);
    for (const RunOptions& options : {RunOptions(), profiled}) {
      const std::vector<Tensor> actual = runner.run(trial.inputs, options);
      for (std::size_t i = 0; i < wanted.size(); ++i) {
        EXPECT_TRUE(is_close(actual[i], wanted[i], tolerance)) << "output " << i;
      }
    }
  }
}

void try_exactly(const std::string& kernel, unsigned count,
                 const std::function<void(GpuTrial&)>& make) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < count; ++seed) {
    GpuTrial trial(seed);
    make(trial);
    check_wholly_on_device(trial, kernels, 0);
  }
  EXPECT_THAT(kernels, Contains(kernel));
}

void expect_error(const GpuTrial& trial, const std::string& message) {
  for (const auto& driver : gpu_drivers()) {
    runtime::Runner runner(trial.plan_on(driver), 0);
    EXPECT_THAT([&] { runner.run(trial.inputs, {}); },
                ::testing::ThrowsMessage<Error>(HasSubstr(message)));
  }
}

std::string numbers(GpuTrial& t, DataType type, const Shape& shape) {
  if (type == Float32) return t.random.flip() ? awkward(t, shape) : t.scattered(shape, 0.5F, 2);
  const int64_t most = t.random.pick<int64_t>({3, INT64_MAX});
  return t.scattered_integers(type, shape, -most, most);
}

/// Floats whose sums and products depend on their order must come out with the same bits.
TEST(GpuSelection, ScattersApplyRepeatedUpdatesInOrder) {
  try_exactly("scatter", 30, [](GpuTrial& t) {
    const std::string reduction = std::array{"none", "add", "mul", "max", "min"}[t.seed % 5];
    const DataType type =
        t.random.pick({Float32, Float32, Int32, Int64, t.seed % 5 == 0 ? UInt8 : Float32});
    const DataType index_type = t.random.pick({Int32, Int64});
    const Shape shape = t.some_shape(1, 3);
    const std::string x = numbers(t, type, shape);

    const int64_t axis = some_axis(t.random, shape);
    Shape some = shape;
    for (int64_t& size : some) size = t.random.integer(1, size);
    some[axis] = t.random.pick({0, 1, 7, 23});
    t.output(t.node("ScatterElements",
                    {x, t.scattered_integers(index_type, some, -shape[axis], shape[axis] - 1),
                     numbers(t, type, some)},
                    {{"axis", axis}, {"reduction", reduction}}),
             type);

    const int64_t depth = t.random.integer(1, std::ssize(shape));
    const int64_t least = *std::min_element(shape.begin(), shape.begin() + depth);
    Shape rows = t.some_shape(0, 2);
    Shape tuples = rows;
    tuples.push_back(depth);
    rows.insert(rows.end(), shape.begin() + depth, shape.end());
    t.output(
        t.node("ScatterND",
               {x, t.scattered_integers(Int64, tuples, -least, least - 1), numbers(t, type, rows)},
               {{"reduction", reduction}}),
        type);
  });
}

TEST(GpuSelection, AnElementTakesMoreUpdatesThanAThreadMayLoopOver) {
  try_exactly("scatter", 1, [](GpuTrial& t) {
    const Shape shape = {66000};
    t.output(
        t.node("ScatterElements",
               {t.scattered({3}), t.scattered_integers(Int32, shape, 1, 1), t.scattered(shape)},
               {{"reduction", std::string("add")}}));
  });
}

TEST(GpuSelection, ScattersRefuseBadIndices) {
  for (const int64_t index : {int64_t{4}, int64_t{-5}, int64_t{1} << 32}) {
    for (const char* op : {"ScatterElements", "ScatterND"}) {
      GpuTrial t(0);
      t.output(t.node(op, {t.weights({4, 1}), t.feed(Tensor::from<int64_t>({2, 1}, {1, index})),
                           t.scattered({2, 1})}));
      expect_error(t, "index " + std::to_string(index) + " is out of range for an axis of size 4");
    }
  }
}

TEST(GpuSelection, RunningSums) {
  try_kernel("scan", 24, [](GpuTrial& t) {
    Shape shape = t.some_shape(1, t.seed < 3 ? 1 : 3);
    const int64_t axis = some_axis(t.random, shape);
    // One, two and three levels.
    if (t.seed % 2 == 0) shape[axis] = t.random.pick({256, 257, 320});
    if (t.seed < 3) shape[axis] = 16500;
    const DataType type = std::array{Float32, Int64, Int32}[t.seed % 3];
    const std::string x = t.seed == 0 ? t.scattered(shape) : numbers(t, type, shape);
    t.output(
        t.node("CumSum", {x, t.constant(Tensor::from<int64_t>({}, {axis - std::ssize(shape)}))},
               {{"exclusive", t.random.integer(0, 1)}, {"reverse", t.random.integer(0, 1)}}),
        type);
  });
}

TEST(GpuSelection, NonZero) {
  try_exactly("non-zero", 16, [](GpuTrial& t) {
    Shape shape = t.some_shape(t.seed < 2 ? 0 : 1, t.seed < 2 ? 0 : 4);
    if (t.seed == 2) shape = {3, 0};
    if (t.seed == 3) shape = {17, 1001};
    t.output(t.node("NonZero", {t.scattered_integers(Bool, shape, 0, t.seed == 4 ? 0 : 1)}), Int64);
    t.output(t.node("NonZero", {awkward(t, shape)}), Int64);
    t.output(t.node("NonZero", {numbers(t, t.random.pick({Int64, Int32, UInt8}), shape)}), Int64);
  });
}

TEST(GpuSelection, NonMaxSuppression) {
  try_exactly("suppress", 21, [](GpuTrial& t) {
    const int64_t count = std::array{0, 1, 30, 100, 256, 257, 700}[t.seed % 7];
    const int64_t batch = t.random.integer(1, 2);
    // Whole coordinates give overlaps that equal the threshold, and boxes with no area.
    const Shape shape = {batch, count, 4};
    const std::string boxes = t.seed % 3 == 0   ? t.scattered_integers(Float32, shape, 0, 8)
                              : t.seed % 3 == 1 ? t.scattered(shape, 0, 100)
                                                : awkward(t, shape);
    const std::string limit = t.integers({t.random.pick<int64_t>({3, 90, INT64_MAX, INT64_MAX})});
    const std::string overlap = t.scalar(t.random.pick({0.25F, 0.5F, 0.7F, 1.0F}));
    const std::string least = t.feed(Tensor::from<float>({}, {t.random.pick({-4.0F, 0.0F, 3.0F})}));
    const std::string scores = awkward(t, {batch, t.random.integer(1, 3), count});
    t.output(t.node("NonMaxSuppression",
                    {boxes, scores, t.seed == 2 ? "" : limit, t.seed % 5 == 0 ? "" : overlap,
                     t.random.flip() ? "" : least},
                    {{"center_point_box", t.random.integer(0, 1)}}),
             Int64);
  });
}

/// With so many, a thread has a box to itself.
TEST(GpuSelection, NonMaxSuppressionOfManyClasses) {
  try_exactly("suppress", 1, [](GpuTrial& t) {
    t.output(
        t.node("NonMaxSuppression", {t.scattered({1, 513, 4}), t.scattered({1, 130, 513}, -1, 1),
                                     t.integers({400}), t.scalar(0.3F), t.scalar(-0.1F)}),
        Int64);
  });
}

TEST(GpuSelection, NonMaxSuppressionRefusesABadThreshold) {
  for (const float overlap : {-0.5F, 1.5F, NAN}) {
    GpuTrial t(0);
    t.output(
        t.node("NonMaxSuppression", {t.scattered({1, 5, 4}), t.scattered({1, 1, 5}),
                                     t.integers({5}), t.feed(Tensor::from<float>({}, {overlap}))}),
        Int64);
    expect_error(t, "iou_threshold: expected 0 to 1");
  }
}

TEST(GpuSelection, RoiAlign) {
  try_kernel("roi align", 24, [](GpuTrial& t) {
    const int64_t batch = t.random.integer(1, 3);
    const int64_t count = t.random.integer(1, 6);
    const Shape shape = {batch, t.random.pick({1, 3, 4, 8}), t.random.integer(1, 12),
                         t.random.integer(1, 12)};
    const std::string mode = t.random.pick({"avg", "max"});
    const std::string coordinates = t.random.pick({"half_pixel", "output_half_pixel"});
    t.result(t.node("RoiAlign",
                    {t.scattered(shape), t.scattered({count, 4}, -6, 24),
                     t.scattered_integers(Int64, {count}, 0, batch - 1)},
                    {{"output_height", t.random.integer(1, 4)},
                     {"output_width", t.random.integer(1, 4)},
                     {"sampling_ratio", t.random.pick({0, 0, 1, 3})},
                     {"spatial_scale", t.random.pick({1.0F, 0.5F, 0.3F})},
                     {"mode", mode},
                     {"coordinate_transformation_mode", coordinates}}),
             1);
  });
}

GpuTrial one_box(float side, float scale, int64_t picture = 0) {
  GpuTrial t(0);
  t.output(
      t.node("RoiAlign",
             {t.scattered({1, 2, 16, 16}), t.feed(Tensor::from<float>({1, 4}, {0, 0, side, side})),
              t.feed(Tensor::from<int64_t>({1}, {picture}))},
             {{"output_height", 7}, {"output_width", 7}, {"spatial_scale", scale}}));
  return t;
}

/// Both products round to 14, but 0.1F is more than a tenth, and so its bins take a third sample.
TEST(GpuSelection, RoiAlignCountsSamplesAsThePlainKernelDoes) {
  std::set<std::string> kernels;
  one_box(140, 0.1F).check(kernels);
  one_box(112, 0.125F).check(kernels);
}

TEST(GpuSelection, RoiAlignLeavesWildBoxesToThePlainKernel) {
  std::set<std::string> kernels;
  for (const float side : {NAN, INFINITY, 1e4F}) one_box(side, 1).check(kernels);
  expect_error(one_box(4, 1, 1), "batch index 1 is out of range for 1 pictures");
  expect_error(one_box(4, 1, -1), "batch index -1 is out of range for 1 pictures");
}

/// It ends as ultralytics' exports with `nms=True` do.
TEST(GpuNetworks, DetectorWithSuppression) {
  constexpr int64_t kRows = 60;
  GpuTrial t(3);
  const auto reshape = [&](const std::string& x, const Shape& shape) {
    return t.node("Reshape", {x, t.integers(shape)});
  };
  const auto slice = [&](const std::string& x, int64_t from, int64_t to, int64_t axis) {
    return t.node("Slice", {x, t.integers({from}), t.integers({to}), t.integers({axis})});
  };
  const auto as_column = [&](const std::string& x) {
    return t.node("Cast", {reshape(x, {-1, 1})}, {{"to", 1}});
  };
  const std::string map =
      t.node("Conv", {t.feed(t.random.floats({1, 3, 26, 26})), t.weights({7, 3, 3, 3}, 0.5F)});
  const std::string all = t.node("Transpose", {reshape(t.node("Sigmoid", {map}), {7, -1})});
  const std::string classes = slice(all, 4, 7, 1);
  std::string scores = t.node("ReduceMax", {classes, t.integers({1})}, {{"keepdims", 0}});
  std::string labels = t.node("ArgMax", {classes}, {{"axis", 1}, {"keepdims", 0}});
  const std::string places =
      t.node("Transpose", {t.node("NonZero", {t.node("Greater", {scores, t.scalar(0.6F)})})});
  const std::string boxes = t.node("GatherND", {slice(all, 0, 4, 1), places});
  scores = t.node("GatherND", {scores, places});
  labels = t.node("GatherND", {labels, places});
  const std::string selected = t.node(
      "NonMaxSuppression", {reshape(t.node("Add", {boxes, as_column(labels)}), {1, -1, 4}),
                            reshape(scores, {1, 1, -1}), t.integers({INT64_MAX}), t.scalar(0.1F)});
  const std::string kept = slice(
      reshape(t.node("Gather", {selected, t.integers({2})}, {{"axis", 1}}), {-1}), 0, kRows, 0);
  const auto take = [&](const std::string& x) { return t.node("Gather", {x, kept}); };
  const std::string found =
      reshape(t.node("Concat", {take(boxes), as_column(take(scores)), as_column(take(labels))},
                     {{"axis", 1}}),
              {-1});
  const std::string missing = t.node("Sub", {t.integers({6 * kRows}), t.node("Shape", {found})});
  const std::string padded =
      t.node("Pad", {found, t.node("Concat", {t.integers({0}), missing}, {{"axis", 0}})});
  t.output(
      t.node("ScatterND", {t.constant(Tensor(Float32, {1, kRows, 6})),
                           t.constant(Tensor(Int64, {1, 1})), reshape(padded, {1, kRows, 6})}));
  std::set<std::string> kernels;
  check_wholly_on_device(t, kernels, 1e-5F);
  t.check(kernels);  // A blank picture has no boxes.
  EXPECT_THAT(kernels, Not(Contains(EndsWith("(host)"))));

  t.output(places, Int64);
  t.output(selected, Int64);
  const std::vector<Tensor> wanted = t.expected();
  EXPECT_GT(wanted[1].shape()[0], 256);  // More than a block.
  EXPECT_GT(wanted[2].shape()[0], 10);
  EXPECT_LT(wanted[2].shape()[0], wanted[1].shape()[0] / 2);
}

}  // namespace
}  // namespace ferrule::testing
