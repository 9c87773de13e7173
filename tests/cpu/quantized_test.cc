// Scales are powers of two, so that every float is exact and bytes must agree to the last bit.
#include <cmath>
#include <limits>

#include "base/strided.h"
#include "cpu/trial.h"

namespace ferrule::testing {
namespace {

using ::testing::Contains;
using ::testing::IsSupersetOf;
using ::testing::Not;

class ByteTrial : public Trial {
 public:
  using Trial::Trial;

  DataType any_type() { return random.flip() ? DataType::Int8 : DataType::UInt8; }

  /// At most `spread` from the middle of the type's range. Past 128, only the two ends.
  Tensor random_bytes(DataType type, const Shape& shape, int64_t spread = 128) {
    Tensor tensor(type, shape);
    const int64_t middle = type == DataType::UInt8 ? 128 : 0;
    for (std::byte& byte : tensor.bytes()) {
      const int64_t offset = spread > 128 ? random.pick({-128, 127, 127, 127})
                                          : std::min<int64_t>(random.integer(-spread, spread), 127);
      byte = static_cast<std::byte>(middle + offset);
    }
    return tensor;
  }

  /// An input whose axes lie in this order, often with gaps.
  std::string lying(DataType type, const Shape& shape, const AxisOrder& order) {
    Shape stored;
    Shape back(shape.size());
    for (const std::size_t axis : order) {
      back[axis] = std::ssize(stored);
      stored.push_back(shape[axis]);
    }
    const int64_t gap = random.pick({0, 0, 3});
    stored.back() += gap;
    const std::string whole = feed(random_bytes(type, stored, random.pick({128, 255})));
    return node("Transpose",
                {node("Slice", {whole, integers({gap}), integers({INT64_MAX}), integers({-1})})},
                {{"perm", back}});
  }

  std::string any_layout(DataType type, const Shape& shape) {
    return lying(type, shape,
                 random.flip() ? row_major(shape.size()) : channels_last(shape.size()));
  }

  std::string zero_point(DataType type) {
    const Tensor zero = random_bytes(type, {});
    return random.integer(0, 3) == 0 ? feed(zero) : constant(zero);
  }

  /// Small, usual and extreme weights, and their zero points.
  Names byte_weights(const Shape& shape, int64_t columns) {
    const DataType type = any_type();
    const Shape zeros = random.flip() ? Shape{columns} : Shape{};
    return {constant(random_bytes(type, shape, random.pick({30, 45, 128, 255}))),
            constant(random_bytes(type, zeros, random.pick({0, 0, 128})))};
  }

  std::string scales(const Shape& shape, int exponent) {
    Tensor tensor(DataType::Float32, shape);
    for (float& scale : tensor.data<float>()) {
      scale = std::ldexp(1.0F, exponent - static_cast<int>(random.integer(0, 1)));
    }
    return constant(tensor);
  }

  std::string quantize(const std::string& x, int exponent) {
    return node("QuantizeLinear", {x, scales({}, exponent), zero_point(any_type())});
  }

  std::string dequantize(const Shape& shape) {
    const DataType type = any_type();
    return node("DequantizeLinear", {any_layout(type, shape), scales({}, -4), zero_point(type)});
  }

  void any_result(const std::string& y, int64_t axis) {
    output(random.flip() ? y : node("Concat", {y, y}, {{"axis", axis}}), DataType::Undefined);
  }

