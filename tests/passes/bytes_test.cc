// The rewrites that keep a quantised model's data in bytes.
#include "passes/sketch.h"

namespace ferrule::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

struct Coding {
  float scale;
  int zero = 0;
  DataType type = DataType::UInt8;

  Sketch::Values with(Sketch& s, Value* x) const {
    Tensor point(type, {});
    point.bytes()[0] = static_cast<std::byte>(zero);
    return {x, s.number(scale), s.constant(point)};
  }
  Value* encode(Sketch& s, Value* x) const { return s("QuantizeLinear", with(s, x)); }
  Value* decode(Sketch& s, Value* x) const { return s("DequantizeLinear", with(s, x)); }
  Value* round(Sketch& s, Value* x) const { return decode(s, encode(s, x)); }
};

constexpr Coding kCoarse{0.043F, 117};
constexpr Coding kFine{0.0039F};
constexpr Coding kSigned{0.021F, -90, DataType::Int8};

/// Every byte, in [1, 4, 8, 8] with a dynamic height.
Value* all_bytes(Sketch& s, DataType type = DataType::UInt8) {
  Tensor bytes(type, {1, 4, 8, 8});
  for (int i = 0; i < 256; ++i) bytes.bytes()[i] = static_cast<std::byte>(i * 37);
  return s.input(bytes, Dims{1, 4, Dim::unknown(), 8});
}

Value* rounded_silu(Sketch& s, Value* x) { return s.mul(x, kFine.round(s, s("Sigmoid", {x}))); }

Value* max_pool(Sketch& s, Value* x, int64_t pad = 1) {
  return s("MaxPool", {x}, {{"kernel_shape", Shape{3, 3}}, {"pads", Shape(4, pad)}});
}

TEST(Tables, StandForAnyFunctionOfOneByte) {
  const std::vector<std::function<Value*(Sketch&, Value*)>> functions{
      [](Sketch&, Value* x) { return x; },
      [](Sketch& s, Value* x) { return s("Tanh", {x}); },
      [](Sketch& s, Value* x) { return s("Relu", {kFine.round(s, s("Tanh", {x}))}); },
      [](Sketch& s, Value* x) {
        return s("Where", {s("Less", {x, s.number(1, {1, 1})}), s("Neg", {x}), s.number(2)});
      },
      [](Sketch& s, Value* x) {
        Value* gate = s("Clip", {kCoarse.round(s, s.add(x, 3)), s.number(0), s.number(6)});
        return s.div(kCoarse.round(s, s.mul(x, kSigned.round(s, gate))), 6);
      },
      rounded_silu,
  };
  for (const auto& function : functions) {
    for (const auto& [from, to] : {std::pair(kCoarse, kSigned), std::pair(kSigned, kFine)}) {
      Sketch s;
      EXPECT_EQ(s.optimized(to.encode(s, function(s, from.decode(s, all_bytes(s, from.type))))),
                "LookUp");
    }
  }
}

TEST(Tables, VanishIfTheyChangeNothing) {
  EXPECT_EQ(optimized([](Sketch& s) {
              return kFine.encode(s, s("Relu", {kFine.round(s, s.input({5}))}));
            }),
            "QuantizeLinear");
  // The same bits, but another type.
  EXPECT_EQ(optimized([](Sketch& s) { return s.cast(all_bytes(s), DataType::Int8); }), "LookUp");
}

TEST(Tables, NeedOneSourceAndSingleConstants) {
  const std::vector<std::function<Value*(Sketch&, Value*)>> functions{
      [](Sketch& s, Value* x) { return s.add(x, kFine.decode(s, all_bytes(s))); },
      [](Sketch& s, Value* x) { return s.add(x, s.input({1})); },
      [](Sketch& s, Value* x) { return s.add(x, s.weights({8})); },
      [](Sketch& s, Value* x) { return s.add(x, s.number(1, {1, 1, 1, 1, 1})); },
      [](Sketch& s, Value* x) { return s("Softmax", {x}); },
  };
  for (const auto& function : functions) {
    Sketch s;
    EXPECT_THAT(s.optimized(kSigned.encode(s, function(s, kCoarse.decode(s, all_bytes(s))))),
                Not(HasSubstr("LookUp")));
  }
}

TEST(Tables, JoinTheProductThatOnlyTheyRead) {
  const auto layer = [](const Coding& to, bool keeps_sums) {
    Sketch s;
    Value* weights =
        kSigned.decode(s, s.constant(Tensor::from<std::int8_t>(
                              {2, 4, 1, 1}, {-90, -3, -99, -128, -70, -91, -120, -80})));
    Value* sums = kCoarse.encode(s, s("Conv", {kFine.decode(s, all_bytes(s)), weights}));
    if (keeps_sums) s.keep(sums);
    return s.optimized(to.encode(s, rounded_silu(s, kCoarse.decode(s, sums))));
  };
  EXPECT_EQ(layer(kFine, false), "QuantizedConv");
  EXPECT_EQ(layer(kFine, true), "QuantizedConv LookUp");
  EXPECT_EQ(layer(kSigned, false), "QuantizedConv LookUp");
}

TEST(Tables, GoAheadOfWhatEnlarges) {
  const auto resized = [](float scale) {
    Sketch s;
    return s.optimized(
        kFine.encode(s, s("Resize", {kCoarse.decode(s, all_bytes(s)), nullptr,
                                     s.constant(Tensor::from<float>({4}, {1, 1, scale, scale}))})));
  };
  EXPECT_EQ(resized(2), "LookUp Resize");
  EXPECT_EQ(resized(0.5F), "Resize LookUp");
}

