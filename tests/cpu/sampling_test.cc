// Pools, Resize, GridSample and the pools over boxes, of any rank and in any layout.
#include <limits>

#include "cpu/any_type.h"
#include "cpu/trial.h"

namespace ferrule::testing {
namespace {

using std::int64_t;
using ::testing::Contains;
using ::testing::IsSupersetOf;

constexpr float kHuge = std::numeric_limits<float>::infinity();
constexpr float kNotANumber = std::numeric_limits<float>::quiet_NaN();

/// Now and then it has a NaN or an infinity, which must reach the outputs that read it and no more.
std::string scattered_with_outliers(Trial& trial, const Shape& shape) {
  return trial.scattered_from(shape, [&](const Shape& stored) {
    Tensor values = trial.random.floats(stored, -2, 1);
    if (trial.random.integer(0, 2) == 0) {
      values.data<float>()[trial.random.integer(0, std::ssize(values) - 1)] =
          trial.random.pick({kHuge, -kHuge, kNotANumber});
    }
    return values;
  });
}

/// The attributes of a window, for which `shape` gets an axis each.
std::vector<Attribute> random_pool_window(Random& random, int64_t axes, Shape& shape) {
  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape pads(2 * axes);
  for (int64_t axis = 0; axis < axes; ++axis) {
    kernel.push_back(random.integer(1, axes < 3 ? 5 : 3));
    strides.push_back(random.integer(1, 3));
    dilations.push_back(random.pick({1, 1, 2}));
    // The least is the smallest side on which the window, larger than it, still has a place.
    const int64_t extent = ((kernel.back() - 1) * dilations.back()) + 1;
    const int64_t least = std::max<int64_t>(extent - strides.back() + 1, dilations.back());
    const int64_t longest = axes == 1 ? 7000 : axes == 2 ? 45 : 9;
    shape.push_back(random.pick({least, random.integer(9, axes < 3 ? 20 : 9), longest}));
    pads[axis] = random.integer(0, kernel.back() - 1);
    pads[axis + axes] = random.integer(0, kernel.back() - 1);
  }
  return {{"kernel_shape", kernel},
          {"strides", strides},
          {"dilations", dilations},
          {"pads", pads},
          {"ceil_mode", random.integer(0, 1)}};
}

TEST(Pool, AnyWindow) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 160; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const int64_t axes = random.pick({1, 2, 2, 3});
    Shape shape{random.integer(1, 2), random.pick({1, 3, 5, 16, axes == 1 ? 2 : 41})};
    std::vector<Attribute> attributes = random_pool_window(random, axes, shape);
    const std::string x = scattered_with_outliers(trial, shape);
    trial.result(trial.node("MaxPool", {x}, attributes), 1);
    trial.result(trial.node("LpPool", {x}, attributes), 0);
    attributes.emplace_back("count_include_pad", random.integer(0, 1));
    trial.result(trial.node("AveragePool", {x}, attributes), 2);
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, IsSupersetOf({"max pool", "average pool", "norm pool"}));
}

TEST(Pool, LongRowsOfAPicture) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 40; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    Shape shape{1, random.pick({1, 2, 9})};
    const std::vector<Attribute> window = random_pool_window(random, 2, shape);
    shape[2] = std::min<int64_t>(shape[2], 9);
    shape[3] = random.pick({500, 1300, 6500});
    const std::string x = scattered_with_outliers(trial, shape);
    trial.result(trial.node(random.pick({"MaxPool", "AveragePool"}), {x}, window), 1);
    trial.check(kernels);
  }
}

// A quarter of the means of four quantised values lie halfway between two steps, where the order
// of the sum decides how they round.
TEST(Pool, SmallWindowsSumInTheTextbookOrder) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 30; ++seed) {
    Trial trial(seed);
    const Shape shape{2, trial.random.pick({1, 3, 24}), 6, trial.random.pick({2, 10, 70})};
    // In planes, or with the channels last. A picture that lies on its side sums by columns.
    const std::string x =
        seed % 2 == 0
            ? trial.feed(trial.random.floats(shape))
            : trial.node("Transpose", {trial.feed(trial.random.floats({2, 6, shape[3], shape[1]}))},
                         {{"perm", Shape{0, 3, 1, 2}}});
    trial.output(
        trial.node("AveragePool", {x}, {{"kernel_shape", Shape{2, 2}}, {"strides", Shape{2, 2}}}));
    Names corners;
    for (const int64_t corner : {0, 1, 2, 3}) {
      corners.push_back(trial.node(
          "Slice", {x, trial.integers({corner / 2, corner % 2}), trial.integers({99, 99}),
                    trial.integers({2, 3}), trial.integers({2, 2})}));
    }
    trial.output(trial.node("Mul", {trial.node("Sum", corners), trial.scalar(0.25F)}));
    for (const std::vector<Tensor>& outputs : trial.tuned_outputs(kernels))
      EXPECT_TRUE(same_bits(outputs[0], outputs[1])) << "seed " << seed;
  }
}