  /// Sets the attributes and the shapes of a convolution whose sums have at most 200 terms.
  std::vector<Attribute> convolution(Shape& x, Shape& weights) {
    const bool is_depthwise = random.integer(0, 2) == 0;
    const int64_t groups = is_depthwise ? random.pick({2, 16, 35}) : random.pick({1, 1, 1, 3});
    weights = {groups * (is_depthwise ? 1 : random.pick({1, 7, 16, 40, 70})),
               is_depthwise ? 1 : random.pick({1, 3, 8, 21})};
    x = {random.integer(1, 2), groups * weights[1]};
    const bool is_pointwise = random.integer(0, 3) == 0;
    const auto any = [&](int64_t low, int64_t high) {
      return is_pointwise ? low : random.integer(low, high);
    };
    Shape strides;
    Shape dilations;
    for (int64_t axes = random.pick({1, 2, 2}); axes > 0; --axes) {
      const int64_t reach =
          (weights.emplace_back(any(1, 3)) - 1) * dilations.emplace_back(any(1, 2));
      x.push_back(reach + random.integer(1, 11));
      strides.push_back(any(1, 2));
    }
    Shape pads(2 * strides.size());
    for (int64_t& pad : pads) pad = any(0, 3);
    return {{"group", groups}, {"strides", strides}, {"dilations", dilations}, {"pads", pads}};
  }
};

TEST(ByteProducts, NeverSaturate) {
  std::set<std::string> kernels;
  for (const int weight : {127, -128, 64, 33, 32, -32, -33}) {
    ByteTrial t(0);
    t.output(t.node("MatMulInteger",
                    {t.feed(Tensor::from({5, 64}, std::vector<std::uint8_t>(320, 255))),
                     t.constant(Tensor::from(
                         {64, 16}, std::vector(1024, static_cast<std::int8_t>(weight))))}),
             DataType::Int32);
    t.check(kernels, 0);
  }
  EXPECT_THAT(kernels, ::testing::ElementsAre("linear int8"));
}

TEST(ByteProducts, WrapAroundOnlyAt32Bits) {
  std::set<std::string> kernels;
  for (const int64_t depth : {33'000, 40'001}) {
    ByteTrial t(0);
    const Tensor weights = Tensor::from({depth, 2}, std::vector<std::uint8_t>(2 * depth, 0));
    const std::string x =
        t.feed(Tensor::from({3, depth}, std::vector<std::uint8_t>(3 * depth, 255)));
    const std::string zero = t.constant(Tensor::from({}, std::vector<std::uint8_t>{255}));
    for (const std::string& right : {t.constant(weights), t.feed(weights)}) {
      t.output(t.node("MatMulInteger", {x, right, "", zero}), DataType::Int32);
    }
    t.check(kernels, 0);
  }
  EXPECT_THAT(kernels, ::testing::ElementsAre("linear int8", "matmul int8"));
}

TEST(ByteProducts, OfTwoComputedOperandsAreExact) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 60; ++seed) {
    ByteTrial t(seed);
    const int64_t depth = t.random.pick({1, 3, 32, 65, 200});
    const Shape a{t.random.integer(1, 2), t.random.pick({1, 5, 17, 70}), depth};
    const Shape b{t.random.pick({int64_t{1}, a[0]}), depth, t.random.pick({1, 5, 32, 83, 130})};
    if (seed % 3 == 0) {
      t.result(t.node("MatMul", {t.dequantize(a), t.dequantize(b)}), 2);
    } else {
      const DataType left = t.any_type();
      const DataType right = t.any_type();
      std::string y = t.node("MatMulInteger", {t.any_layout(left, a), t.any_layout(right, b),
                                               t.random.flip() ? t.zero_point(left) : "",
                                               t.random.flip() ? t.zero_point(right) : ""});
      if (seed % 3 == 1) {
        y = t.node("Mul", {t.node("Cast", {y}, {{"to", 1}}), t.feed(t.random.floats({}))});
        y = t.node("Div", {y, t.scalar(8)});
      }
      t.any_result(y, 2);
    }
    t.check(kernels, 0);
  }
  EXPECT_THAT(kernels, Contains("matmul int8"));
  EXPECT_THAT(kernels, Not(Contains(::testing::AnyOf("plain", "matmul", "dequantize"))));
}

TEST(ByteProducts, LargeConvolutionsGoThroughTables) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 24; ++seed) {
    ByteTrial t(seed);
    const int64_t groups = t.random.pick({1, 1, 1, 8});
    const int64_t side = t.random.pick({1, 3});
    const Shape w{groups > 1 ? 32 : t.random.pick({16, 24, 48, 140}),
                  groups > 1 ? 4 : t.random.pick({3, 4, 16, 20}), side, side};
    const std::string floats = t.node(
        "DequantizeLinear", {t.constant(t.random_bytes(DataType::Int8, w)), t.scales({}, -6)});
    std::string y =
        t.node("Conv", {t.dequantize({1, groups * w[1], 9, t.random.pick({5, 75})}), floats},
               {{"group", groups},
                {"pads", Shape(4, side / 2)},
                {"strides", Shape(2, t.random.pick({1, 1, 2}))}});
    const Names coding{t.scales({}, -1), t.constant(t.random_bytes(DataType::UInt8, {}))};
    const auto coded = [&](const char* op, const std::string& x) {
      return t.node(op, {x, coding[0], coding[1]});
    };
    y = coded("DequantizeLinear",
              coded("QuantizeLinear", t.random.flip() ? t.node("Relu", {y}) : y));
    t.any_result(coded("QuantizeLinear", t.node("Abs", {t.node("Sub", {y, t.scalar(3)})})), 1);
    t.check(kernels, 0);
  }
  EXPECT_THAT(kernels, Contains("conv int8"));
  EXPECT_THAT(kernels, ::testing::IsSubsetOf({"conv int8", "copy"}));
}

