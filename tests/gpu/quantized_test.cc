// Quantised operators and models, which a GPU computes in floats.
#include <cmath>

#include "gpu/drivers.h"
#include "gpu/kernel_trials.h"
#include "runtime/runner.h"

namespace ferrule::testing {
namespace {

using enum DataType;
using ::testing::Contains;
using ::testing::Not;

Tensor random_bytes(Random& random, DataType type, const Shape& shape) {
  Tensor bytes(type, shape);
  for (std::byte& byte : bytes.bytes()) byte = static_cast<std::byte>(random.integer(0, 255));
  return bytes;
}

/// The same bits as the plain kernels give.
std::set<std::string> check_exactly(const GpuTrial& trial) {
  std::set<std::string> kernels;
  trial.check(kernels, 0);
  EXPECT_THAT(kernels, Contains("quantize"));
  return kernels;
}

TEST(GpuQuantized, ConversionsAreExact) {
  for (unsigned seed = 0; seed < 24; ++seed) {
    GpuTrial t(seed);
    t.optimizes = seed % 3 != 0;
    const Shape shape = t.some_shape();
    const int64_t axis = some_axis(t.random, shape);
    const Shape parameters = t.random.flip() ? Shape{} : Shape{shape[axis]};
    const DataType type = t.random.pick({Int8, UInt8});
    // Quarters make ties of every other awkward value, and the smaller scales saturate.
    Tensor scales = t.random.floats(parameters, 0.01F, 0.1F);
    for (float& scale : scales.data<float>()) scale = t.random.pick({scale, -scale, 0.25F});
    const std::string scale = t.constant(scales);
    const Tensor zeros = random_bytes(t.random, type, parameters);
    std::string zero = t.random.flip() ? t.feed(zeros) : t.constant(zeros);
    if (type == UInt8 && t.random.flip()) zero.clear();
    const auto convert = [&](const char* op, const std::string& x) {
      return t.node(op, {x, scale, zero},
                    {{"axis", axis - t.random.pick<int64_t>({0, std::ssize(shape)})}});
    };
    t.output(convert("QuantizeLinear", awkward(t, shape)), type);
    t.result(convert("DequantizeLinear", t.scattered_integers(type, shape, 0, 255)), axis);
    t.result(convert("DequantizeLinear", convert("QuantizeLinear", awkward(t, shape))), axis);
    check_exactly(t);
  }
}

TEST(GpuQuantized, RangesAreExact) {
  for (unsigned seed = 0; seed < 16; ++seed) {
    GpuTrial t(seed);
    const Shape shape = seed == 0 ? Shape{3, 0} : seed == 1 ? Shape{50, 51} : t.some_shape(0, 4);
    const float low = t.random.pick({-3.0F, 0.0F, 1.0F});
    const std::string x = seed % 4 == 3 ? awkward(t, shape) : t.scattered(shape, low, low + 2);
    t.named_node("DynamicQuantizeLinear", {x}, {"bytes", "scale", "zero"});
    t.output("bytes", UInt8);
    t.output("scale");
    t.output("zero", UInt8);
    t.output(t.node("DynamicQuantizeLinear", {t.node("Neg", {x})}), UInt8);
    std::set<std::string> kernels;
    t.check(kernels, 0);
    EXPECT_THAT(kernels, Contains("quantize by range"));
  }
}

TEST(GpuQuantized, IntegerProductsAreExact) {
  for (unsigned seed = 0; seed < 6; ++seed) {
    GpuTrial t(seed);
    const DataType type = t.random.pick({Int8, UInt8});
    const auto bytes = [&](const Shape& shape) {
      return t.constant(random_bytes(t.random, type, shape));
    };
    const auto input = [&](const Shape& shape) {
      return t.scattered_integers(UInt8, shape, 0, 255);
    };
    const std::string zero = seed % 3 == 0 ? "" : input({});
    const std::string zeros = seed % 3 == 1 ? "" : bytes(t.random.flip() ? Shape{} : Shape{12});
    const std::string sums =
        t.node("ConvInteger", {input({2, 8, 6, 5}), bytes({12, 8, 3, 3}), zero, zeros},
               {{"pads", Shape(4, 1)}});
    t.output(sums, Int32);
    t.output(t.node("Cast",
                    {t.node("MatMulInteger", {input({9, 200}), bytes({200, 12}), zero, zeros})},
                    {{"to", 1}}));
    std::set<std::string> kernels = check_exactly(t);
    for (const auto& driver : gpu_drivers()) t.check_on(driver, kernels, 0, Precision::Float16);
  }
}

/// 258 products of 255 by 255 are just under 2^24. One more gives an odd sum that no float holds.
TEST(GpuQuantized, IntegerProductsStayOnTheHostIfFloatsMightRound) {
  for (const int64_t depth : {258, 259}) {
    GpuTrial t(0);
    const auto full = [](const Shape& shape) {
      Tensor bytes(UInt8, shape);
      std::ranges::fill(bytes.bytes(), std::byte{255});
      return bytes;
    };
    t.output(t.node("MatMulInteger", {t.feed(full({40, depth})), t.constant(full({depth, 40}))}),
             Int32);
    for (const auto& driver : gpu_drivers()) {
      for (const Precision precision : {Precision::Float32, Precision::Tf32, Precision::Float16}) {
        const auto plan = t.plan_on(driver, precision);
        EXPECT_EQ(plan->placements().back().device == driver->name(), depth == 258);
        EXPECT_THAT(values<std::int32_t>(runtime::Runner(plan, 0).run(t.inputs, {})[0]),
                    ::testing::Each(depth * 255 * 255));
      }
    }
  }
}

/// Its scales are powers of two. So every sum is exact in floats, even with factors in float16, and
/// every tie falls as it does in the plain kernels.
class ByteNetwork : public GpuTrial {
 public:
  using GpuTrial::GpuTrial;

