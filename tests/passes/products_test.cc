#include "ops/products/attention.h"
#include "ops/products/fused.h"
#include "passes/sketch.h"

namespace ferrule::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

/// From and to 4 channels, on a map of the same size.
Value* conv(Sketch& s, Value* x, Sketch::Attributes attributes = {{"pads", Shape{1, 1, 1, 1}}}) {
  attributes["group"] = 2;
  return s("Conv", {x, s.weights({4, 2, 3, 3}), s.weights({4})}, attributes);
}

Value* batch_norm(Sketch& s, Value* x) {
  return s("BatchNormalization",
           {x, s.weights({4}), s.weights({4}), s.weights({4}), s.weights({4}, 0.5F, 2)});
}

TEST(Conv, TakesAWholeBlock) {
  Sketch s;
  Value* x = s.input({-2, 4, -5, -6});
  Value* y = batch_norm(s, conv(s, s("Pad", {x, s.integers({0, 0, 1, 2, 0, 0, 1, 0})}), {}));
  y = s.div(s.add(s.weights({1, 4, 1, 1}), s.mul(y, s.weights({4, 1, 1}))), 3);
  y = s("Sub", {y, s.number(1)});
  y = s("Relu", {s.add(x, s.mul(y, s("Sigmoid", {y})))});
  EXPECT_EQ(s.optimized(y), "FusedConv");
}

TEST(Conv, LeavesWhatDoesNotFit) {
  const auto then = [](const std::function<Value*(Sketch&, Value*)>& rest) {
    return optimized([&](Sketch& s) { return rest(s, conv(s, s.input({1, 4, 4, 4}))); });
  };
  for (const Shape& shape : {Shape{4}, {4, 1}, {4, 1, 1, 1}, {1, 1, 4, 1, 1}, {1, 1, 1, 1, 1}}) {
    EXPECT_EQ(then([&](Sketch& s, Value* y) { return s.mul(y, s.weights(shape)); }),
              "FusedConv Mul");
    EXPECT_EQ(then([&](Sketch& s, Value* y) { return s.add(y, s.input(shape)); }), "FusedConv Add");
  }
  EXPECT_EQ(then([](Sketch& s, Value* y) { return s.add(y, s.input({1, 4, -1, 4})); }),
            "FusedConv Add");
  EXPECT_EQ(then([](Sketch& s, Value* y) { return s.add(y, y); }), "FusedConv Add");
  EXPECT_EQ(then([](Sketch& s, Value* y) { return s("Sub", {s.number(1), y}); }), "FusedConv Sub");
  EXPECT_EQ(then([](Sketch& s, Value* y) { return s.mul(y, INFINITY); }), "FusedConv Mul");
  EXPECT_EQ(then([](Sketch& s, Value* y) { return s("Relu", {s.keep(y)}); }), "FusedConv Relu");
  EXPECT_EQ(then([](Sketch& s, Value* y) { return s("Tanh", {s("Relu", {y})}); }),
            "FusedConv Tanh");
  EXPECT_EQ(then([](Sketch& s, Value* y) { return batch_norm(s, s("Relu", {y})); }),
            "FusedConv Mul Add");
  EXPECT_EQ(then([](Sketch& s, Value* y) { return s.mul(s.add(y, s.input({1, 4, 4, 4})), 2); }),
            "FusedConv Mul");
}

TEST(Conv, SharedWeightsAreNotChanged) {
  Sketch s;
  Value* x = s.input({1, 4, 3});
  Value* weights = s.weights({4, 4, 2});
  s.keep(batch_norm(s, s("Conv", {x, weights})));
  EXPECT_EQ(s.optimized(s("Conv", {x, weights})), "FusedConv FusedConv");
}

TEST(Conv, NeedsConstantFloatWeights) {
  Sketch s;
  Value* x = s.input({1, 1, 3});
  s.keep(s("Conv", {x, s.input({1, 1, 2})}));
  Value* doubles = s.cast(s.weights({1, 1, 2}), DataType::Float64);
  EXPECT_EQ(s.optimized(s("Conv", {s.cast(x, DataType::Float64), doubles})), "Conv Cast Conv");
}

