// Every kernel but the products, against the plain one.
#include <array>
#include <functional>
#include <limits>
#include <numeric>

#include "gpu/drivers.h"
#include "gpu/trial.h"
#include "runtime/runner.h"

namespace ferrule::testing {
namespace {

using enum DataType;

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
constexpr float kInf = std::numeric_limits<float>::infinity();

/// Checks `count` trials that `make` fills in, and that they have reached `kernel`.
void try_kernel(const std::string& kernel, unsigned count,
                const std::function<void(GpuTrial&)>& make, int64_t opset = 20) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < count; ++seed) {
    GpuTrial trial(seed, opset);
    make(trial);
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, ::testing::Contains(kernel));
}

/// A shape that broadcasts to this one.
Shape shrunk(Random& random, Shape shape) {
  if (random.flip()) return shape;
  for (int64_t& size : shape) size = random.flip() ? size : 1;
  return {shape.begin() + random.integer(0, std::ssize(shape)), shape.end()};
}

int64_t some_axis(Random& random, const Shape& shape) {
  return random.integer(0, std::ssize(shape) - 1);
}

DataType some_type(Random& random) {
  return random.pick({Float32, Float32, Int64, Int32, Float16, UInt8, Float64});
}

std::string cast(GpuTrial& trial, const std::string& x, DataType type) {
  return trial.node("Cast", {x}, {{"to", static_cast<int64_t>(type)}});
}

/// Floats with ties, both zeros, infinities and NaNs.
std::string awkward(GpuTrial& trial, const Shape& shape) {
  const int64_t rarity = trial.random.pick({4, 40, 4000});
  return trial.scattered_from(shape, [&](const Shape& stored) {
    Tensor x(Float32, stored);
    for (float& value : x.data<float>()) {
      value = trial.random.integer(0, rarity) == 0
                  ? trial.random.pick({kNaN, kInf, -kInf, -0.0F})
                  : static_cast<float>(trial.random.integer(-40, 40)) / 8;
    }
    return x;
  });
}

TEST(GpuKernels, CopyAnyTypeBetweenLayouts) {
  try_kernel("copy", 60, [](GpuTrial& t) {
    Shape shape = t.some_shape(1, 5);
    if (shape.size() < 4) shape.back() = shape.front() = t.random.pick({8, 33, 70});
    const DataType type = some_type(t.random);
    const int64_t axis = some_axis(t.random, shape);
    const std::string backwards =
        t.node("Slice", {t.scattered_integers(type, shape, 0, 200), t.integers({-1}),
                         t.integers({INT64_MIN}), t.integers({axis}), t.integers({-1})});
    const std::string joined =
        t.node("Concat", {backwards, t.scattered_integers(type, shape, 0, 200)}, {{"axis", axis}});
    Shape repeats(shape.size(), 1);
    repeats[some_axis(t.random, shape)] = 2;
    t.output(t.node("Tile", {joined, t.integers(repeats)}), type);
  });
}

TEST(GpuKernels, RearrangeBlocks) {
  try_kernel("blocks", 16, [](GpuTrial& t) {
    const int64_t side = t.random.integer(2, 3);
    const Shape shape = t.some_shape(4, 4);
    const std::string deep = t.scattered({shape[0], shape[1] * side * side, shape[2], shape[3]});
    const std::string wide = t.scattered({shape[0], shape[1], shape[2] * side, shape[3] * side});
    const std::string mode = t.random.pick({"DCR", "CRD"});
    t.result(t.node("DepthToSpace", {deep}, {{"blocksize", side}, {"mode", mode}}), 1);
    t.result(t.node("SpaceToDepth", {wide}, {{"blocksize", side}}), 1);
  });
}

TEST(GpuKernels, MakeWhatSizesDecide) {
  try_kernel("table", 6, [](GpuTrial& t) {
    const Shape shape = t.some_shape();
    const std::string sizes = t.feed(Tensor::from({std::ssize(shape)}, shape));
    t.output(t.node("ConstantOfShape", {sizes}, {{"value", t.random.floats({1})}}));
    const auto number = [&](int64_t value) { return t.feed(Tensor::from<int64_t>({}, {value})); };
    t.output(t.node("Range", {number(-3), number(t.random.integer(0, 40)), number(2)}), Int64);
  });
}