TEST(ByteArithmetic, TakesFloatsOnTheCpuAlone) {
  const auto build = [](Sketch& s) {
    Value* y = s("Relu", {s.add(kCoarse.decode(s, all_bytes(s)), s.weights({8}))});
    s.keep(s.mul(s.input({8}), kFine.decode(s, all_bytes(s))));
    return kFine.encode(s, s.transpose(s.reshape(y, {4, -1}), {1, 0}));
  };
  EXPECT_EQ(optimized(build), "QuantizedBinary QuantizedBinary Reshape Transpose");
  Sketch s;
  s.keep(build(s));
  passes::optimize(s.graph, passes::Target::Gpu);
  EXPECT_THAT(operator_names(s.graph), Not(HasSubstr("QuantizedBinary")));
}

TEST(MovingBytes, NeedsNoFloats) {
  EXPECT_EQ(optimized([](Sketch& s) {
              Value* x = max_pool(s, kCoarse.decode(s, all_bytes(s)));
              x = s("Resize", {kCoarse.round(s, x), nullptr,
                               s.constant(Tensor::from<float>({4}, {1, 1, 2, 2}))});
              const auto parts = s.node("Split", {x, s.integers({1, 2, 1})}, {{"axis", 1}}, 3);
              s.keep(kCoarse.encode(s, parts[0]));
              return s("Flatten", {s.transpose(parts[1], {0, 2, 3, 1})});
            }),
            "MaxPool Resize Split Transpose Flatten DequantizeLinear");
}

TEST(MovingBytes, StopsWhereFloatsDiffer) {
  EXPECT_EQ(optimized([](Sketch& s) { return max_pool(s, Coding{-1}.decode(s, all_bytes(s))); }),
            "DequantizeLinear MaxPool");
  EXPECT_EQ(optimized([](Sketch& s) { return max_pool(s, kFine.decode(s, all_bytes(s)), 2); }),
            "DequantizeLinear MaxPool");
  EXPECT_EQ(optimized([](Sketch& s) {
              return s("Resize",
                       {kFine.decode(s, all_bytes(s)), nullptr,
                        s.constant(Tensor::from<float>({4}, {1, 1, 2, 2}))},
                       {{"mode", std::string("linear")}});
            }),
            "DequantizeLinear Resize");
  EXPECT_EQ(optimized([](Sketch& s) {
              return s.transpose(s("DequantizeLinear", {all_bytes(s), s.weights({4})}),
                                 {0, 2, 3, 1});
            }),
            "DequantizeLinear Transpose");
}

TEST(MovingBytes, JoinsRequantisedParts) {
  EXPECT_EQ(optimized([](Sketch& s) {
              Value* x = all_bytes(s);
              return kCoarse.encode(
                  s,
                  s.concat({kCoarse.decode(s, x), kFine.decode(s, x), s.input({1, 2, -8, 8})}, 1));
            }),
            "LookUp QuantizeLinear Concat");
}

TEST(MovingBytes, AveragesPictures) {
  const auto mean = [](const Shape& axes, int keeps) {
    Sketch s;
    return s.optimized(s("ReduceMean", {kCoarse.decode(s, all_bytes(s)), s.integers(axes)},
                         {{"keepdims", keeps}}));
  };
  EXPECT_EQ(mean({-1, -2}, 1), "QuantizedAverage");
  EXPECT_EQ(mean({2, 3}, 0), "QuantizedAverage Flatten");
  EXPECT_EQ(mean({1, 2}, 1), "DequantizeLinear ReduceMean");
}

TEST(MovingBytes, AGpuSelectsInFloats) {
  Sketch s;
  s.keep(max_pool(s, all_bytes(s)));
  s.keep(max_pool(s, kFine.decode(s, all_bytes(s))));
  passes::optimize(s.graph, passes::Target::Gpu);
  EXPECT_EQ(operator_names(s.graph),
            "DequantizeLinear MaxPool QuantizeLinear DequantizeLinear MaxPool");
}

std::string optimized_for_gpus(Sketch& s, Value* y) {
  s.keep(y);
  passes::optimize(s.graph, passes::Target::Gpu);
  return operator_names(s.graph);
}

TEST(Tables, TakeAndGiveFloatsOnAGpu) {
  Sketch s;
  Value* y = kSigned.round(s, rounded_silu(s, kCoarse.round(s, s.input({1, 4, 8, 8}))));
  EXPECT_EQ(optimized_for_gpus(s, y), "QuantizedLookUp");
}

TEST(MovingBytes, AGpuRoundsAgainOnlyWhereThatChangesSomething) {
  const auto pooled = [](const Coding& again, int64_t pad) {
    Sketch s;
    Value* x = max_pool(s, kCoarse.round(s, s.input({1, 4, 8, 8})), pad);
    return optimized_for_gpus(s, again.round(s, x));
  };
  EXPECT_EQ(pooled(kCoarse, 1), "QuantizedLookUp MaxPool");
  EXPECT_EQ(pooled(kFine, 1), "QuantizedLookUp MaxPool QuantizedLookUp");
  EXPECT_EQ(pooled(kCoarse, 2), "QuantizedLookUp MaxPool QuantizedLookUp");
}

}  // namespace
}  // namespace ferrule::testing