TEST(Pool, TheLargestOfBytes) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 60; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    Shape shape{1, random.pick({1, 3, 17})};
    const std::vector<Attribute> window = random_pool_window(random, random.integer(1, 3), shape);
    const DataType type = random.pick({DataType::UInt8, DataType::Int8});
    trial.output(trial.node("MaxPool", {scattered_bits(trial, type, shape)}, window));
    expect_same_bits(trial, kernels);
  }
  EXPECT_THAT(kernels, Contains("max pool"));
}

TEST(Pool, MeansAndNormsOutlastTheirSums) {
  std::set<std::string> kernels;
  for (const float size : {3e38F, 1e30F, 1e-30F}) {
    Trial trial(0);
    const std::string x = trial.feed(trial.random.floats({1, 5, 9, 20}, size / 2, size));
    const Attribute window{"kernel_shape", Shape{3, 3}};
    trial.output(trial.node("Log", {trial.node("AveragePool", {x}, {window})}));
    if (size < 1e38F) trial.output(trial.node("Log", {trial.node("LpPool", {x}, {window})}));
    trial.check(kernels);
  }
}

/// The sizes before and after a Resize, which may change any axis.
std::pair<Shape, Shape> random_resizing(Random& random) {
  const int64_t axes = random.pick({1, 2, 2, 3});
  const int64_t most = axes == 1 ? 300 : axes == 2 ? 40 : 9;
  Shape from{random.integer(1, 2), random.pick({1, 3, 4, 20})};
  Shape to{from[0], random.pick({from[1], from[1], from[1], int64_t{4}})};
  for (int64_t axis = 0; axis < axes; ++axis) {
    from.push_back(random.integer(1, most));
    to.push_back(random.pick({random.integer(1, most), 2 * from.back(), from.back()}));
  }
  if (random.integer(0, 2) == 0) {
    std::swap(from[1], from.back());
    std::swap(to[1], to.back());
  }
  return {from, to};
}

std::string random_resize(Trial& trial, const std::string& x, const Shape& sizes,
                          const std::string& mode) {
  Random& random = trial.random;
  const std::string coordinates =
      random.pick({"half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"});
  std::vector<float> region(sizes.size(), 0);
  region.resize(2 * sizes.size(), 1);
  region[sizes.size() - 1] = -0.25F;
  region.back() = 1.25F;
  const std::string roi = coordinates == "tf_crop_and_resize"
                              ? trial.constant(Tensor::from({std::ssize(region)}, region))
                              : "";
  return trial.node("Resize", {x, roi, "", trial.integers(sizes)},
                    {{"mode", mode},
                     {"coordinate_transformation_mode", coordinates},
                     {"extrapolation_value", 7.0F},
                     {"antialias", mode == "nearest" ? 0 : random.integer(0, 1)}});
}

TEST(Resize, AnyMode) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 160; ++seed) {
    Trial trial(seed);
    const auto [from, to] = random_resizing(trial.random);
    const std::string x = scattered_with_outliers(trial, from);
    trial.result(random_resize(trial, x, to, trial.random.pick({"nearest", "linear", "cubic"})), 1);
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, Contains("resize"));
}

TEST(Resize, PicksTheBitsOfAnyType) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 100; ++seed) {
    Trial trial(seed);
    const auto [from, to] = random_resizing(trial.random);
    const DataType type = trial.random.pick({DataType::UInt8, DataType::Int8, DataType::Int16,
                                             DataType::Int32, DataType::Int64, DataType::Float32});
    trial.output(random_resize(trial, scattered_bits(trial, type, from), to, "nearest"));
    expect_same_bits(trial, kernels);
  }
  EXPECT_THAT(kernels, Contains("resize"));
}