TEST(ByteProducts, LinearSumsAreExact) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 60; ++seed) {
    ByteTrial t(seed);
    const int64_t depth = t.random.pick({1, 3, 8, 13, 64, 101});
    const int64_t columns = t.random.pick({1, 5, 16, 33, 64, 83, 130});
    Shape shape{t.random.pick({1, 2, 5, 17, 64, 70}), depth};
    if (t.random.flip()) shape.insert(shape.begin(), t.random.integer(1, 2));
    const DataType type = t.any_type();
    const Names weights = t.byte_weights({depth, columns}, columns);
    t.any_result(t.node("MatMulInteger", {t.any_layout(type, shape), weights[0],
                                          t.random.flip() ? t.zero_point(type) : "", weights[1]}),
                 -1);
    t.check(kernels, 0);
  }
  EXPECT_THAT(kernels, Contains("linear int8"));
  EXPECT_THAT(kernels, Not(Contains("plain")));
}

TEST(ByteProducts, ConvolutionSumsAreExact) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 50; ++seed) {
    ByteTrial t(seed);
    Shape x;
    Shape w;
    const std::vector<Attribute> attributes = t.convolution(x, w);
    const DataType type = t.any_type();
    const Names weights = t.byte_weights(w, w[0]);
    t.any_result(
        t.node("ConvInteger", {t.any_layout(type, x), weights[0], t.zero_point(type), weights[1]},
               attributes),
        1);
    t.check(kernels, 0);
  }
  EXPECT_THAT(kernels, Contains("conv int8"));
  EXPECT_THAT(kernels, Not(Contains("plain")));
}

TEST(ByteProducts, ConvolutionsRequantize) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 60; ++seed) {
    ByteTrial t(seed);
    Shape x;
    Shape w;
    const std::vector<Attribute> attributes = t.convolution(x, w);
    const DataType type = t.any_type();
    const Names weights = t.byte_weights(w, w[0]);
    std::vector<std::int32_t> bias(w[0]);
    for (std::int32_t& value : bias) value = static_cast<std::int32_t>(t.random.integer(-999, 999));
    t.any_result(t.node("QLinearConv",
                        {t.any_layout(type, x), t.scales({}, -3), t.zero_point(type), weights[0],
                         t.scales(t.random.flip() ? Shape{w[0]} : Shape{}, -5), weights[1],
                         t.scales({}, 1), t.zero_point(t.any_type()),
                         t.random.flip() ? t.constant(Tensor::from({w[0]}, bias)) : ""},
                        attributes),
                 1);
    t.check(kernels, 0);
  }
  EXPECT_THAT(kernels, IsSupersetOf({"conv int8", "conv depthwise int8"}));
  EXPECT_THAT(kernels, Not(Contains("plain")));
}

TEST(ByteProducts, DepthwiseBandsMeet) {
  std::set<std::string> kernels;
  for (const int64_t stride : {1, 2}) {
    ByteTrial t(stride);
    const Names weights = t.byte_weights({150, 1, 3, 3}, 150);
    const std::string floats =
        t.node("DequantizeLinear", {weights[0], t.scales({150}, -6), weights[1]}, {{"axis", 0}});
    t.output(t.node("Conv", {t.dequantize({1, 150, 19, 60}), floats},
                    {{"group", 150}, {"strides", Shape{stride, 1}}, {"pads", Shape{1, 1, 5, 1}}}));
    t.check(kernels, 0);
  }
  EXPECT_THAT(kernels, Contains("conv depthwise int8"));
}

TEST(ByteProducts, TakeAnEpilogueOfFloats) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 40; ++seed) {
    ByteTrial t(seed);
    const bool is_conv = t.random.flip();
    const int64_t columns = t.random.pick({3, 32, 77});
    const int64_t rows = t.random.pick({1, 9, 67});
    const Shape per_column = is_conv ? Shape{columns, 1} : Shape{columns};
    t.named_node("DynamicQuantizeLinear",
                 {t.scattered(is_conv ? Shape{2, 19, rows} : Shape{2, rows, 19})},
                 {"bytes", "scale", "zero"});
    const Names weights =
        t.byte_weights(is_conv ? Shape{columns, 19, 1} : Shape{19, columns}, columns);
    std::string y = t.node(is_conv ? "ConvInteger" : "MatMulInteger",
                           {"bytes", weights[0], "zero", weights[1]});
    y = t.node("Mul", {t.node("Cast", {y}, {{"to", 1}}),
                       t.node("Mul", {"scale", t.scales(per_column, -7)})});
    if (t.random.flip()) y = t.node("Add", {t.weights(per_column), y});
    y = t.activate(y);
    if (t.random.flip()) {
      const Shape other =
          is_conv ? Shape{2, columns, rows} : Shape{t.random.integer(1, 2), rows, columns};
      y = t.activate(t.node("Add", {y, t.scattered(other)}));
    }
    t.result(y, is_conv ? 1 : 2);
    t.check(kernels);
  }
  EXPECT_THAT(kernels, IsSupersetOf({"quantize by range", "conv int8", "linear int8"}));
  EXPECT_THAT(kernels, Not(Contains("plain")));
}