TEST(Conv, TakesOnlySpatialZeroPadding) {
  const auto padded = [](const Shape& pads, float value, const char* mode, const char* auto_pad) {
    return optimized([&](Sketch& s) {
      Value* x =
          s("Pad", {s.input({1, 4, 5, 5}), s.integers(pads), s.number(value)}, {{"mode", mode}});
      if (auto_pad == nullptr) return conv(s, x);
      return conv(s, x, {{"auto_pad", auto_pad}, {"strides", Shape{2, 2}}});
    });
  };
  const Shape spatial{0, 0, 1, 0, 0, 0, 2, 4};
  EXPECT_EQ(padded(spatial, 0, "constant", nullptr), "FusedConv");
  EXPECT_EQ(padded(spatial, 0, "constant", "VALID"), "FusedConv");
  EXPECT_EQ(padded(spatial, 0, "constant", "SAME_UPPER"), "Pad FusedConv");
  EXPECT_EQ(padded(spatial, 1, "constant", nullptr), "Pad FusedConv");
  EXPECT_EQ(padded(spatial, 0, "edge", nullptr), "Pad FusedConv");
  EXPECT_EQ(padded({1, 0, 0, 0, 0, 0, 0, 0}, 0, "constant", nullptr), "Pad FusedConv");
  EXPECT_EQ(padded({0, 0, -1, 0, 0, 0, 0, 0}, 0, "constant", nullptr), "Pad FusedConv");
}

TEST(Linear, TakesBiasActivationAndResidual) {
  for (const Shape& residual : {Shape{-2, -3, 5}, {3, 5}, {5}}) {
    Sketch s;
    Value* y = s.matmul(s.input({-2, -3, 4}), s.weights({4, 5}));
    y = s("Gelu", {s.mul(s.add(s.weights({5}), y), s.weights({1, 5}))});
    EXPECT_EQ(s.optimized(s("Relu", {s.add(s.input(residual), y)})), "Linear");
  }
}

TEST(Linear, OddShapes) {
  const auto plus = [](const Shape& x, const Shape& addend) {
    return optimized(
        [&](Sketch& s) { return s.add(s.matmul(s.input(x), s.weights({4, 5})), s.input(addend)); });
  };
  EXPECT_EQ(plus({4}, {5}), "Linear");
  EXPECT_EQ(plus({0, 4}, {5}), "Linear");
  EXPECT_EQ(plus({-1, 4}, {-3, 5}), "Linear");
  EXPECT_EQ(plus({1, 4}, {3, 5}), "Linear Add");
  EXPECT_EQ(plus({3, 4}, {3, 1}), "Linear Add");
  EXPECT_EQ(plus({3, 4}, {2, 3, 5}), "Linear Add");
  EXPECT_EQ(optimized([](Sketch& s) { return s.matmul(s.input({3, 4}), s.weights({2, 4, 5})); }),
            "MatMul");
  Sketch s;
  Value* any_rank = s.input(Random(2).floats({4}), std::nullopt);
  Value* y = s.add(s.matmul(any_rank, s.weights({4, 5})), s.weights({5}));
  EXPECT_EQ(s.optimized(s.add(y, s.weights({1, 5}))), "Linear Add");
}

TEST(Linear, BatchNormOnlyAlongItsColumns) {
  const auto normalized = [](const Shape& x) {
    return optimized(
        [&](Sketch& s) { return batch_norm(s, s.matmul(s.input(x), s.weights({4, 4}))); });
  };
  EXPECT_EQ(normalized({3, 4}), "Linear");
  EXPECT_EQ(normalized({3, 4, 4}), "Linear BatchNormalization");
}

TEST(Linear, EveryGemm) {
  Random random(3);
  for (int trial = 0; trial < 100; ++trial) {
    Sketch s;
    const Shape c = random.pick<Shape>({{}, {4}, {1, 4}, {4, 1}, {4, 4}});
    Value* addend = random.pick<Value*>({nullptr, s.weights(c), s.input(c)});
    const std::string left = s.optimized(s("Gemm", {s.input({4, 4}), s.weights({4, 4}), addend},
                                           {{"alpha", random.pick({1.0F, -2.0F})},
                                            {"beta", random.pick({0.0F, 1.0F, 0.5F})},
                                            {"transA", random.flip()},
                                            {"transB", random.flip()}}));
    EXPECT_THAT(left, HasSubstr("Linear"));
  }
}

