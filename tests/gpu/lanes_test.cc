// The kernels that work on lanes and windows, against the plain ones.
#include <numeric>

#include "gpu/drivers.h"
#include "gpu/kernel_trials.h"
#include "gpu/product_rig.h"

namespace ferrule::testing {
namespace {

/// Now and then with one long axis, for large teams and for lanes that are cut in parts.
Shape lane_shape(GpuTrial& t, int64_t min_rank) {
  if (t.seed % 3 != 0) return t.some_shape(min_rank, 4);
  Shape shape(3);
  for (int64_t& size : shape) size = t.random.integer(1, 4);
  shape[some_axis(t.random, shape)] = t.random.pick({100, 384, 1001, 5000});
  return shape;
}

TEST(GpuKernels, MeansOfEqualValuesAreExact) {
  std::set<std::string> kernels;
  for (const float value : {255.0F, 0.1F, 3e38F}) {
    GpuTrial t(0);
    for (const Shape& shape : {Shape{1, 4, 11, 11}, Shape{1, 3, 7, 41}, Shape{1, 1, 301, 701}}) {
      const std::string x = t.feed(Tensor::from(shape, std::vector(element_count(shape), value)));
      t.output(t.node("GlobalAveragePool", {x}));
      t.output(t.node("ReduceMean", {x, t.integers({3})}));
      t.output(t.node("AveragePool", {x}, {{"kernel_shape", Shape{7, 3}}, {"pads", Shape(4, 1)}}));
    }
    t.check(kernels, 0);
  }
}

TEST(GpuKernels, Reduce) {
  try_kernel("reduce", 30, [](GpuTrial& t) {
    const Shape shape = lane_shape(t, 1);
    const std::string x = t.scattered(shape, 0.1F, 1);
    const auto reduce = [&](const char* type, const std::string& of) {
      Shape axes;
      for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
        if (t.random.flip()) axes.push_back(axis);
      }
      t.output(t.node(type, {of, t.integers(axes)}, {{"keepdims", t.random.integer(0, 1)}}));
    };
    for (const char* type : {"ReduceSum", "ReduceMean", "ReduceProd", "ReduceL1", "ReduceL2",
                             "ReduceSumSquare", "ReduceLogSum"}) {
      reduce(type, x);
    }
    const std::string odd = awkward(t, shape);
    for (const char* type : {"ReduceMin", "ReduceMax", "ReduceL1"}) reduce(type, odd);
    if (shape.size() < 3) return;
    t.result(t.node("GlobalAveragePool", {x}), 1);
    t.result(t.node("GlobalMaxPool", {odd}), 1);
  });
}

TEST(GpuKernels, ReduceLongLanesInParts) {
  try_kernel("reduce", 4, [](GpuTrial& t) {
    const std::string x = t.scattered({1, t.random.pick({1, 4, 5}), 130, 131 + t.seed}, 0, 1);
    t.output(t.node("GlobalAveragePool", {x}));
    t.output(t.node(t.random.pick({"ReduceL2", "ReduceMax"}), {x}));
  });
}

TEST(GpuKernels, ArgMaxAndArgMin) {
  try_kernel("arg extreme", 30, [](GpuTrial& t) {
    const Shape shape = lane_shape(t, 1);
    const std::string x = awkward(t, shape);
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      t.output(t.node(t.random.pick({"ArgMax", "ArgMin"}), {x},
                      {{"axis", axis},
                       {"keepdims", t.random.integer(0, 1)},
                       {"select_last_index", t.random.integer(0, 1)}}),
               DataType::Int64);
    }
  });
}

TEST(GpuKernels, Softmax) {
  const auto make = [](GpuTrial& t) {
    const Shape shape = lane_shape(t, 1);
    const std::string x = t.seed % 4 == 1 ? awkward(t, shape) : t.scattered(shape, 90, 100);
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      t.result(t.node(t.random.pick({"Softmax", "LogSoftmax"}), {x}, {{"axis", axis}}), 0);
    }
  };
  try_kernel("softmax", 30, make);
  try_kernel("softmax", 6, make, 11);
}