TEST(Bytes, ConvertInAnyLayout) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 30; ++seed) {
    ByteTrial t(seed);
    const Shape shape{t.random.integer(1, 2), t.random.pick({1, 5, 40}),
                      t.random.pick({1, 19, 700})};
    const std::string x = t.scattered(shape, t.random.flip() ? -3 : 0.5F, 3);
    t.any_result(t.node("QuantizeLinear", {x, t.scalar(0.013F), t.zero_point(t.any_type())}), 1);
    t.any_result(t.dequantize(shape), 1);
    t.named_node("DynamicQuantizeLinear", {x}, {"bytes", "scale", "zero"});
    for (const char* name : {"bytes", "scale", "zero"}) t.output(name, DataType::Undefined);
    t.check(kernels, 0);
  }
  EXPECT_THAT(kernels, IsSupersetOf({"quantize", "dequantize", "quantize by range"}));
  EXPECT_THAT(kernels, Not(Contains("plain")));
}

TEST(Bytes, AreTransposed) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 12; ++seed) {
    ByteTrial t(seed);
    const Shape shape{2, t.random.pick({16, 17, 50}), t.random.pick({16, 31, 200})};
    t.any_result(
        t.node("Transpose", {t.any_layout(t.any_type(), shape)}, {{"perm", Shape{0, 2, 1}}}), 1);
    t.check(kernels, 0);
  }
  EXPECT_THAT(kernels, Contains("copy"));
}

TEST(Bytes, PoolEmptyPicturesAsFloatsDo) {
  std::set<std::string> kernels;
  ByteTrial t(0);
  const std::string x =
      t.node("DequantizeLinear", {t.feed(Tensor(DataType::UInt8, {2, 16, 0, 4})), t.scalar(0.5F)});
  t.output(t.node("ReduceMean", {x, t.integers({2, 3})}));
  t.output(t.node("GlobalAveragePool", {x}));
  t.output(t.node("MaxPool", {x}, {{"kernel_shape", Shape{3, 3}}, {"pads", Shape(4, 2)}}));
  t.check(kernels, 0);
}

TEST(Bytes, ConvertExtremeValues) {
  constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const std::vector<std::vector<float>> cases{
      {0.5F, 1.5F, -0.5F, -2.5F, 3e9F, -1e30F, kNaN}, {kInfinity, 1, -1}, {kNaN, 2, kNaN}, {0}, {}};
  std::set<std::string> kernels;
  for (const std::vector<float>& some : cases) {
    ByteTrial t(some.size());
    std::vector<float> many;
    for (int i = 0; i < 13; ++i) many.insert(many.end(), some.begin(), some.end());
    const std::string x = t.feed(Tensor::from({std::ssize(many)}, many));
    t.output(t.quantize(x, 0), DataType::Undefined);
    t.named_node("DynamicQuantizeLinear", {x}, {"bytes", "scale", "zero"});
    for (const char* name : {"bytes", "scale", "zero"}) t.output(name, DataType::Undefined);
    t.check(kernels, 0);
  }
  EXPECT_THAT(kernels, Not(Contains("plain")));
}

TEST(Bytes, AddMultiplyAndPool) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 30; ++seed) {
    ByteTrial t(seed);
    const Shape shape{2, t.random.pick({1, 5, 40}), t.random.pick({2, 19, 300})};
    const Shape other = t.random.pick({shape, shape, Shape{2, shape[1], 1}, Shape{1, 1, shape[2]}});
    std::string y =
        t.node(t.random.pick({"Add", "Mul"}), {t.dequantize(other), t.dequantize(shape)});
    y = t.quantize(t.random.flip() ? t.node("Relu", {y}) : y, -2);
    t.any_result(y, 1);
    t.any_result(t.node("MaxPool", {y}, {{"kernel_shape", Shape{2}}, {"pads", Shape{1, 0}}}), 1);
    t.check(kernels, 0);
  }
  EXPECT_THAT(kernels, IsSupersetOf({"arithmetic int8", "max pool"}));
  EXPECT_THAT(kernels, Not(Contains("plain")));
}

}  // namespace
}  // namespace ferrule::testing