TEST(GpuKernels, Gather) {
  try_kernel("gather", 50, [](GpuTrial& t) {
    const Shape shape = t.some_shape();
    const DataType type = some_type(t.random);
    const int64_t axis = some_axis(t.random, shape);
    const std::string x = t.scattered_integers(type, shape, 0, 200);
    const auto indices = [&](const Shape& of) {
      return t.scattered_integers(t.random.pick({Int32, Int64}), of, -shape[axis], shape[axis] - 1);
    };
    t.output(t.node("Gather", {x, indices(t.some_shape(0, 2))}, {{"axis", axis}}), type);

    Shape picked = shape;
    for (int64_t& size : picked) size = t.random.integer(1, size);
    picked[axis] = t.random.integer(1, 9);
    t.output(t.node("GatherElements", {x, indices(picked)}, {{"axis", axis}}), type);

    const int64_t depth = t.random.integer(1, std::ssize(shape) - axis);
    const int64_t least = *std::min_element(&shape[axis], &shape[axis] + depth);
    Shape tuples(shape.begin(), shape.begin() + axis);
    tuples.insert(tuples.end(), {t.random.integer(1, 5), depth});
    t.output(t.node("GatherND", {x, t.scattered_integers(Int64, tuples, -least, least - 1)},
                    {{"batch_dims", axis}}),
             type);
  });
}

void expect_the_plain_error(const GpuTrial& trial) {
  std::string message = "no error";
  try {
    trial.expected();
  } catch (const Error& error) {
    message = error.what();
  }
  for (const auto& driver : gpu_drivers()) {
    runtime::Runner runner(trial.plan_on(driver), 0);
    EXPECT_THAT([&] { runner.run(trial.inputs, {}); },
                fails_with(ErrorCode::InvalidArgument, message));
  }
}

TEST(GpuKernels, RefuseAnIndexOutOfRangeAsThePlainOnesDo) {
  for (const int64_t index : {int64_t{5}, int64_t{-6}, int64_t{1} << 32, INT64_MIN, INT64_MAX}) {
    for (const std::string type : {"Gather", "GatherElements", "GatherND"}) {
      GpuTrial t(0);
      // The table is too large to be kept on the host, and the indices are made on the device.
      const std::string indices =
          t.node("Neg", {t.node("Neg", {t.feed(Tensor::from<int64_t>({3, 1}, {4, index, 9}))})});
      t.optimizes = false;
      t.output(t.node("Relu", {t.node(type, {t.weights({5, 400}), indices})}));
      expect_the_plain_error(t);
    }
  }
}

TEST(GpuKernels, RefuseADivisionByZeroAsThePlainOneDoes) {
  for (const std::string type : {"Div", "Mod"}) {
    GpuTrial t(0);
    t.output(t.node(type, {t.integers({7}), t.feed(Tensor::from<int64_t>({2}, {1, 0}))}), Int64);
    expect_the_plain_error(t);
  }
}

TEST(GpuKernels, FunctionsOfOneFloat) {
  try_kernel("map", 8, [](GpuTrial& t) {
    t.optimizes = t.seed % 2 == 0;
    const Shape shape = t.some_shape(2, 3);
    const std::string x = t.seed < 4 ? awkward(t, shape) : t.scattered(shape, -4, 4);
    for (const char* type :
         {"Abs",        "Neg",  "Sign", "Floor",   "Ceil",        "Round",     "Sqrt",
          "Reciprocal", "Exp",  "Log",  "Erf",     "Sin",         "Cos",       "Softplus",
          "Softsign",   "Mish", "Relu", "Sigmoid", "HardSigmoid", "LeakyRelu", "Tanh",
          "HardSwish",  "Gelu", "Elu",  "Selu"}) {
      t.result(t.node(type, {x}), 0);
    }
    t.output(t.node("Gelu", {x}, {{"approximate", std::string("tanh")}}));
    t.output(t.node("Mul", {x, t.node("Sigmoid", {x})}));
    t.output(t.node("IsNaN", {x}), Bool);
    t.output(t.node("Clip", {x, t.feed(t.random.floats({}))}));
    t.output(t.node("Clip", {x, t.random.flip() ? "" : t.scalar(-1), t.feed(t.random.floats({}))}));
  });
}

TEST(GpuKernels, SinesOfLargeAnglesAreRight) {
  for (const float size : {4e4F, 1e9F}) {
    GpuTrial t(0);
    t.output(t.node("Sin", {t.feed(t.random.floats({64}, -size, size))}));
    for (const auto& driver : gpu_drivers()) {
      runtime::Runner runner(t.plan_on(driver), 0);
      EXPECT_TRUE(is_close(runner.run(t.inputs, {})[0], t.expected()[0]));
    }
  }
}