TEST(GpuKernels, LogSoftmaxKeepsTinyLosses) {
  try_kernel("softmax", 1, [](GpuTrial& t) {
    const std::string x = t.feed(Tensor::from<float>({2, 3}, {0, -18, -19, -20, 1, -17}));
    const std::string first = t.node("ReduceMax", {t.node("LogSoftmax", {x}), t.integers({1})});
    t.output(t.node("Mul", {first, t.scalar(1e8F)}));
  });
}

TEST(GpuKernels, Normalize) {
  const auto make = [](GpuTrial& t) {
    const Shape shape = lane_shape(t, 3);
    const std::string x = t.scattered(shape, -1, 3);
    const int64_t axis = some_axis(t.random, shape);
    const auto parameter = [&] {
      return t.scattered(shrunk(t.random, {shape.begin() + axis, shape.end()}));
    };
    // A large epsilon keeps a lane of nearly equal values from magnifying rounding.
    const std::vector<Attribute> along = {{"axis", axis}, {"epsilon", 0.01F}};
    t.result(
        t.node("LayerNormalization", {x, parameter(), t.random.flip() ? "" : parameter()}, along),
        0);
    t.result(t.node("RMSNormalization", {x, parameter()}, along), 0);
    const Names by_channel = {x, t.scattered({shape[1]}), t.weights({shape[1]})};
    t.result(t.node("InstanceNormalization", by_channel, {{"epsilon", 0.01F}}), 1);
    t.result(t.node("GroupNormalization", by_channel,
                    {{"num_groups", std::gcd<int64_t>(shape[1], 6)}, {"epsilon", 0.01F}}),
             1);
  };
  try_kernel("normalize", 30, make, 23);
  try_kernel("normalize", 3, [](GpuTrial& t) {
    const Names by_group = {t.scattered({2, 12, 5}), t.weights({3}), t.weights({3})};
    t.output(t.node("GroupNormalization", by_group, {{"num_groups", 3}}));
    t.output(t.node("LayerNormalization",
                    {t.feed(Tensor::from<float>({4}, {40000, 40001, 40002, 40003})), t.scalar(1)}));
  });
}

TEST(GpuKernels, NormalizeRowsInRegisters) {
  for (const auto& card : gpu_drivers()) {
    const auto driver = std::make_shared<NarrowedDriver>(card);
    for (const int64_t length : {4, 20, 256, 388, 772, 4096, 4100}) {
      GpuTrial t(length, 23);
      const std::string x = t.feed(t.random.floats({t.random.pick({1, 19}), length}, 2, 4));
      t.output(t.node("LayerNormalization", {x, t.weights({length}), t.weights({length})}));
      t.output(t.node("RMSNormalization", {x, t.weights({length})}));
      std::set<std::string> kernels;
      t.check_on(driver, kernels);
      EXPECT_THAT(std::exchange(driver->launched, {}),
                  ::testing::ElementsAre(length <= 4096 ? "normalize_rows" : "normalize"));
    }
  }
}

TEST(GpuKernels, Pool) {
  try_kernel("pool", 50, [](GpuTrial& t) {
    Shape shape = t.some_shape(3, 5);
    const std::size_t rank = shape.size() - 2;
    Shape kernel(rank);
    Shape strides(rank);
    Shape dilations(rank);
    Shape pads(2 * rank);
    for (std::size_t i = 0; i < rank; ++i) {
      kernel[i] = t.random.integer(1, 3);
      strides[i] = t.random.integer(1, 3);
      dilations[i] = t.random.pick({1, 1, 2});
      pads[i] = t.random.integer(0, kernel[i] - 1);
      pads[rank + i] = t.random.integer(0, kernel[i] - 1);
      // The least is the smallest side on which the window, larger than it, still has a place.
      const int64_t least =
          std::max(((kernel[i] - 1) * dilations[i]) + 2 - strides[i], dilations[i]);
      shape[2 + i] = t.random.pick({least, t.random.integer(5, 8)});
    }
    std::vector<Attribute> window = {{"kernel_shape", kernel},
                                     {"strides", strides},
                                     {"dilations", dilations},
                                     {"pads", pads},
                                     {"ceil_mode", t.random.integer(0, 1)}};
    t.result(t.node("MaxPool", {awkward(t, shape)}, window), 1);
    window.emplace_back("count_include_pad", t.random.integer(0, 1));
    t.result(t.node("AveragePool", {t.scattered(shape)}, window), 1);
  });
}