TEST(Linear, GemmTransposesTheLastTwoAxesOfAnyRank) {
  const auto gemm = [](const Shape& a) {
    return optimized([&](Sketch& s) {
      return s("Gemm", {s.input(a), s.weights({4, 5}), s.weights({5})}, {{"transA", 1}});
    });
  };
  EXPECT_EQ(gemm({4}), "Linear");
  EXPECT_EQ(gemm({2, 4, 3}), "Transpose Linear");
  EXPECT_EQ(gemm({-4, 4, 4, -4}), "Transpose Linear");
}

TEST(Linear, SeesThroughReshapes) {
  for (const Shape& shape : {Shape{2, 3, 4}, {-2, -3, 4}}) {
    Sketch s;
    Value* x = s.input(shape);
    Value* y =
        s("Gemm", {s.reshape(x, {-1, 4}), s.weights({4, 4}), s.weights({4})}, {{"transB", 1}});
    y = s("Reshape", {y, s("Shape", {x})}, {{"allowzero", 1}});
    EXPECT_EQ(s.optimized(s.add(x, s("Relu", {y}))), "Linear");
  }
  const auto reshaped = [](const Shape& to) {
    return optimized([&](Sketch& s) {
      return s("Relu", {s.reshape(s.matmul(s.input({6, 3}), s.weights({3, 4})), to)});
    });
  };
  EXPECT_EQ(reshaped({2, 3, 4}), "Reshape Linear");
  EXPECT_EQ(reshaped({4, 6}), "Linear Reshape Relu");
}

TEST(Linear, SmallOnesOfOneInputMerge) {
  Sketch s;
  Value* x = s.input({-3, 4});
  s.keep(s.matmul(x, s.weights({4, 2})));
  s.keep(s("Gemm", {x, s.weights({3, 4}), s.weights({3})}, {{"transB", 1}}));
  s.keep(s("Relu", {s.matmul(x, s.weights({4, 5}))}));
  EXPECT_EQ(s.optimized(s.add(s.matmul(x, s.weights({4, 4})), x)), "Linear Split Linear Linear");

  Sketch large;
  x = large.input({1, 600});
  large.keep(large.matmul(x, large.weights({600, 600})));
  EXPECT_EQ(large.optimized(large.matmul(x, large.weights({600, 600}))), "Linear Linear");
}

/// What varies between the ways to write attention.
struct Attention {
  Shape q = {2, 3, 4, 8};
  std::optional<Shape> mask = {};
  float q_scale = 1;
  float key_scale = 1;
  float divisor = 1;
  int64_t axis = -1;
  bool guard = false;
  bool transposed = false;
  bool keep_probabilities = false;

  Value* operator()(Sketch& s) const {
    Value* scaled_q = s.mul(s.input(q, 1), q_scale);
    Value* keys = s.transpose(s.mul(s.input({2, 1, 5, 8}, 1), key_scale), {0, 1, 3, 2});
    Value* scores = s.div(s.matmul(scaled_q, keys), divisor);
    if (mask) scores = s.add(s.input(*mask), scores);
    Value* p = s("Softmax", {scores}, {{"axis", axis}});
    if (keep_probabilities) s.keep(p);
    if (guard) p = s("Where", {s("IsNaN", {p}), s.number(0), p});
    if (transposed) return s.matmul(s.input({3, 6, 5}), s.transpose(p, {0, 1, 3, 2}));
    return s.matmul(p, s.input({3, 5, 6}));
  }
};

