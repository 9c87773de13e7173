#include "passes/sketch.h"

namespace ferrule::testing {
namespace {

Value* linear(Sketch& s, Value* x) { return s.matmul(x, s.weights({4, 4})); }

Value* norm(Sketch& s, Value* x, int64_t axis = -1) {
  return s("LayerNormalization", {x, s.weights({4}), s.weights({4})}, {{"axis", axis}});
}

Value* token(Sketch& s, Value* x, int64_t position, int64_t axis = 1) {
  const Tensor index = Tensor::from(Shape{}, Shape{position});
  return s("Gather", {x, s.constant(index)}, {{"axis", axis}});
}

Value* slice(Sketch& s, Value* x, int64_t start, int64_t end, int64_t axis = 1, int64_t step = 1) {
  return s("Slice",
           {x, s.integers({start}), s.integers({end}), s.integers({axis}), s.integers({step})});
}

/// The end of a transformer's layer, whose residual is read twice.
Value* block(Sketch& s, Value* x) {
  Value* attended = s.add(linear(s, x), x);
  return norm(s, s.add(linear(s, s("Relu", {linear(s, norm(s, attended))})), attended));
}

const char* const kBlock = "Linear LayerNormalization Linear Linear LayerNormalization";

TEST(Selection, GoesAheadOfATransformersLastLayers) {
  for (const int64_t position : {0, 3, -1}) {
    EXPECT_EQ(
        optimized([&](Sketch& s) { return token(s, block(s, s.input({2, 5, 4})), position); }),
        format("Slice {} Squeeze", kBlock));
    EXPECT_EQ(
        optimized([&](Sketch& s) { return token(s, block(s, s.input({-2, -5, 4})), position); }),
        format("Gather {} Squeeze", kBlock));
  }
  for (const int64_t length : {5, -5}) {
    const auto sliced = [&](int64_t start, int64_t end, int64_t axis, int64_t step) {
      return optimized([&](Sketch& s) {
        return slice(s, block(s, s.input({2, length, 4})), start, end, axis, step);
      });
    };
    EXPECT_EQ(sliced(-1, 99, 1, 1), format("Slice {}", kBlock));
    EXPECT_EQ(sliced(4, 0, -2, -2), format("Slice {}", kBlock));
    EXPECT_EQ(sliced(1, 2, 0, 1), format("Slice {}", kBlock));
  }
}

TEST(Selection, TakesFromEachOperandThatIsNotBroadcast) {
  const auto times = [](const Shape& shape) {
    return optimized([&](Sketch& s) {
      return slice(s, s.mul(linear(s, s.input({2, 5, 4})), s.input(shape)), 2, 3);
    });
  };
  EXPECT_EQ(times({4}), "Slice Linear Mul");
  EXPECT_EQ(times({2, 1, 4}), "Slice Linear Mul");
  EXPECT_EQ(times({5, 1}), "Slice Linear Slice Mul");
  EXPECT_EQ(times({-1, 4}), "Linear Mul Slice");
}

TEST(Selection, StopsWhereRowsMixOrAreRead) {
  const auto after = [](const std::function<Value*(Sketch&, Value*)>& rest) {
    return optimized([&](Sketch& s) { return rest(s, linear(s, s.input({2, 4, 4}))); });
  };
  EXPECT_EQ(after([](Sketch& s, Value* y) { return slice(s, y, 0, 1, 2); }), "Linear Slice");
  EXPECT_EQ(after([](Sketch& s, Value* y) { return slice(s, s.keep(y), 0, 1); }), "Linear Slice");
  EXPECT_EQ(after([](Sketch& s, Value* y) { return s.mul(y, slice(s, y, 0, 1)); }),
            "Linear Slice Mul");
  EXPECT_EQ(after([](Sketch& s, Value* y) { return slice(s, norm(s, y, 1), 0, 1); }),
            "Linear LayerNormalization Slice");
  EXPECT_EQ(after([](Sketch& s, Value* y) { return slice(s, linear(s, norm(s, y, 1)), 0, 1); }),
            "Linear LayerNormalization Slice Linear");
}

}  // namespace
}  // namespace ferrule::testing
