// The rewrites for the places where a convolutional network forks and joins.
#include "passes/sketch.h"

namespace ferrule::testing {
namespace {

using Attributes = Sketch::Attributes;

Value* conv_of(Sketch& s, Value* x, const Shape& weights, Attributes attributes = {}) {
  return s("Conv", {x, s.weights(weights, -0.2F, 0.2F), s.weights({weights[0]})}, attributes);
}

Value* relu(Sketch& s, Value* x) { return s("Relu", {x}); }

Value* scaled(Sketch& s, Value* x, const std::vector<float>& scales, Attributes attributes = {}) {
  Value* list = s.constant(Tensor::from({std::ssize(scales)}, scales));
  return s("Resize", {x, nullptr, list}, attributes);
}

/// 32 channels, from 2×3 to 4×6.
Value* doubled(Sketch& s) { return scaled(s, s.input({1, 32, 2, 3}), {1, 1, 2, 2}); }

/// The same, and 8 more channels.
Value* pyramid(Sketch& s) { return s.concat({doubled(s), s.input({1, 8, 4, 6})}, 1); }

TEST(Upsampling, FollowsAPointwiseConv) {
  const auto after = [](const Shape& x, const std::vector<float>& scales, Attributes how = {}) {
    return optimized([&](Sketch& s) {
      Shape weights(x.size(), 1);
      weights[0] = 5;
      weights[1] = std::abs(x[1]);
      return relu(s, conv_of(s, scaled(s, s.input(x), scales, how), weights));
    });
  };
  const Shape x{1, 32, 2, 3};
  EXPECT_EQ(after(x, {1, 1, 2, 2}), "FusedConv Resize");
  EXPECT_EQ(after(x, {1, 1, 2.5F, 1.7F}, {{"nearest_mode", "ceil"}}), "FusedConv Resize");
  EXPECT_EQ(after(x, {3, 1}, {{"axes", Shape{-1, 1}}}), "FusedConv Resize");
  EXPECT_EQ(after({-2, 32, -2, -3}, {1, 1, 2, 2}), "FusedConv Resize");
  EXPECT_EQ(after({1, 32, 3}, {1, 1, 4}), "FusedConv Resize");

  EXPECT_EQ(after(x, {1, 1, 0.5F, 0.5F}), "Resize FusedConv");
  EXPECT_EQ(after(x, {1, 1, 1, 1.4F}), "Resize FusedConv");
  EXPECT_EQ(after(x, {2, 1, 2, 2}), "Resize FusedConv");
  EXPECT_EQ(after(x, {1, 1.03F, 2, 2}), "Resize FusedConv");  // 32 channels, but other ones.
  EXPECT_EQ(after({1, 4, 2, 3}, {1, 1, 2, 2}), "Resize FusedConv");
  EXPECT_EQ(after(x, {1, 1, 2, 2}, {{"mode", "linear"}}), "Resize FusedConv");
  EXPECT_EQ(after(x, {1, 1, 2, 2}, {{"coordinate_transformation_mode", "tf_crop_and_resize"}}),
            "Resize FusedConv");
}

TEST(Upsampling, ToSizesThatAreKnown) {
  const auto to = [](const Shape& x, const Shape& sizes, Attributes how = {}) {
    return optimized([&](Sketch& s) {
      return conv_of(s, s("Resize", {s.input(x), nullptr, nullptr, s.integers(sizes)}, how),
                     {5, 32, 1, 1});
    });
  };
  EXPECT_EQ(to({2, 32, 2, 3}, {2, 32, 5, 7}), "FusedConv Resize");
  EXPECT_EQ(to({-2, 32, 2, 3}, {7, 5}, {{"axes", Shape{3, 2}}}), "FusedConv Resize");
  EXPECT_EQ(to({-1, 32, 2, 3}, {2, 32, 5, 7}), "Resize FusedConv");
  EXPECT_EQ(to({2, 32, -2, 3}, {2, 32, 5, 7}), "Resize FusedConv");
  EXPECT_EQ(to({2, 16, 2, 3}, {2, 32, 5, 7}), "Resize FusedConv");
  EXPECT_EQ(to({2, 32, 2, 3}, {5, 7},
               {{"axes", Shape{2, 3}}, {"keep_aspect_ratio_policy", "not_larger"}}),
            "Resize FusedConv");
}

TEST(Upsampling, StaysAheadOfOtherConvs) {
  const auto with = [](const Shape& weights, Attributes attributes) {
    return optimized([&](Sketch& s) { return conv_of(s, doubled(s), weights, attributes); });
  };
  EXPECT_EQ(with({4, 32, 1, 3}, {}), "Resize FusedConv");
  EXPECT_EQ(with({4, 32, 1, 1}, {{"strides", Shape{1, 2}}}), "Resize FusedConv");
  EXPECT_EQ(with({4, 32, 1, 1}, {{"pads", Shape{0, 0, 0, 1}}}), "Resize FusedConv");
  EXPECT_EQ(with({4, 16, 1, 1}, {{"group", 2}}), "Resize FusedConv");
}

TEST(Upsampling, BecomesAResidualFromAnyPlaceInAConcat) {
  for (const int64_t sign : {1, -1}) {
    for (const int place : {0, 1, 2}) {
      Sketch s;
      Sketch::Values parts{s.input({2 * sign, 3, 4 * sign, 6}), s.input({2, 5, 4, 6 * sign})};
      Value* small = s.input({2 * sign, 32, 2 * sign, 3 * sign});
      parts.insert(parts.begin() + place, scaled(s, small, {1, 1, 2, 2}));
      EXPECT_EQ(s.optimized(relu(s, conv_of(s, s.concat(parts, -3), {7, 40, 1, 1}))),
                "FusedConv Resize Concat FusedConv");
    }
  }
}

TEST(Upsampling, LeavesTheOldResidualToAnAdd) {
  const auto block = [](Sketch& s, Value* x, int64_t channels) {
    Value* y = s("Tanh", {conv_of(s, x, {7, channels, 1, 1})});
    return relu(s, s.add(y, s.input({1, 7, 4, 6})));
  };
  EXPECT_EQ(optimized([&](Sketch& s) { return block(s, doubled(s), 32); }),
            "FusedConv Resize Add Clip");
  EXPECT_EQ(optimized([&](Sketch& s) { return block(s, pyramid(s), 40); }),
            "FusedConv Resize FusedConv Add Clip");
}

TEST(Upsampling, OnlyWhereTheConcatGoesAway) {
  const auto beside = [](const std::function<Value*(Sketch&, Value*)>& other) {
    return optimized([&](Sketch& s) {
      Value* x = pyramid(s);
      s.keep(conv_of(s, x, {16, 40, 1, 1}));
      return other(s, x);
    });
  };
  EXPECT_EQ(beside([](Sketch& s, Value* x) { return relu(s, conv_of(s, x, {3, 40, 1, 1})); }),
            "FusedConv Split Resize FusedConv Resize FusedConv");
  EXPECT_EQ(beside([](Sketch&, Value* x) { return x; }), "Resize Concat FusedConv");
  EXPECT_EQ(beside([](Sketch& s, Value* x) { return conv_of(s, x, {3, 40, 3, 3}); }),
            "Resize Concat FusedConv FusedConv");
  EXPECT_EQ(beside([](Sketch& s, Value* x) { return s.add(x, conv_of(s, x, {40, 40, 1, 1})); }),
            "Resize Concat FusedConv FusedConv");
}

TEST(Upsampling, OtherConcatsAndReaders) {
  const auto joined = [](const Shape& other, int64_t axis, int64_t channels) {
    return optimized([&](Sketch& s) {
      return conv_of(s, s.concat({doubled(s), s.input(other)}, axis), {7, channels, 1, 1});
    });
  };
  EXPECT_EQ(joined({1, 32, 1, 6}, 2, 32), "Resize Concat FusedConv");
  EXPECT_EQ(joined({1, -8, 4, 6}, 1, 40), "Resize Concat FusedConv");

  Sketch s;
  Value* large = s.keep(doubled(s));
  EXPECT_EQ(s.optimized(conv_of(s, s.concat({large, large}, 1), {7, 64, 1, 1})),
            "Resize FusedConv Resize FusedConv");
}

TEST(SiblingConvs, MergeByWindowAndActivation) {
  Sketch s;
  Value* x = s.input({-2, 3, -5, -6});
  const Attributes padded{{"pads", Shape{1, 1, 1, 1}}};
  s.keep(relu(s, conv_of(s, x, {16, 3, 3, 3}, padded)));
  s.keep(conv_of(s, x, {16, 3, 3, 3}, padded));
  s.keep(relu(s, s("Conv", {x, s.weights({32, 3, 3, 3})}, padded)));
  Value* last =
      relu(s, conv_of(s, x, {5, 3, 3, 3}, {{"pads", Shape{1, 1, 1, 1}}, {"strides", Shape{1, 1}}}));
  EXPECT_EQ(s.optimized(last), "FusedConv Split FusedConv");
}

TEST(SiblingConvs, StayApart) {
  const auto beside = [](const Shape& weights,
                         const std::function<Value*(Sketch&, Value*)>& other) {
    return optimized([&](Sketch& s) {
      Value* x = s.input({1, weights[1], 5, 5});
      s.keep(conv_of(s, x, weights));
      return other(s, x);
    });
  };
  const auto pair = [&](const Shape& first, const Shape& second, Attributes attributes = {}) {
    return beside(first, [&](Sketch& s, Value* x) { return conv_of(s, x, second, attributes); });
  };
  const Shape usual{16, 4, 3, 3};
  const std::string apart = "FusedConv FusedConv";
  EXPECT_EQ(pair(usual, usual), "FusedConv Split");
  EXPECT_EQ(pair(usual, {16, 4, 3, 1}), apart);
  EXPECT_EQ(pair(usual, usual, {{"strides", Shape{1, 2}}}), apart);
  EXPECT_EQ(pair(usual, usual, {{"dilations", Shape{2, 1}}}), apart);
  EXPECT_EQ(pair(usual, usual, {{"pads", Shape{0, 0, 0, 1}}}), apart);
  EXPECT_EQ(pair(usual, usual, {{"auto_pad", "SAME_UPPER"}}), apart);
  EXPECT_EQ(pair(usual, {16, 2, 3, 3}, {{"group", 2}}), apart);
  EXPECT_EQ(pair({8, 4, 3, 3}, usual), apart);
  EXPECT_EQ(pair({128, 128, 5, 5}, {128, 128, 5, 5}), apart);

  const auto with_residual = [&](Sketch& s, Value* x) {
    return s.add(conv_of(s, x, usual), s.input({1, 16, 3, 3}));
  };
  const auto in_concat = [&](Sketch& s, Value* x) {
    return s.concat({conv_of(s, x, usual), s.input({1, 16, 3, 3})}, 1);
  };
  EXPECT_EQ(beside(usual, with_residual), apart);
  EXPECT_EQ(beside(usual, in_concat), apart + " Concat");
}

}  // namespace
}  // namespace ferrule::testing