  struct Coding {
    std::string scale;
    std::string zero;
  };

  Coding coding(float scale, int zero, DataType type = UInt8) {
    Tensor point(type, {});
    point.bytes()[0] = static_cast<std::byte>(zero);
    return {scalar(scale), constant(point)};
  }

  std::string encode(const std::string& x, const Coding& as) {
    return node("QuantizeLinear", {x, as.scale, as.zero});
  }
  std::string decode(const std::string& x, const Coding& as) {
    return node("DequantizeLinear", {x, as.scale, as.zero});
  }
  std::string round(const std::string& x, const Coding& as) { return decode(encode(x, as), as); }

  std::string weight_scales(int64_t count) {
    Tensor scales(Float32, {count});
    for (float& scale : scales.data<float>()) scale = random.pick({0x1p-8F, 0x1p-9F});
    return constant(scales);
  }

  std::string biases(int64_t count) {
    Tensor numbers(Int32, {count});
    for (std::int32_t& number : numbers.data<std::int32_t>()) {
      number = static_cast<std::int32_t>(random.integer(-2000, 2000));
    }
    return constant(numbers);
  }

  /// A convolution and a SiLU, as ONNX Runtime's quantiser writes them.
  std::string layer(const std::string& x, int64_t from, int64_t to, int64_t side = 1,
                    int64_t stride = 1) {
    const auto dequantized = [&](const std::string& numbers) {
      return node("DequantizeLinear", {numbers, weight_scales(to)}, {{"axis", 0}});
    };
    const std::string filters =
        dequantized(constant(random_bytes(random, Int8, {to, from, side, side})));
    const std::string bias = node("DequantizeLinear", {biases(to), scalar(0x1p-12F)});
    const std::string y = round(node("Conv", {x, filters, bias},
                                     {{"pads", Shape(4, side / 2)}, {"strides", Shape(2, stride)}}),
                                coding(0x1p-5F, 120));
    return round(node("Mul", {y, round(node("Sigmoid", {y}), coding(0x1p-8F, 0))}), activations);
  }

