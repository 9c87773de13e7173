// The kernels that move or map single elements, against the plain ones.
#include <array>
#include <cmath>

#include "gpu/drivers.h"
#include "gpu/kernel_trials.h"
#include "runtime/runner.h"

namespace ferrule::testing {
namespace {

using enum DataType;

DataType some_type(Random& random) {
  return random.pick({Float32, Float32, Int64, Int32, Float16, UInt8, Float64});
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

TEST(GpuKernels, FusedChains) {
  try_kernel("map", 24, [](GpuTrial& t) {
    const Shape shape = t.some_shape(1, 4);
    Names values{t.scattered(shape), t.scattered(shrunk(t.random, shape)), t.scalar(0.5F)};
    const auto operand = [&] { return values[t.random.integer(0, std::ssize(values) - 1)]; };
    std::string last = values[0];
    for (int64_t step = t.random.integer(2, 12); step > 0; --step) {
      const int64_t choice = t.random.integer(0, 3);
      if (choice == 0) {
        last = t.node(t.random.pick({"Tanh", "Neg", "Softsign", "Cos"}), {last});
      } else if (choice == 1) {
        last = t.node("Where", {t.node("Greater", {values[0], values[1]}), operand(), last});
      } else {
        last = t.node(t.random.pick({"Add", "Sub", "Mul", "Max"}), {operand(), last});
      }
      values.push_back(last);
    }
    t.result(last, 0);
  });
}

TEST(GpuKernels, WholeQuotientsAreExact) {
  try_kernel("map", 1, [](GpuTrial& t) {
    const auto whole = [&](const Shape& shape) {
      return t.scattered_integers(Float32, shape, 1, 200);
    };
    const std::string divisors = whole({200});
    const std::string products = t.node("Mul", {whole({8, 1}), divisors});
    t.output(t.node("Floor", {t.node("Div", {products, divisors})}));
  });
}

/// Vulkan promises neither that nor a fused `fma`, which the imposter's card lacks.
TEST(GpuKernels, QuotientsAndRootsAreRoundedCorrectly) {
  for (const int64_t count : {4096, 4099}) {  // For the wide variant, and the other.
    GpuTrial t(static_cast<unsigned>(count));
    t.optimizes = false;
    const auto numbers = [&](int64_t least_exponent, int64_t most_exponent) {
      Tensor x = t.random.floats({count}, 1, 2);
      for (float& value : x.data<float>()) {
        const float edge = t.random.pick({1.0F, 0x1.000002p0F, 0x1.FFFFFEp0F});
        value = std::ldexp(t.random.integer(0, 7) == 0 ? edge : value,
                           static_cast<int>(t.random.integer(least_exponent, most_exponent)));
      }
      return t.feed(x);
    };
    t.output(t.node("Div", {numbers(-60, 60), t.node("Neg", {numbers(-60, 60)})}));
    t.output(t.node("Div", {t.node("Neg", {numbers(2, 127)}), numbers(125, 127)}));
    t.output(t.node("Reciprocal", {numbers(-126, 125)}));
    t.output(t.node("Sqrt", {numbers(-126, 127)}));
    std::set<std::string> kernels;
    t.check(kernels, 0);
  }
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
  try_kernel("map", 10, [](GpuTrial& t) {
    const Shape shape = t.some_shape(2, 4);
    const Shape channels = {shape[1]};
    t.result(t.node("BatchNormalization",
                    {t.scattered(shape), t.weights(channels), t.weights(channels),
                     t.weights(channels), t.constant(t.random.floats(channels, 0.1F, 2))}),
             1);
  });
}

}  // namespace
}  // namespace ferrule::testing