// The plain kernel sums in float64, so the two may round to different sides of a half.
TEST(Resize, RoundsBytesToTheNearest) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 80; ++seed) {
    Trial trial(seed);
    const auto [from, to] = random_resizing(trial.random);
    const std::string mode = trial.random.pick({"linear", "cubic"});
    const std::string bytes = scattered_bits(trial, DataType::UInt8, from);
    const Random choices = trial.random;
    trial.output(random_resize(trial, bytes, to, mode));
    trial.random = choices;
    trial.output(random_resize(trial, trial.node("Cast", {bytes}, {{"to", 1}}), to, mode));
    const Tensor exact = trial.plain_outputs()[1];
    for (const std::vector<Tensor>& outputs : trial.tuned_outputs(kernels)) {
      float worst = 0;
      for (std::size_t i = 0; i < exact.size(); ++i) {
        const float rounded = outputs[0].data<std::uint8_t>()[i];
        worst = std::max(worst, std::abs(rounded - std::clamp(exact.data<float>()[i], 0.F, 255.F)));
      }
      EXPECT_LT(worst, 0.501F) << "seed " << seed;
    }
  }
  EXPECT_THAT(kernels, Contains("resize"));
}

TEST(GridSample, InsideAndOutside) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 100; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const int64_t axes = random.pick({1, 2, 2, 3});
    Shape shape{2, random.pick({1, 3, 7, 32})};
    Shape points{2};
    for (int64_t axis = 0; axis < axes; ++axis) {
      shape.push_back(random.integer(1, 9));
      points.push_back(random.integer(1, axis == 0 ? 40 : 4));
    }
    points.push_back(axes);
    Tensor odd = random.floats(points, -1, 1);
    for (const float far : {kNotANumber, 1e30F, -1e30F, 1.0F, -1.0F})
      odd.data<float>()[random.integer(0, std::ssize(odd) - 1)] = far;
    const std::vector<Attribute> attributes{
        {"align_corners", random.integer(0, 1)},
        {"mode", std::string(random.pick({"linear", "linear", "nearest", "cubic"}))},
        {"padding_mode", std::string(random.pick({"zeros", "border", "reflection"}))}};
    const std::string x = trial.scattered(shape);
    const std::string grid = trial.scattered(points, -1.6F, 1.6F);
    trial.result(trial.node("GridSample", {x, grid}, attributes), -1);
    trial.output(trial.node("GridSample", {x, trial.feed(odd)}, attributes));
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, Contains("grid sample"));
}

TEST(Boxes, ArePooledInsideAndOutside) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 80; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const std::string x = scattered_with_outliers(
        trial, {2, random.pick({1, 3, 7, 40}), random.integer(1, 20), random.integer(1, 20)});
    const int64_t count = random.pick({1, 3, 30});
    std::vector<int64_t> pictures(count);
    Tensor rois = random.floats({count, 5}, -6, 30);
    for (int64_t box = 0; box < count; ++box) {
      pictures[box] = random.integer(0, 1);
      rois.data<float>()[5 * box] = static_cast<float>(pictures[box]);
    }
    const Shape bins{random.integer(1, 9), random.integer(1, 9)};
    const Attribute scale{"spatial_scale", random.pick({1.0F, 0.5F})};
    trial.result(trial.node("RoiAlign",
                            {x, trial.scattered({count, 4}, -6, 30),
                             trial.feed(Tensor::from({count}, pictures))},
                            {scale,
                             {"output_height", bins[0]},
                             {"output_width", bins[1]},
                             {"sampling_ratio", random.integer(0, 3)},
                             {"mode", std::string(random.pick({"avg", "avg", "max"}))},
                             {"coordinate_transformation_mode",
                              std::string(random.pick({"half_pixel", "output_half_pixel"}))}}),
                 1);
    trial.result(trial.node("MaxRoiPool", {x, trial.feed(rois)}, {scale, {"pooled_shape", bins}}),
                 1);
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, IsSupersetOf({"roi align", "max roi pool"}));
}

TEST(Boxes, AHugeBinDoesNotDrift) {
  std::set<std::string> kernels;
  Trial trial(0);
  trial.output(
      trial.node("RoiAlign",
                 {trial.feed(trial.random.floats({1, 1, 500, 500}, 0.7F, 0.70001F)),
                  trial.feed(Tensor::from<float>({1, 4}, {0, 0, 500, 500})), trial.integers({0})}));
  trial.check(kernels);
}

}  // namespace
}  // namespace ferrule::testing
