#include "passes/sketch.h"

namespace ferrule::testing {
namespace {

using enum DataType;

TEST(Fold, ShapesThatOnlyFoldingReveals) {
  Sketch s;
  Value* x = s.input({2, 3});
  Value* target = s("Abs", {s("Neg", {s.integers({3, 2})})});
  Value* sizes = s.cast(s("Shape", {s("Reshape", {x, target})}), Float32);
  EXPECT_EQ(s.optimized(s.add(s.input({2}), sizes)), "Add");
}

TEST(Fold, WeightsOfAnySizeButNoHugeResults) {
  EXPECT_EQ(optimized([](Sketch& s) { return s.transpose(s.weights({1100, 1000}), {1, 0}); }), "");
  EXPECT_EQ(optimized([](Sketch& s) { return s("Expand", {s.number(1), s.integers({99})}); }), "");
  Sketch s;
  s.keep(s("Expand", {s.number(1), s.integers({1 << 15, 1 << 15})}));
  passes::optimize(s.graph);
  EXPECT_EQ(operator_names(s.graph), "Expand");
}

TEST(Fold, RepeatedDoublingStops) {
  Sketch s;
  Value* x = s.constant(Tensor(UInt8, {1 << 20}));
  for (int i = 0; i < 18; ++i) x = s.concat({x, x}, 0);
  s.keep(x);
  passes::optimize(s.graph);
  EXPECT_LE(s.graph.nodes().at(0)->inputs[0]->data.size(), 1 << 25);
}

TEST(Fold, FailureIsLeftForTheRun) {
  Sketch s;
  s.keep(s("Gather", {s.weights({2}), s("Neg", {s.integers({-5})})}));
  passes::optimize(s.graph);
  EXPECT_EQ(operator_names(s.graph), "Gather");
  EXPECT_THROW(run_graph(s.graph, {}), Error);
}

TEST(Identities, Go) {
  Sketch s;
  Value* x = s("Identity", {s.input({-2, 3, 1})});
  x = s("Dropout", {s.cast(x, Float32)});
  x = s("Expand", {s.reshape(x, {0, 3, 1}), s.integers({3, 1})});
  x = s("Slice", {x, s.integers({0}), s.integers({9}), s.integers({1})});
  x = s.transpose(s.transpose(x, {1, 2, 0}), {2, 0, 1});
  x = s("Pad", {s.concat({x}, 0), s.integers({0, 0, 0, 0, 0, 0})});
  x = s("Squeeze", {s("Unsqueeze", {x, s.integers({0})}), s.integers({0})});
  EXPECT_EQ(s.optimized(s.div(s.mul(s.number(1, {1, 1}), x), 1)), "");
}

TEST(Identities, LookAlikesStay) {
  Sketch s;
  Value* x = s.input({3, 3});
  Value* back = s.integers({-1});
  s.keep(s("Slice", {x, back, s.integers({-9}), back, back}));
  s.keep(s.transpose(x, {1, 0}));
  s.keep(s("Pad", {x, s.integers({1, 0, -1, 0})}));
  s.keep(s.mul(x, s.number(1, {1, 1, 1})));
  s.keep(s("Div", {s.number(1), x}));
  s.keep(s.add(x, 0.0F));
  EXPECT_EQ(s.optimized(s.cast(s.cast(x, Int32), Float32)),
            "Slice Transpose Pad Mul Div Add Cast Cast");
}

TEST(Identities, DropoutKeepsItsMask) {
  Sketch s;
  const auto outputs = s.node("Dropout", {s.input({3})}, {}, 2);
  s.keep(outputs[0]);
  EXPECT_EQ(s.optimized(outputs[1]), "Dropout");
}

TEST(Views, ChainsMerge) {
  Sketch s;
  Value* x = s.input({2, 3, 4});
  s.keep(s.transpose(s.transpose(x, {1, 2, 0}), {0, 2, 1}));
  EXPECT_EQ(s.optimized(s.reshape(s.reshape(x, {4, 6}), {0, 2, -1})), "Transpose Reshape");
}

TEST(Views, TransposeOfJoinedBatches) {
  const auto turned = [](const Shape& joined) {
    return optimized([&](Sketch& s) {
      Value* x = s.reshape(s.input({2, 3, 4, 6}), joined);
      return s.reshape(s.transpose(x, {0, 2, 1}), {2, 3, 6, 4});
    });
  };
  EXPECT_EQ(turned({6, 4, 6}), "Transpose");
  EXPECT_EQ(turned({6, 6, 4}), "Reshape Transpose Reshape");
}

TEST(Respell, ReshapeNeedsNoSizesOfItsOwnAxes) {
  Sketch s;
  Value* x = s.input({-2, -3, 8});
  Value* target = s.concat({s.size(x, 0), s.size(x, 1), s.integers({-1, 4})}, 0);
  EXPECT_EQ(s.optimized(s("Reshape", {x, target})), "Reshape");

  Sketch swapped;
  x = swapped.input({-2, -3});
  target = swapped.concat({swapped.size(x, 1), swapped.size(x, 0)}, 0);
  EXPECT_EQ(swapped.optimized(swapped("Reshape", {x, target})),
            "Shape Gather Gather Concat Reshape");
}

TEST(Respell, SquaresAndSums) {
  Sketch s;
  Value* x = s.input({3});
  s.keep(s("Pow", {x, s.number(2)}));
  s.keep(s("Pow", {x, s.number(2, {1, 1})}));
  s.keep(s("Pow", {x, s.number(3)}));
  s.keep(s("Sum", {x, x, x}));
  EXPECT_EQ(s.optimized(s("Sum", {x, x})), "Mul Pow Pow Add Add Sum");
}

TEST(Duplicates, MergeOnlyIfEqual) {
  Sketch s;
  Value* x = s.input({2, 2, 2});
  for (const float addend : {1.0F, 2.0F, 1.0F}) s.keep(s.add(x, addend));
  for (const int axis : {0, 1, 0}) s.keep(s.concat({x, x}, axis));
  for (const DataType type : {Int8, Int32, Int8}) s.keep(s.cast(x, type));
  s.keep(s.transpose(x, {1, 0, 2}));
  EXPECT_EQ(s.optimized(s.transpose(x, {0, 2, 1})),
            "Add Add Concat Concat Cast Cast Transpose Transpose");
}

TEST(SplitThenConcat, ReadsTheWhole) {
  const auto concat_inputs = [](const std::vector<int>& picks, int64_t axis) {
    Sketch s;
    const auto parts = s.node("Split", {s.input({2, 4}), s.integers({2, 2})}, {{"axis", -1}}, 2);
    const Sketch::Values choices = {parts[0], parts[1], s("Neg", {parts[1]})};
    Sketch::Values inputs;
    for (const int pick : picks) inputs.push_back(choices[pick]);
    return s.optimized(s.concat(inputs, axis)).empty() ? 0 : s.graph.nodes().back()->inputs.size();
  };
  EXPECT_EQ(concat_inputs({0, 1}, 1), 0);
  EXPECT_EQ(concat_inputs({0, 1, 2}, 1), 2);
  EXPECT_EQ(concat_inputs({2, 0, 0, 1, 0}, 1), 4);
  EXPECT_EQ(concat_inputs({1, 0, 2}, 1), 3);
  EXPECT_EQ(concat_inputs({0, 2, 1}, 1), 3);
  EXPECT_EQ(concat_inputs({0, 1, 2}, 0), 3);
}

TEST(GrowingConcats, ReadTheOneBefore) {
  const auto last_inputs = [](int64_t axis, bool swapped) {
    Sketch s;
    Sketch::Values parts{s.input({2, 2})};
    for (int i = 0; i < 3; ++i) {
      parts.push_back(s.input({2, 2}));
      s.keep(s("Neg", {s.concat(parts, 1)}));
    }
    parts.push_back(s.input({2, 2}));
    if (swapped) std::swap(parts[1], parts[2]);
    s.optimized(s.concat(parts, axis));
    return s.graph.nodes().back()->inputs.size();
  };
  EXPECT_EQ(last_inputs(1, false), 2);
  EXPECT_EQ(last_inputs(0, false), 5);
  EXPECT_EQ(last_inputs(1, true), 5);
}

TEST(Gather, OfOnePositionIsAView) {
  const auto gather = [](const Shape& x, const Tensor& index) {
    Sketch s;
    return s.optimized(s("Gather", {s.input(x), s.constant(index)}, {{"axis", -2}}));
  };
  EXPECT_EQ(gather({-2, 3, 4}, Tensor::from<int64_t>({}, {1})), "Slice Squeeze");
  EXPECT_EQ(gather({2, 3, 4}, Tensor::from<std::int32_t>({}, {-1})), "Slice Squeeze");
  EXPECT_EQ(gather({2, -3, 4}, Tensor::from<int64_t>({}, {1})), "Gather");
  EXPECT_EQ(gather({2, 3, 4}, Tensor::from<int64_t>({2}, {1, 0})), "Gather");
}

TEST(Optimize, LongChains) {
  Sketch s;
  Value* x = s.input({1});
  Value* y = x;
  for (int i = 0; i < 25'000; ++i) y = s.add(s("Relu", {s("Identity", {s.mul(y, 0.5F)})}), x);
  s.optimized(y);
  EXPECT_EQ(s.graph.nodes().size(), 75'000);
}

}  // namespace
}  // namespace ferrule::testing
