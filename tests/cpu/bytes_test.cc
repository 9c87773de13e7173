// The kernels on bytes that are not matrix products. Where they compute, scales are powers of two,
// so that every float is exact and the results must agree to the last bit.
#include <algorithm>
#include <array>
#include <limits>

#include "cpu/trial.h"

namespace ferrule::testing {
namespace {

using ::testing::Contains;
using ::testing::IsSupersetOf;
using ::testing::Not;
using ::testing::StartsWith;

class LayerTrial : public Trial {
 public:
  using Trial::Trial;

  DataType byte_type() { return random.flip() ? DataType::Int8 : DataType::UInt8; }

  /// Often with only the two ends of the type's range.
  Tensor some_bytes(DataType type, const Shape& shape) {
    Tensor tensor(type, shape);
    const bool is_extreme = random.integer(0, 3) == 0;
    for (std::byte& byte : tensor.bytes()) {
      const int64_t level = is_extreme ? random.pick({0, 255, 255}) : random.integer(0, 255);
      byte = static_cast<std::byte>(type == DataType::Int8 ? level - 128 : level);
    }
    return tensor;
  }

  /// Lying anyhow, but mostly with the channels last, and then often among others.
  std::string byte_input(DataType type, Shape shape) {
    const auto make = [&](const Shape& stored) { return some_bytes(type, stored); };
    if (random.integer(0, 3) == 0) return scattered_from(shape, make);
    const int64_t gap = random.pick({0, 0, 16, 3});
    std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
    shape.back() += gap;
    const std::string cut =
        node("Slice", {feed(make(shape)), integers({gap}), integers({INT64_MAX}), integers({-1})});
    return node("Transpose", {cut},
                {{"perm", shape.size() == 3 ? Shape{0, 2, 1} : Shape{0, 3, 1, 2}}});
  }

  std::string any_zero(DataType type) {
    const Tensor zero = some_bytes(type, {});
    return random.integer(0, 3) == 0 ? feed(zero) : constant(zero);
  }

  std::string decoded(const Shape& shape, float scale) {
    const DataType type = byte_type();
    return node("DequantizeLinear", {byte_input(type, shape), scalar(scale), any_zero(type)});
  }

  std::string encoded(const std::string& x, float scale) {
    return node("QuantizeLinear", {x, scalar(scale), any_zero(byte_type())});
  }

  std::string clipped(const std::string& x) {
    if (random.flip()) return x;
    if (random.flip()) return node("Clip", {x, scalar(-1.3F), scalar(6)});
    return random.flip() ? node("Relu", {x}) : node("LeakyRelu", {x}, {{"alpha", 0.5F}});
  }

  /// Depthwise weights, whose zero points are often in the middle of their type's range.
  std::string filters(int64_t channels, Shape kernel) {
    const DataType type = byte_type();
    Tensor zeros = some_bytes(type, {channels});
    if (random.integer(0, 2) > 0) {
      std::ranges::fill(zeros.bytes(), type == DataType::Int8 ? std::byte{0} : std::byte{128});
    }
    std::vector<float> scales(channels);
    for (float& scale : scales) scale = random.pick({0x1p-7F, 0x1p-8F});
    kernel.insert(kernel.begin(), {channels, 1});
    return node("DequantizeLinear",
                {constant(some_bytes(type, kernel)), constant(Tensor::from({channels}, scales)),
                 constant(zeros)},
                {{"axis", 0}});
  }

  std::string bias(int64_t channels) {
    std::vector<float> values(channels);
    for (float& value : values) value = static_cast<float>(random.integer(-99, 99)) / 16;
    return random.flip() ? constant(Tensor::from({channels}, values)) : "";
  }

  /// The result stays inside the model, so that it is written as its kernel likes, and often among
  /// other channels.
  void finish(const std::string& y) {
    const std::string whole = random.flip() ? y : node("Concat", {y, y}, {{"axis", 1}});
    output(node("Slice",
                {whole, integers({-1}), integers({INT64_MIN}), integers({0}), integers({-1})}),
           DataType::Undefined);
  }

  Shape any_picture() {
    return {random.integer(1, 2), random.pick({1, 3, 8, 16, 32, 48, 64, 83, 144}),
            random.integer(1, 9), random.pick({1, 2, 7, 13})};
  }