TEST(Attention, Forms) {
  for (const Attention& form : std::vector<Attention>{
           {},
           {.q_scale = 0.3F},
           {.q_scale = 0.6F, .key_scale = 0.5F, .divisor = 3},
           {.mask = Shape{2, 1, 1, 5}, .axis = 3},
           {.mask = Shape{4, 1}, .guard = true},
           {.q = {4, 8}, .mask = Shape{7, 1, 1, -4, -5}},
       }) {
    EXPECT_EQ(optimized(form), "Transpose Attention");
  }
  EXPECT_EQ(optimized(Attention{.mask = Shape{5}}), "Transpose Unsqueeze Attention");
  EXPECT_EQ(optimized(Attention{.q_scale = -1}), "Mul Transpose Attention");
  EXPECT_EQ(optimized(Attention{.q_scale = 0.3F, .transposed = true}),
            "Transpose Transpose Attention Transpose");
}

TEST(Attention, MaskMayBeLongerThanTheQueries) {
  for (const int64_t queries : {1, -1, -4}) {
    for (const int64_t rows : {4, -4, -1}) {
      EXPECT_THAT(optimized(Attention{.q = {queries, 8}, .mask = Shape{rows, 5}}),
                  ::testing::EndsWith("Attention"));
    }
  }
}

TEST(Attention, MaskMayBeLongerThanTheKeys) {
  Sketch s;
  Value* scores = s.add(s.matmul(s.input({3, 2}), s.input({2, -1})), s.input({3, -5}));
  EXPECT_EQ(s.optimized(s.matmul(s("Softmax", {scores}), s.input({-5, 2}))),
            "Shape Expand Attention");
}

TEST(Attention, OtherUsesKeepItApart) {
  for (const Attention& form :
       std::vector<Attention>{{.axis = 2},
                              {.keep_probabilities = true},
                              {.guard = true, .keep_probabilities = true}}) {
    EXPECT_THAT(optimized(form), Not(HasSubstr("Attention")));
  }
}

TEST(Attention, MaskedRowsAndEmptyMasks) {
  for (const bool guard : {false, true}) {
    for (const float first_row : {0.0F, -INFINITY}) {
      Sketch s;
      Value* mask = s.constant(Tensor::from<float>({2, 2}, {first_row, first_row, 0, 0}));
      Value* p = s("Softmax", {s.add(s.matmul(s.input({2, 3}), s.input({3, 2})), mask)});
      if (guard) p = s("Where", {s("IsNaN", {p}), s.number(0, {1}), p});
      ASSERT_EQ(s.optimized(s.matmul(p, s.input({2, 3}))), "Attention");
      EXPECT_EQ(s.graph.nodes()[0]->inputs[3] == nullptr, first_row == 0);
    }
  }
}

TEST(FusedOperators, RefuseShapesThatNoKernelTakes) {
  const auto on = [](const Op& op, const std::vector<Shape>& shapes) {
    return [&op, shapes] {
      std::vector<Tensor> inputs;
      for (const Shape& shape : shapes) inputs.emplace_back(DataType::Float32, shape);
      evaluate(op, inputs);
    };
  };
  const auto refused = [](const char* text) {
    return fails_with(ErrorCode::InvalidArgument, text);
  };
  const ops::FusedConv fused_conv({{}, 1}, {});
  const ops::Linear linear(false, {});
  const ops::Attention attention({});
  EXPECT_THAT(on(fused_conv, {{1, 1, 3}, {1, 1, 1}, {1}, {1, 1, 1}}),
              refused("residual: expected"));
  EXPECT_THAT(on(linear, {{2, 3}, {4, 5}}), refused("an input whose last axis is 4"));
  EXPECT_THAT(on(linear, {{}, {1, 5}}), refused("an input"));
  EXPECT_THAT(on(linear, {{2, 4}, {4, 5}, {1}}), refused("a bias"));
  EXPECT_THAT(on(linear, {{2, 4}, {4, 5}, {5}, {2, 1}}), refused("a residual"));
  EXPECT_THAT(on(attention, {{2, 3}, {3, 4}, {5, 1}}), refused("[..., S, E]"));
  EXPECT_THAT(on(attention, {{1, 3}, {3, 4}, {4, 1}, {2, 4}}), refused("the mask"));
}

}  // namespace
}  // namespace ferrule::testing
