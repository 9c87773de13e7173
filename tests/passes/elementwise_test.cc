#include "ops/elementwise/elementwise.h"

#include "passes/sketch.h"

namespace ferrule::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using Formula = std::function<Value*(Sketch&, Value*)>;

std::string optimized_formula(const Formula& formula) {
  return optimized([&](Sketch& s) { return formula(s, s.input({-5, 40}, 8)); });
}

/// Whether the formula's result ends up being made by an activation.
bool ends_in_activation(const Formula& formula, std::string* operators = nullptr) {
  Sketch s;
  const std::string left = s.optimized(formula(s, s.input({-5, 40}, 8)));
  if (operators != nullptr) *operators = left;
  return ops::activation_of(s.graph.outputs().back()->producer).has_value();
}

bool is_one_activation(const Formula& formula) {
  std::string operators;
  return ends_in_activation(formula, &operators) && operators.find(' ') == std::string::npos;
}

Value* relu6(Sketch& s, Value* x) { return s("Clip", {x, s.number(0), s.number(6)}); }
Value* erf_gate(Sketch& s, Value* x) { return s.add(s("Erf", {s.div(x, 1.4142135F)}), 1); }
Value* tanh_gate(Sketch& s, Value* x, Value* cube, float factor = 0.044715F) {
  return s.add(s("Tanh", {s.mul(s.number(0.7978846F), s.add(x, s.mul(cube, factor)))}), 1);
}

TEST(Activations, Operators) {
  for (const char* type :
       {"Relu", "LeakyRelu", "Sigmoid", "HardSigmoid", "Tanh", "HardSwish", "Gelu", "Clip"}) {
    EXPECT_TRUE(is_one_activation([&](Sketch& s, Value* x) { return s(type, {x}); })) << type;
    EXPECT_FALSE(is_one_activation(
        [&](Sketch& s, Value* x) { return s(type, {s.cast(x, DataType::Float64)}); }));
  }
}

TEST(Activations, Formulas) {
  const std::vector<Formula> formulas = {
      [](Sketch& s, Value* x) { return s("Clip", {x, s.number(2), s.number(-1)}); },
      [](Sketch& s, Value* x) { return s("Clip", {x, nullptr, s.number(1)}); },
      [](Sketch& s, Value* x) { return s("Gelu", {x}, {{"approximate", "tanh"}}); },
      [](Sketch& s, Value* x) { return s.mul(x, s("Sigmoid", {x})); },
      [](Sketch& s, Value* x) { return s.mul(s("Sigmoid", {x}), x); },
      [](Sketch& s, Value* x) { return s.mul(x, s("Sigmoid", {s.mul(x, 1.702F)})); },
      [](Sketch& s, Value* x) { return s.mul(x, s("HardSigmoid", {x}, {{"alpha", 0.3F}})); },
      [](Sketch& s, Value* x) { return s.div(relu6(s, s.add(x, 3)), 6); },
      [](Sketch& s, Value* x) { return s.mul(x, s.div(relu6(s, s.add(x, 3)), 6)); },
      [](Sketch& s, Value* x) { return s.mul(s.mul(x, relu6(s, s.add(x, 3))), 1.0F / 6); },
      [](Sketch& s, Value* x) { return s.mul(s.mul(x, erf_gate(s, x)), 0.5F); },
      [](Sketch& s, Value* x) { return s.mul(s.mul(x, 0.5F), erf_gate(s, x)); },
      [](Sketch& s, Value* x) { return s.mul(x, s.div(erf_gate(s, x), 2)); },
      [](Sketch& s, Value* x) {
        return s.mul(s.mul(x, 0.5F), tanh_gate(s, x, s("Pow", {x, s.number(3)})));
      },
      [](Sketch& s, Value* x) {
        return s.mul(s.mul(x, tanh_gate(s, x, s.mul(x, s.mul(x, x)))), 0.5F);
      },
      [](Sketch& s, Value* x) {
        Value* inner = s.mul(s.mul(x, 0.7978846F), s.add(s.mul(s.mul(x, 0.044715F), x), 1));
        return s.mul(s.mul(x, 0.5F), s.add(s("Tanh", {inner}), 1));
      },
  };
  for (std::size_t i = 0; i < formulas.size(); ++i) {
    EXPECT_TRUE(is_one_activation(formulas[i])) << i;
  }
}

