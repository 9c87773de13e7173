#include "passes/sketch.h"

namespace ferrule::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

Value* int8_weights(Sketch& s, const Shape& shape) {
  Tensor tensor(DataType::Int8, shape);
  Random random(2);
  for (std::int8_t& x : tensor.data<std::int8_t>()) {
    x = static_cast<std::int8_t>(random.integer(-128, 127));
  }
  return s.constant(tensor);
}

Value* to_bytes(Sketch& s, Value* x) {
  return s("QuantizeLinear", {x, s.number(0.25F), int8_weights(s, {})});
}

Value* rounded(Sketch& s, Value* x) {
  return s("DequantizeLinear", {to_bytes(s, x), s.number(0.25F), int8_weights(s, {})});
}

/// With a different power of two as the scale for each index of `axis`.
Value* stored_weights(Sketch& s, const Shape& shape, int64_t axis) {
  std::vector<float> scales(shape[axis]);
  for (int i = 0; i < std::ssize(scales); ++i) scales[i] = std::ldexp(1.0F, -6 - (i % 3));
  return s("DequantizeLinear",
           {int8_weights(s, shape), s.constant(Tensor::from({shape[axis]}, scales))},
           {{"axis", axis}});
}

/// The sums as floats, and the scale of x.
std::pair<Value*, Value*> dynamic_product(Sketch& s, Value* x) {
  const auto q = s.node("DynamicQuantizeLinear", {x}, {}, 3);
  return {s.cast(s("MatMulInteger", {q[0], int8_weights(s, {4, 4}), q[2]}), DataType::Float32),
          q[1]};
}

Value* dynamic_layer(Sketch& s, Value* x) {
  const auto [sums, scale] = dynamic_product(s, x);
  return s.add(s.weights({4}), s.mul(sums, s.mul(scale, s.weights({4}, 0, 0.01F))));
}

TEST(Quantized, ADynamicLayerIsOneStep) {
  EXPECT_EQ(optimized([](Sketch& s) {
              Value* x = s.input({-2, -3, 4});
              return s("Relu", {s.add(x, s("Gelu", {dynamic_layer(s, x)}))});
            }),
            "DynamicQuantizeLinear QuantizedLinear");
}

TEST(Quantized, LayersShareTheirQuantisedInput) {
  EXPECT_EQ(optimized([](Sketch& s) {
              Value* x = s.input({3, 4});
              s.keep(dynamic_layer(s, x));
              return dynamic_layer(s, x);
            }),
            "DynamicQuantizeLinear QuantizedLinear QuantizedLinear");
}

TEST(Quantized, AScaleStaysApartUnlessItIsPerColumnAndComesFirst) {
  const std::vector<std::function<Value*(Sketch&, Value*, Value*)>> endings{
      [](Sketch& s, Value* y, Value*) { return s.mul(y, s.weights({4, 1})); },
      [](Sketch& s, Value* y, Value*) { return s.mul(y, s.weights({1, 1, 4})); },
      [](Sketch& s, Value* y, Value*) { return s.mul(y, s.input({4})); },
      [](Sketch& s, Value* y, Value* scale) { return s.mul(s.mul(y, scale), scale); },
      [](Sketch& s, Value* y, Value* scale) { return s.mul(s.add(y, 900), scale); },
      [](Sketch& s, Value* y, Value*) { return s.mul(s("Relu", {y}), -2); },
      [](Sketch& s, Value* y, Value* scale) { return s.mul(s.keep(y), scale); },
  };
  for (const auto& ending : endings) {
    EXPECT_EQ(optimized([&](Sketch& s) {
                const auto [sums, scale] = dynamic_product(s, s.input({4, 4}));
                return ending(s, sums, scale);
              }),
              "DynamicQuantizeLinear QuantizedLinear Mul");
  }
}

TEST(Quantized, AZeroPointPerRowKeepsItsOperator) {
  for (const std::size_t side : {2, 3}) {
    EXPECT_THAT(optimized([&](Sketch& s) {
                  Sketch::Values inputs{to_bytes(s, s.input({4, 4})), int8_weights(s, {4, 4}),
                                        nullptr, nullptr};
                  inputs[side] = int8_weights(s, {4, 1});
                  return s("MatMulInteger", inputs);
                }),
                HasSubstr("MatMulInteger"));
  }
}

TEST(Quantized, ProductsBetweenConversionsRunOnBytes) {
  EXPECT_EQ(optimized([](Sketch& s) {
              Value* y = s("Conv", {rounded(s, s.input({-1, 3, -5, 5})),
                                    stored_weights(s, {4, 3, 3, 3}, 0), s.number(0.5F, {4})});
              return to_bytes(s, s("Relu", {y}));
            }),
            "QuantizeLinear QuantizedConv");
  EXPECT_EQ(optimized([](Sketch& s) {
              return s("Gemm",
                       {rounded(s, s.input({2, 5})), stored_weights(s, {3, 5}, 0), s.weights({3})},
                       {{"transB", 1}, {"alpha", 0.5F}});
            }),
            "QuantizeLinear QuantizedLinear");
  EXPECT_EQ(optimized([](Sketch& s) {
              Value* x = rounded(s, s.input({2, 4, 4}));
              return to_bytes(s, s.add(x, rounded(s, s.matmul(x, stored_weights(s, {4, 4}, 1)))));
            }),
            "QuantizeLinear QuantizedLinear QuantizedBinary");
}

TEST(Quantized, OtherProductsGetTheirWeightsAsFloats) {
  const std::vector<std::function<Value*(Sketch&)>> graphs{
      [](Sketch& s) { return s.matmul(s.input({4, 4}), stored_weights(s, {4, 4}, 1)); },
      [](Sketch& s) { return s.matmul(rounded(s, s.input({4, 4})), stored_weights(s, {4, 4}, 0)); },
      [](Sketch& s) {
        return s("Gemm", {rounded(s, s.input({4, 4})), stored_weights(s, {4, 4}, 1)},
                 {{"transA", 1}});
      },
      [](Sketch& s) {
        return s("Gemm",
                 {rounded(s, s.input({4, 4})), stored_weights(s, {4, 4}, 1), s.weights({4, 1})});
      },
      // Its sums could leave 32 bits.
      [](Sketch& s) {
        return s.matmul(rounded(s, s.input({1, 34'000})), stored_weights(s, {34'000, 1}, 1));
      },
  };
  for (const auto& graph : graphs) {
    const std::string left = " " + optimized(graph);
    EXPECT_THAT(left, HasSubstr(" Linear"));
    EXPECT_THAT(left, Not(HasSubstr("Quantized")));
  }
}

}  // namespace
}  // namespace ferrule::testing
