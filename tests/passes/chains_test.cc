// Which element-wise operators become one program.
#include "passes/sketch.h"

namespace ferrule::testing {
namespace {

using passes::Target;

std::string fused(const std::function<Value*(Sketch&, Value*)>& build,
                  Target target = Target::Cpu) {
  Sketch s;
  return s.fused(build(s, s.input({-5, 8})), target);
}

Value* snake(Sketch& s, Value* x) {
  Value* sine = s("Sin", {s.mul(x, s.weights({8}))});
  return s.add(x, s.mul(s.mul(sine, sine), 0.5F));
}

Value* layer(Sketch& s, Value* x) { return s.matmul(x, s.weights({8, 8})); }

TEST(Chains, TakeAllThatNothingElseReads) {
  for (const Target target : {Target::Cpu, Target::Gpu}) {
    EXPECT_EQ(fused(snake, target), "FusedElementwise");
    EXPECT_EQ(fused([](Sketch& s, Value* x) { return snake(s, s.keep(s("Abs", {x}))); }, target),
              "Abs FusedElementwise");
  }
}

TEST(Chains, DoNotRepeatWhatIsBroadcast) {
  EXPECT_EQ(
      fused([](Sketch& s, Value* x) { return s("Neg", {s.add(x, s("Exp", {s.input({8})}))}); }),
      "Exp FusedElementwise");
}

TEST(Chains, KeepTheAxesThatAConstantAdds) {
  EXPECT_EQ(fused([](Sketch& s, Value* x) { return s("Abs", {s.add(x, s.number(2, {1, 1, 1}))}); }),
            "FusedElementwise");
}

TEST(Chains, AreCutAtTheirLimits) {
  const auto sum = [](Sketch& s, Value* x) {
    for (int i = 0; i < 8; ++i) x = s.add(x, s.input({8}));
    return x;
  };
  EXPECT_EQ(fused(sum), "FusedElementwise FusedElementwise");
  EXPECT_EQ(fused(sum, Target::Gpu), "FusedElementwise FusedElementwise FusedElementwise");
}

TEST(Chains, LeaveToTheHostOnlyWhatAGpuLacks) {
  const auto rare = [](Sketch& s, Value* x) {
    return s("Neg", {s("Abs", {s("Atan", {s("Neg", {x})})})});
  };
  EXPECT_EQ(fused(rare), "FusedElementwise");
  EXPECT_EQ(fused(rare, Target::Gpu), "Neg Atan FusedElementwise");
}

TEST(Chains, BecomeEpiloguesOnTheCpu) {
  const auto gated = [](Sketch& s, Value* x) {
    return s.mul(s("Mish", {layer(s, x)}), s("Tanh", {x}));
  };
  EXPECT_EQ(fused(gated), "Linear");
  EXPECT_EQ(fused(gated, Target::Gpu), "Linear FusedElementwise");
  EXPECT_EQ(fused([](Sketch& s, Value* x) { return s("Mish", {s.keep(layer(s, x))}); }),
            "Linear Mish");
  EXPECT_EQ(fused([](Sketch& s, Value* x) { return s.mul(s.add(layer(s, x), x), x); }),
            "Linear Mul");
}

TEST(Chains, ThatNeedDenormalsStayOutOfProducts) {
  EXPECT_EQ(fused([](Sketch& s, Value* x) { return s("Log", {s("Exp", {layer(s, x)})}); }),
            "Linear FusedElementwise");
  EXPECT_EQ(fused([](Sketch& s, Value* x) {
              return s("Reciprocal", {s.add(s("Abs", {layer(s, x)}), 1e-38F)});
            }),
            "Linear FusedElementwise");
}

}  // namespace
}  // namespace ferrule::testing