  const Coding activations = coding(0x1p-5F, 9);
};

TEST(GpuQuantized, FunctionsOfAByteAreExact) {
  for (unsigned seed = 0; seed < 8; ++seed) {
    ByteNetwork n(seed);
    const DataType type = n.random.pick({Int8, UInt8});
    const auto from = n.coding(0.043F, 117, type);
    const auto to = n.coding(0.0071F, 3, n.random.pick({Int8, UInt8}));
    const Shape shape = n.some_shape();
    const std::string bytes = n.scattered_integers(type, shape, 0, 255);
    n.output(n.encode(n.node("Atan", {n.decode(bytes, from)}), from), type);
    n.result(n.round(n.node("Tanh", {n.round(awkward(n, shape), from)}), to), 0);
    check_exactly(n);
  }
}

TEST(GpuNetworks, QuantizedDetector) {
  ByteNetwork n(1);
  const auto same = [&](const std::string& x) { return n.round(x, n.activations); };
  const auto join = [&](const Names& parts) {
    return n.round(n.node("Concat", parts, {{"axis", 1}}), n.coding(0x1p-4F, 5));
  };
  const std::string picture =
      n.round(n.feed(n.random.floats({1, 3, 16, 16})), n.coding(0x1p-7F, 128));
  n.named_node("Split", {n.layer(picture, 3, 16, 3, 2)}, {"left", "right"},
               {{"axis", 1}, {"num_outputs", 2}});
  const std::string right = same("right");
  const std::string inner = same(n.node("Add", {right, n.layer(right, 8, 8, 3)}));
  const std::string fine = n.layer(join({same("left"), right, inner}), 24, 16);
  const std::string pooled = same(n.node("MaxPool", {n.layer(fine, 16, 8, 3, 2)},
                                         {{"kernel_shape", Shape{3, 3}}, {"pads", Shape(4, 1)}}));
  const std::string scales = n.constant(Tensor::from<float>({4}, {1, 1, 2, 2}));
  n.output(n.layer(join({same(n.node("Resize", {pooled, "", scales})), fine}), 24, 12));

  const std::vector<float> results = values<float>(n.expected()[0]);
  EXPECT_GT(std::set(results.begin(), results.end()).size(), 50);  // Neither dead nor saturated.
  std::set<std::string> kernels = check_exactly(n);
  for (const auto& driver : gpu_drivers()) n.check_on(driver, kernels, 0, Precision::Float16);
  EXPECT_THAT(kernels, Not(Contains("copy (host)")));
}

TEST(GpuNetworks, QuantizedOperators) {
  ByteNetwork n(2);
  const auto in = n.coding(0x1p-7F, 128);
  const auto middle = n.coding(0x1p-5F, 100);
  const auto out = n.coding(0x1p-3F, 130);
  const auto bytes = [&](const Shape& shape) {
    return n.constant(random_bytes(n.random, Int8, shape));
  };
  std::string x = n.encode(n.feed(n.random.floats({2, 3, 8, 8})), in);
  x = n.node("QLinearConv",
             {x, in.scale, in.zero, bytes({8, 3, 3, 3}), n.weight_scales(8),
              n.constant(Tensor(Int8, {8})), middle.scale, middle.zero, n.biases(8)});
  x = n.node("MaxPool", {x}, {{"kernel_shape", Shape{2, 2}}, {"strides", Shape{2, 2}}});
  x = n.node("QLinearMatMul", {n.node("Flatten", {x}), middle.scale, middle.zero, bytes({72, 10}),
                               n.weight_scales(10), bytes({10}), out.scale, out.zero});
  n.output(x, UInt8);
  n.output(n.decode(x, out));
  EXPECT_THAT(check_exactly(n), Not(Contains("copy (host)")));
}

}  // namespace
}  // namespace ferrule::testing