  /// Makes room in `x` for a window of this shape, and returns its other attributes.
  std::vector<Attribute> window(Shape& x, const Shape& kernel) {
    Shape strides;
    Shape dilations;
    Shape pads(2 * kernel.size());
    for (std::size_t axis = 0; axis < kernel.size(); ++axis) {
      strides.push_back(random.pick({1, 1, 2, 2, 3}));
      dilations.push_back(random.pick({1, 1, 1, 2}));
      pads[axis] = random.integer(0, 3);
      pads[kernel.size() + axis] = random.integer(0, 3);
      x[2 + axis] += std::max<int64_t>(((kernel[axis] - 1) * dilations[axis]) - pads[axis], 0);
    }
    return {
        {"kernel_shape", kernel}, {"strides", strides}, {"dilations", dilations}, {"pads", pads}};
  }
};

TEST(ByteLayers, LookUpTables) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 40; ++seed) {
    LayerTrial t(seed);
    const DataType from = t.byte_type();
    const std::string x = t.node(
        "DequantizeLinear",
        {t.byte_input(from, t.any_picture()), t.scalar(0.7F), t.constant(t.some_bytes(from, {}))});
    const Tensor middle =
        t.random.flip() ? Tensor(DataType::Int8, {}) : Tensor::from<std::uint8_t>({}, {128});
    t.finish(t.node("QuantizeLinear", {t.node("Sin", {x}), t.scalar(0.008F), t.constant(middle)}));
    t.check(kernels, 0);
  }
  EXPECT_THAT(kernels, Contains("look up"));
  EXPECT_THAT(kernels, Not(Contains(StartsWith("plain"))));
}

TEST(ByteLayers, AddAndMultiply) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 60; ++seed) {
    LayerTrial t(seed);
    Shape shape = t.any_picture();
    if (seed % 20 == 0) shape = {1, 48, 40, 41};  // Enough for several threads.
    const Shape other = t.random.pick(
        {shape, shape, Shape{shape[0], shape[1], 1, 1}, Shape{1, 1, shape[2], shape[3]}});
    const std::string y = t.node(t.random.pick({"Add", "Mul"}),
                                 {t.decoded(shape, 0.0625F), t.decoded(other, 0.125F)});
    t.finish(t.encoded(t.clipped(y), t.random.pick({0.125F, 0.5F, 2.0F})));
    t.check(kernels, 0);
  }
  EXPECT_THAT(kernels, Contains("arithmetic int8"));
  EXPECT_THAT(kernels, Not(Contains(StartsWith("plain"))));
}

TEST(ByteLayers, AddAndMultiplyWithFloats) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 40; ++seed) {
    LayerTrial t(seed);
    const Shape shape = seed % 10 == 0 ? Shape{1, 3, 9, 1100} : t.any_picture();
    const Shape other = t.random.pick({shape, Shape{shape[3]}, Shape{shape[1], 1, 1}, Shape{}});
    Names operands{t.decoded(shape, 0.03F), t.scattered(other)};
    if (t.random.flip()) std::swap(operands[0], operands[1]);
    std::string y = t.clipped(t.node(t.random.pick({"Add", "Mul"}), operands));
    if (t.random.flip()) y = t.node("Transpose", {y});
    t.finish(t.random.flip() ? y : t.encoded(y, 0.07F));
    t.check(kernels, 0);
  }
  kernels.erase("copy");
  EXPECT_THAT(kernels, ::testing::ElementsAre("arithmetic int8"));
}

constexpr auto kOddScales = std::to_array({0x1p-16F, 0x1p-40F, 0x1p40F, 0.0F, -0.25F,
                                           std::numeric_limits<float>::infinity(),
                                           std::numeric_limits<float>::quiet_NaN()});

TEST(ByteLayers, AddAndMultiplyAtAnyScale) {
  std::set<std::string> kernels;
  unsigned seed = 0;
  for (const float scale : kOddScales) {
    LayerTrial t(++seed);
    const Shape shape{1, 24, 3, 5};
    for (const char* type : {"Add", "Mul"}) {
      const auto combined = [&](float by) {
        return t.clipped(t.node(type, {t.decoded(shape, by), t.decoded(shape, by)}));
      };
      t.finish(t.encoded(combined(1), scale));
      t.finish(t.encoded(combined(scale), 1));
    }
    t.check(kernels, 0);
  }
  EXPECT_THAT(kernels, Contains("arithmetic int8"));
}