TEST(Activations, NearMissesStay) {
  const std::vector<Formula> formulas = {
      [](Sketch& s, Value* x) { return s.mul(s.input({40}), s("Sigmoid", {x})); },
      [](Sketch& s, Value* x) { return s.mul(s.mul(x, 2), s("Sigmoid", {x})); },
      [](Sketch& s, Value* x) { return s.mul(x, s.keep(s("Sigmoid", {x}))); },
      [](Sketch& s, Value* x) { return s.mul(relu6(s, s.add(x, 2)), 1.0F / 6); },
      [](Sketch& s, Value* x) { return s.mul(s.mul(x, erf_gate(s, x)), 0.51F); },
      [](Sketch& s, Value* x) {
        return s.mul(s.mul(x, erf_gate(s, x)), s.number(0.5F, {1, 1, 1}));
      },
      [](Sketch& s, Value* x) { return s.mul(s.keep(s.mul(x, erf_gate(s, x))), 0.5F); },
      [](Sketch& s, Value* x) { return s.mul(s.mul(x, 0.5F), erf_gate(s, s.mul(x, 1.001F))); },
      [](Sketch& s, Value* x) { return s.mul(s.mul(x, 0.5F), tanh_gate(s, x, s.mul(x, x))); },
      [](Sketch& s, Value* x) {
        return s.mul(s.mul(x, 0.5F), tanh_gate(s, x, s("Pow", {x, s.number(3)}), 0.0447F));
      },
  };
  for (std::size_t i = 0; i < formulas.size(); ++i) {
    EXPECT_FALSE(ends_in_activation(formulas[i])) << i;
  }
  EXPECT_EQ(optimized_formula([](Sketch& s, Value* x) { return s("Clip", {x, s.input({})}); }),
            "Clip");
}

TEST(Activations, SpecialValues) {
  const Tensor special = Tensor::from<float>({5}, {NAN, INFINITY, -INFINITY, -100, 100});
  Sketch s;
  Value* x = s.input(special, std::nullopt);
  s.keep(s("Relu", {x}));
  s.keep(s.mul(x, s("Sigmoid", {x})));
  EXPECT_EQ(s.optimized(s("HardSwish", {x})), "Relu Swish HardSwish");
}

Value* normalize(Sketch& s, Value* x, const Shape& mean_axes, const Shape& variance_axes) {
  Value* centred = s("Sub", {x, s("ReduceMean", {x, s.integers(mean_axes)})});
  Value* variance = s("ReduceMean", {s("Pow", {centred, s.number(2)}), s.integers(variance_axes)});
  return s("Div", {centred, s("Sqrt", {s.add(variance, 0.01F)})});
}

TEST(LayerNorm, TakesItsScaleAndBias) {
  const auto affine = [](const Shape& axes, const Shape& scale, const Shape& bias) {
    return optimized([&](Sketch& s) {
      Value* normal = normalize(s, s.input({-2, 4, 4}), axes, axes);
      return s.add(s.weights(bias), s.mul(normal, s.weights(scale)));
    });
  };
  EXPECT_EQ(affine({-1}, {4}, {1, 1, 4}), "LayerNormalization");
  EXPECT_EQ(affine({2, 1}, {4, 4}, {4, 4}), "LayerNormalization");
  EXPECT_EQ(affine({-1}, {4}, {4, 1}), "LayerNormalization Add");
  EXPECT_EQ(affine({-1}, {1, 1, 1, 4}, {4}), "LayerNormalization Mul Add");
  EXPECT_THAT(affine({1}, {4}, {4}), Not(HasSubstr("LayerNormalization")));
}

TEST(LayerNorm, Variants) {
  EXPECT_EQ(optimized([](Sketch& s) { return normalize(s, s.input({3, -4}), {1}, {1}); }),
            "LayerNormalization");
  EXPECT_EQ(optimized([](Sketch& s) {
              return s.mul(s.keep(normalize(s, s.input({3, 4}), {1}, {1})), s.weights({4}));
            }),
            "LayerNormalization Mul");
  EXPECT_THAT(optimized([](Sketch& s) { return normalize(s, s.input({3, 4}), {1}, {0, 1}); }),
              Not(HasSubstr("LayerNormalization")));
}

}  // namespace
}  // namespace ferrule::testing