TEST(GpuKernels, Resize) {
  try_kernel("resize", 50, [](GpuTrial& t) {
    const Shape shape = t.some_shape(3, 5);
    Shape sizes = shape;
    for (std::size_t axis = 2; axis < sizes.size(); ++axis) sizes[axis] = t.random.integer(1, 11);
    const std::string mode = t.random.pick({"nearest", "linear", "cubic"});
    const std::string coordinates =
        t.random.pick({"half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"});
    std::vector<float> region(2 * shape.size(), 0);
    std::fill(region.begin() + std::ssize(shape), region.end(), 1);
    region.back() = 1.3F;
    t.result(t.node("Resize",
                    {mode == "nearest" ? awkward(t, shape) : t.scattered(shape),
                     t.constant(Tensor::from({std::ssize(region)}, region)), "", t.integers(sizes)},
                    {{"mode", mode},
                     {"coordinate_transformation_mode", coordinates},
                     {"extrapolation_value", 3.0F},
                     {"antialias", mode == "linear" ? t.random.integer(0, 1) : 0}}),
             1);
  });
}

TEST(GpuKernels, Pad) {
  try_kernel("pad", 40, [](GpuTrial& t) {
    const Shape shape = t.some_shape();
    Shape pads(2 * shape.size());
    for (int i = 0; i < 3; ++i) {
      const int64_t axis = some_axis(t.random, shape);
      const int64_t least = shape[axis] > 2 ? -1 : 0;
      pads[axis] = t.random.integer(least, 5);
      pads[shape.size() + axis] = t.random.integer(least, 5);
    }
    const std::string mode = t.random.pick({"constant", "constant", "reflect", "edge", "wrap"});
    const std::string value = t.random.flip() ? "" : t.feed(t.random.floats({}));
    t.result(t.node("Pad", {awkward(t, shape), t.integers(pads), value}, {{"mode", mode}}), 0);
  });
}

TEST(GpuKernels, GridSample) {
  try_kernel("grid sample", 50, [](GpuTrial& t) {
    const Shape shape = t.some_shape(4, 4);
    const Shape points = {shape[0], t.random.integer(1, 6), t.random.integer(1, 6), 2};
    const std::string grid = t.seed % 4 == 0 ? awkward(t, points) : t.scattered(points, -2, 2);
    t.result(
        t.node("GridSample", {t.scattered(shape), grid},
               {{"mode", std::string(t.random.pick({"linear", "nearest"}))},
                {"padding_mode", std::string(t.random.pick({"zeros", "border", "reflection"}))},
                {"align_corners", t.random.integer(0, 1)}}),
        1);
  });
}

TEST(GpuKernels, TopKKeepsTiesInOrder) {
  try_kernel("top k", 36, [](GpuTrial& t) {
    const Shape shape = lane_shape(t, 1);
    const int64_t axis = std::ranges::max_element(shape) - shape.begin();
    const int64_t k = t.random.pick<int64_t>({1, 3, 300, shape[axis]});
    t.named_node("TopK", {awkward(t, shape), t.integers({std::min(k, shape[axis])})},
                 {"values", "indices"}, {{"axis", axis}, {"largest", t.random.integer(0, 1)}});
    t.result("values", 0);
    t.output("indices", DataType::Int64);
  });
}

}  // namespace
}  // namespace ferrule::testing