TEST(ByteLayers, QuantizeShortRows) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 20; ++seed) {
    LayerTrial t(seed);
    t.finish(t.encoded(t.scattered(t.any_picture(), -3, 3), 0.013F));
    t.check(kernels, 0);
  }
  EXPECT_THAT(kernels, Contains("quantize"));
}

TEST(ByteLayers, PoolAndResize) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 40; ++seed) {
    LayerTrial t(seed);
    Shape x = t.any_picture();
    const Tensor scales = Tensor::from<float>({4}, {1, 1, 2, t.random.pick({1.0F, 1.5F, 3.0F})});
    t.finish(t.node("Resize", {t.byte_input(t.byte_type(), x), "", t.constant(scales)}));
    Shape kernel{t.random.integer(1, 5), t.random.integer(1, 5)};
    if (seed % 4 == 0) {
      x.pop_back();
      kernel.pop_back();
    }
    std::vector<Attribute> attributes = t.window(x, kernel);
    attributes.push_back({"ceil_mode", t.random.integer(0, 1)});
    t.finish(t.node("MaxPool", {t.byte_input(t.byte_type(), x)}, attributes));
    t.check(kernels, 0);
  }
  EXPECT_THAT(kernels, IsSupersetOf({"max pool", "resize"}));
  EXPECT_THAT(kernels, Not(Contains(StartsWith("plain"))));
}

TEST(ByteLayers, AverageWholePictures) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 20; ++seed) {
    LayerTrial t(seed);
    const Shape x = seed < 4 ? Shape{1, 300, 17, 31} : t.any_picture();
    t.finish(t.node("GlobalAveragePool", {t.decoded(x, 0.03F)}));
    std::set<std::string> of_few_channels;  // Those are faster in floats.
    t.check(x[1] < 4 ? of_few_channels : kernels);
  }
  EXPECT_THAT(kernels, Contains("average int8"));
  EXPECT_THAT(kernels, Not(Contains("dequantize")));
}

TEST(ByteLayers, ConvolveEachChannel) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 120; ++seed) {
    LayerTrial t(seed);
    Shape x = seed % 20 == 0 ? Shape{1, 200, 9, 70} : t.any_picture();
    Shape kernel = t.random.pick({Shape{3, 3}, Shape{3, 3}, Shape{5, 5}, Shape{7, 2}, Shape{1, 4}});
    if (seed % 8 == 1) {
      x.pop_back();
      kernel.pop_back();
    }
    std::vector<Attribute> attributes = t.window(x, kernel);
    attributes.push_back({"group", x[1]});
    std::string y =
        t.node("Conv", {t.decoded(x, 0.0625F), t.filters(x[1], kernel), t.bias(x[1])}, attributes);
    y = t.clipped(y);
    if (seed % 5 == 2) {
      const std::string residual =
          t.node("Conv", {t.decoded(x, 0.0625F), t.filters(x[1], kernel)}, attributes);
      y = t.clipped(t.node("Add", {y, residual}));
    }
    if (seed % 3 == 0) {
      const DataType type = t.byte_type();
      const Names coding{t.scalar(0.25F), t.constant(t.some_bytes(type, {}))};
      y = t.node("QuantizeLinear", {y, coding[0], coding[1]});
      y = t.node("Sin", {t.node("DequantizeLinear", {y, coding[0], coding[1]})});
      y = t.node("QuantizeLinear", {y, t.scalar(0.01F), coding[1]});
    } else if (t.random.integer(0, 3) > 0) {
      y = t.encoded(y, t.random.pick({0.03125F, 0.25F, 1.0F}));
    }
    t.finish(y);
    t.check(kernels, 0);
  }
  kernels.erase("copy");
  EXPECT_THAT(kernels, ::testing::ElementsAre("conv depthwise int8"));
}

TEST(ByteLayers, ConvolveEachChannelAtAnyScale) {
  std::set<std::string> kernels;
  unsigned seed = 0;
  for (const float scale : kOddScales) {
    LayerTrial t(++seed);
    const std::string y =
        t.node("Conv", {t.decoded({1, 24, 4, 9}, 1), t.filters(24, {3, 3})}, {{"group", 24}});
    t.finish(t.encoded(t.clipped(y), scale));
    t.check(kernels, 0);
  }
  EXPECT_THAT(kernels, Contains("conv depthwise int8"));
}

}  // namespace
}  // namespace ferrule::testing