TEST(GpuKernels, ArithmeticBroadcasts) {
  try_kernel("map", 24, [](GpuTrial& t) {
    const Shape shape = t.some_shape(1, 5);
    const auto operand = [&](const Shape& of) {
      return t.seed % 3 == 0 ? awkward(t, of) : t.scattered(of, 0.5F, 2);
    };
    const std::string whole = operand(shape);
    const std::string part = operand(shrunk(t.random, shape));
    for (const char* type : {"Add", "Sub", "Mul", "Div", "Min", "Max", "Pow"}) {
      t.result(t.node(type, t.random.flip() ? Names{whole, part} : Names{part, whole}), 0);
    }
    t.result(t.node("PRelu", {t.node("Neg", {whole}), part}), 0);
    t.result(t.node("Pow", {whole, t.scalar(t.random.pick({2.0F, 3.0F, 0.5F, -1.0F}))}), 0);
    t.result(t.node("Sum", {part, whole, operand(shrunk(t.random, shape)), part}), 0);
    for (const char* type : {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}) {
      t.output(t.node(type, {whole, part}), Bool);
    }
    const std::string flags = t.scattered_integers(Bool, shrunk(t.random, shape), 0, 1);
    const std::string others = t.scattered_integers(Bool, shape, 0, 1);
    t.result(t.node("Where", {flags, part, whole}), 0);
    for (const char* type : {"And", "Or", "Xor", "Equal"}) {
      t.output(t.node("Not", {t.node(type, {flags, others})}), Bool);
    }
  });
}

TEST(GpuKernels, IntegersAreExact) {
  try_kernel("map integers", 24, [](GpuTrial& t) {
    const Shape shape = t.some_shape();
    const DataType type = t.random.pick({Int64, Int64, Int32, Int8, UInt8});
    const int64_t size = t.random.pick<int64_t>({5, INT64_MAX});
    const std::string a = t.scattered_integers(type, shape, -size - 1, size);
    const std::string b = t.scattered_integers(type, shrunk(t.random, shape), -size, size);
    for (const char* op : {"Add", "Sub", "Mul", "Min", "Max"}) t.output(t.node(op, {a, b}), type);
    for (const char* op : {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}) {
      t.output(t.node(op, {a, b}), Bool);
    }
    const bool is_negative = t.random.flip();
    const std::string divisor = t.scattered_integers(type, shrunk(t.random, shape),
                                                     is_negative ? -7 : 1, is_negative ? -1 : 7);
    t.output(t.node("Div", {a, divisor}), type);
    t.output(t.node("Mod", {a, divisor}, {{"fmod", t.random.integer(0, 1)}}), type);
    t.output(t.node("Abs", {a}), type);
    t.output(t.node("Where", {t.scattered_integers(Bool, shape, 0, 1), a, b}), type);
  });
}

TEST(GpuKernels, CastsRoundAndSaturateAsThePlainOneDoes) {
  try_kernel("map integers", 8, [](GpuTrial& t) {
    t.optimizes = false;
    const Shape shape = t.some_shape(2, 3);
    const float size = std::to_array({1e-5F, 300.0F, 7e4F, 2e19F})[t.seed % 4];
    const std::string floats = t.seed < 6 ? t.scattered(shape, -size, size) : awkward(t, shape);
    Names sources = {floats, cast(t, floats, Float16), t.scattered_integers(Bool, shape, 0, 1)};
    const int64_t most = t.random.pick<int64_t>({300, INT64_MAX});
    for (const DataType type : {Int64, Int32, Int8, UInt8}) {
      sources.push_back(t.scattered_integers(type, shape, -most, most));
    }
    for (const std::string& source : sources) {
      for (const DataType type : {Float32, Int64, Int32, Int8, UInt8, Bool}) {
        t.output(cast(t, source, type), type);
      }
    }
    // Scaled, so that the tolerance cannot hide a wrong last bit of a small half.
    t.output(t.node("Div", {cast(t, sources[1], Float32), t.scalar(size)}));
  });
}

TEST(GpuKernels, BatchNormalization) {
  try_kernel("affine", 10, [](GpuTrial& t) {
    t.optimizes = false;  // A pass makes a convolution of it where it can.
    const Shape shape = t.some_shape(2, 4);
    const Shape channels = {shape[1]};
    t.result(t.node("BatchNormalization",
                    {t.scattered(shape), t.weights(channels), t.weights(channels),
                     t.weights(channels), t.constant(t.random.floats(channels, 0.1F, 2))}),
             1);
  });
}

/// Now and then with one long axis, for large teams and for lanes that are cut in parts.
Shape lane_shape(GpuTrial& t, int64_t min_rank) {
  if (t.seed % 3 != 0) return t.some_shape(min_rank, 4);
  Shape shape(3);
  for (int64_t& size : shape) size = t.random.integer(1, 4);
  shape[some_axis(t.random, shape)] = t.random.pick({100, 384, 1001, 5000});
  return shape;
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
               Int64);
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
      shape[2 + i] = t.random.integer(5, 8);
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
    t.output("indices", Int64);
  });
}

}  // namespace
}  // namespace ferrule::testing
