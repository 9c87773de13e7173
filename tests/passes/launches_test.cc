// The rewrites that save a GPU launches and copies.
#include <cmath>

#include "passes/sketch.h"

namespace ferrule::testing {
namespace {

using passes::Target;
using ::testing::HasSubstr;
using ::testing::Not;

std::string on_gpu(const std::function<Value*(Sketch&)>& build) {
  Sketch s;
  return s.fused(build(s), Target::Gpu);
}

Value* pointwise(Sketch& s, Value* x, int64_t outputs) {
  return s("Conv", {x, s.weights({outputs, x->dims()[1].value(), 1, 1}, -0.2F, 0.2F),
                    s.weights({outputs})});
}

TEST(Launches, AnActivationJoinsTheProductsAheadOfAConcat) {
  const auto scores = [](const std::function<Value*(Sketch&, Value*)>& second) {
    return on_gpu([&](Sketch& s) {
      Value* a = s.reshape(pointwise(s, s.input({-2, 3, 4, 4}), 5), {0, 5, -1});
      Value* b = s.reshape(second(s, pointwise(s, s.input({-2, 3, 2, 2}), 5)), {0, 5, -1});
      return s("Sigmoid", {s.concat({a, b}, 2)});
    });
  };
  EXPECT_EQ(scores([](Sketch&, Value* x) { return x; }),
            "FusedConv Reshape FusedConv Reshape Concat");
  EXPECT_THAT(scores([](Sketch& s, Value* x) { return s.keep(x); }), HasSubstr("Sigmoid"));
  EXPECT_THAT(scores([](Sketch& s, Value* x) { return s("Relu", {x}); }), HasSubstr("Sigmoid"));
  EXPECT_THAT(scores([](Sketch& s, Value* x) { return s("Abs", {x}); }), HasSubstr("Sigmoid"));
  EXPECT_THAT(scores([](Sketch& s, Value* x) { return s.concat({x, x}, 3); }),
              HasSubstr("Sigmoid"));
}

TEST(Launches, BoxesAreDecodedInOneChainForEachPart) {
  const auto boxes = [](const Shape& factors, bool keeps_corner) {
    return on_gpu([&](Sketch& s) {
      Value* anchors = s.weights({1, 2, 6});
      Value* low = s("Sub", {anchors, s.input({3, 2, 6})});
      Value* high = s.add(s.constant(anchors->data.clone()), s.input({3, 2, 6}));
      if (keeps_corner) s.keep(low);
      return s.mul(s.concat({s.div(s.add(low, high), 2), s("Sub", {high, low})}, 1),
                   s.weights(factors));
    });
  };
  EXPECT_EQ(boxes({1, 6}, false), "FusedElementwise FusedElementwise Concat");
  EXPECT_EQ(boxes({6}, true), "Sub FusedElementwise FusedElementwise Concat");
  EXPECT_EQ(boxes({4, 1}, false), "FusedElementwise FusedElementwise Concat Mul");
  EXPECT_EQ(boxes({2, 1, 1, 6}, false), "FusedElementwise FusedElementwise Concat Mul");
}

TEST(Launches, OnlyCheapArithmeticIsRepeated) {
  const auto shared = [](const char* type, Target target) {
    Sketch s;
    Value* x = s(type, {s.input({8})});
    s.keep(s("Tanh", {x}));
    return s.fused(s("Sin", {x}), target);
  };
  EXPECT_EQ(shared("Neg", Target::Gpu), "FusedElementwise FusedElementwise");
  EXPECT_EQ(shared("Exp", Target::Gpu), "Exp Tanh Sin");
  EXPECT_EQ(shared("Neg", Target::Cpu), "Neg Tanh Sin");
}

TEST(Launches, IntegersMakeChainsIfTheKernelHoldsThemExactly) {
  const auto remainder = [](auto divisor) {
    return on_gpu([&](Sketch& s) {
      using Integer = decltype(divisor);
      Value* x = s.input(Tensor::from<Integer>({3}, {-7, 0, 11}), Dims{3});
      Value* by = s.constant(Tensor::from<Integer>({}, {divisor}));
      return s("Sub", {x, s.mul(s("Div", {x, by}), by)});
    });
  };
  EXPECT_EQ(remainder(int64_t{4}), "FusedElementwise");
  EXPECT_EQ(remainder((int64_t{1} << 24) + 1), "Div Mul Sub");
  EXPECT_EQ(remainder(std::int32_t{4}), "Div Mul Sub");
}

TEST(Launches, RepeatedPixelsAreABroadcastResidual) {
  const auto merged = [](float rows, float columns, const Sketch::Attributes& attributes) {
    return on_gpu([&](Sketch& s) {
      Value* scales = s.constant(Tensor::from<float>({4}, {1, 1, rows, columns}));
      Value* large = s("Resize", {s.input({-2, 48, 2, 4}), nullptr, scales}, attributes);
      Value* other = s.input({-2, 5, large->dims()[2].value(), large->dims()[3].value()});
      return s("Relu", {pointwise(s, s.concat({other, large}, 1), 6)});
    });
  };
  const Sketch::Attributes asymmetric = {{"coordinate_transformation_mode", "asymmetric"}};
  Sketch::Attributes floored = asymmetric;
  floored.emplace("nearest_mode", "floor");
  for (const float rows : {1.0F, 2.0F, 3.0F, 7.0F}) {
    EXPECT_THAT(merged(rows, 2, {}), Not(HasSubstr("Resize")));
    EXPECT_THAT(merged(rows, 3, floored), Not(HasSubstr("Resize")));
  }
  EXPECT_EQ(merged(2, 2.5F, floored), "Resize Concat FusedConv");
  EXPECT_EQ(merged(3, 3, asymmetric), "Resize Concat FusedConv");
  EXPECT_EQ(merged(2, 2, {{"nearest_mode", "floor"}}), "Resize Concat FusedConv");
}

TEST(Launches, APoolDoesThePaddingThatCannotWin) {
  const auto pooled = [](const char* before, float filling, int64_t amount, int64_t stride = 1) {
    return on_gpu([&](Sketch& s) {
      Value* pads = s.integers({0, 0, 0, 0, 0, 0, amount, amount});
      return s("MaxPool", {s("Pad", {s(before, {s.input({2, 3, 4, 5})}), pads, s.number(filling)})},
               {{"kernel_shape", Shape{2, 2}},
                {"strides", Shape{stride, stride}},
                {"ceil_mode", int64_t{1}}});
    });
  };
  EXPECT_EQ(pooled("Relu", 0, 1), "Relu MaxPool");
  EXPECT_EQ(pooled("Neg", -INFINITY, 1), "Neg MaxPool");
  EXPECT_EQ(pooled("Neg", 0, 1), "Neg Pad MaxPool");
  EXPECT_EQ(pooled("Relu", 1, 1), "Relu Pad MaxPool");
  EXPECT_EQ(pooled("Relu", 0, 2), "Relu Pad MaxPool");
  EXPECT_EQ(pooled("Relu", 0, 1, 2), "Relu Pad MaxPool");
}

TEST(Launches, PoolsInARowAreOneStep) {
  const auto pyramid = [](const std::vector<Shape>& windows, int64_t axis = 1,
                          bool keeps_first = false) {
    return on_gpu([&](Sketch& s) {
      Sketch::Values parts = {s.input({-2, 3, -7, 9})};
      for (const Shape& window : windows) {
        const Shape pads = {window[1], window[1], window[2], window[2]};
        parts.push_back(s("MaxPool", {parts.back()},
                          {{"kernel_shape", Shape{window[0], window[0]}}, {"pads", pads}}));
      }
      if (keeps_first) s.keep(parts[1]);
      return s.concat(parts, axis);
    });
  };
  const Shape five = {5, 2, 2};
  EXPECT_EQ(pyramid({five, five, five}), "MaxPoolSeries Concat");
  EXPECT_EQ(pyramid({five, five}, 0), "MaxPool MaxPool Concat");
  EXPECT_EQ(pyramid({five, five}, 1, true), "MaxPool MaxPool Concat");
  EXPECT_EQ(pyramid({five, {3, 1, 1}}), "MaxPool MaxPool Concat");
  EXPECT_EQ(pyramid({{5, 1, 3}, {5, 1, 3}}), "MaxPool MaxPool Concat");
  EXPECT_EQ(pyramid({{11, 5, 5}, {11, 5, 5}}), "MaxPool MaxPool Concat");
}

TEST(Launches, ASoftmaxTakesItsProductWithOneColumn) {
  const auto convolved = [](int64_t axis, int64_t outputs, bool has_bias) {
    return on_gpu([&](Sketch& s) {
      return s("Conv", {s("Softmax", {s.input({-2, 6, 4, 5})}, {{"axis", axis}}),
                        s.weights({outputs, 6, 1, 1}), has_bias ? s.weights({outputs}) : nullptr});
    });
  };
  EXPECT_EQ(convolved(1, 1, false), "SoftmaxAverage");
  EXPECT_EQ(convolved(2, 1, false), "Softmax FusedConv");
  EXPECT_EQ(convolved(1, 2, false), "Softmax FusedConv");
  EXPECT_EQ(convolved(1, 1, true), "Softmax FusedConv");
  EXPECT_EQ(on_gpu([](Sketch& s) {
              return s.matmul(s("Softmax", {s.input({3, 4, 7})}), s.weights({7, 1}));
            }),
            "SoftmaxAverage");
}

TEST(Launches, ALinearTakesTransposedRowsAndTheSumBehindThem) {
  EXPECT_EQ(on_gpu([](Sketch& s) {
              Value* rows = s.reshape(s.transpose(s.input({2, 3, 8}), {1, 0, 2}), {-1, 8});
              return s.reshape(s.matmul(rows, s.weights({8, 8})), {3, 4, 4});
            }),
            "Transpose Linear Reshape");
  const auto summed = [](const Shape& order) {
    return on_gpu([&](Sketch& s) {
      return s.add(s.input({4, 4, 4}),
                   s.transpose(s.matmul(s.input({4, 4, 4}), s.weights({4, 4})), order));
    });
  };
  EXPECT_EQ(summed({1, 0, 2}), "Transpose Linear");
  EXPECT_EQ(summed({0, 2, 1}), "Linear Transpose Add");
}

TEST(Launches, SiblingsStayApartIfTheirPartsWouldBeCopied) {
  const auto heads = [](const Shape& shape) {
    return on_gpu([&](Sketch& s) {
      Value* x = s.input({3, 2, 8});
      s.keep(s.reshape(s.matmul(x, s.weights({8, 8})), shape));
      return s.reshape(s.matmul(x, s.weights({8, 8})), shape);
    });
  };
  EXPECT_EQ(heads({3, 2, 2, 4}), "Linear Split Reshape Reshape");
  EXPECT_EQ(heads({3, 4, 4}), "Linear Reshape Linear Reshape");
}

}  // namespace
}  // namespace ferrule::testing
