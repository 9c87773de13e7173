// Products of other types than float32, thin ones, grouped ones and linear attention.
#include <array>

#include "cpu/layers.h"
#include "ops/elements.h"

namespace ferrule::testing {
namespace {

using ::testing::Contains;

/// Integers are of any size, so that sums wrap around. Floats are whole, so that sums are exact.
Tensor whole_numbers(Random& random, DataType type, const Shape& shape) {
  const int64_t most = type == DataType::Float64 ? 1000 : INT64_MAX;
  std::vector<int64_t> numbers(element_count(shape));
  for (int64_t& number : numbers) number = random.integer(-most, most);
  Tensor tensor(type, shape);
  ops::store<int64_t>(numbers, tensor);
  return tensor;
}

std::string typed_operand(Trial& trial, DataType type, const Shape& shape,
                          bool is_constant = false) {
  const auto make = [&](const Shape& stored) { return whole_numbers(trial.random, type, stored); };
  return is_constant ? trial.constant(make(shape)) : trial.scattered_from(shape, make);
}

TEST(TypedMatMul, AnySize) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 100; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const DataType type = random.pick({DataType::Float64, DataType::Float64, DataType::Int32,
                                       DataType::UInt32, DataType::Int64, DataType::UInt64});
    const int64_t depth = random.pick({0, 1, 9, 64, 270});
    const bool is_constant = random.integer(0, 2) == 0;
    Shape a{random.pick({1, 2}), 1, random.pick({1, 5, 6, 29, depth < 100 ? 150 : 7}), depth};
    Shape b{depth, random.pick({1, 5, 16, 24, 32, 45, 70})};
    if (!is_constant) b.insert(b.begin(), random.pick({1, 2}));
    if (random.integer(0, 5) == 0) a = {depth};
    if (random.integer(0, 5) == 0) b = {depth};
    trial.output(trial.node(
        "MatMul", {typed_operand(trial, type, a), typed_operand(trial, type, b, is_constant)}));
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, Contains("matmul typed"));
}

TEST(TypedMatMul, ServesAGemm) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 40; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const int64_t rows = random.pick({1, 13, 150});
    const int64_t depth = random.pick({7, 40});
    const int64_t columns = random.pick({1, 10, 67});
    const int64_t turns_a = random.integer(0, 1);
    const int64_t turns_b = random.integer(0, 1);
    const Shape addend =
        random.pick({Shape{}, Shape{columns}, Shape{rows, 1}, Shape{rows, columns}});
    trial.output(trial.node(
        "Gemm",
        {typed_operand(trial, DataType::Float64,
                       turns_a == 1 ? Shape{depth, rows} : Shape{rows, depth}),
         typed_operand(trial, DataType::Float64,
                       turns_b == 1 ? Shape{columns, depth} : Shape{depth, columns}, random.flip()),
         seed % 4 == 0 ? "" : typed_operand(trial, DataType::Float64, addend)},
        {{"transA", turns_a},
         {"transB", turns_b},
         {"alpha", random.pick({1.0F, 2.0F})},
         {"beta", random.pick({0.0F, 1.0F, -0.5F})}}));
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, Contains("matmul typed"));
}

TEST(MatMul, ThinOrByAVector) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 60; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const int64_t depth = random.pick({1, 3, 16, 70});
    const int64_t rows = random.pick({1, 9, 24, 700});
    Shape a{random.integer(1, 2), rows, depth};
    Shape b = random.flip() ? Shape{depth} : Shape{depth, random.pick({1, 2, 3, 7, 15})};
    if (rows == 1 && random.flip()) a = {depth};
    trial.output(trial.activate(trial.node(
        "MatMul", {trial.scattered(a), random.flip() ? trial.scattered(b) : trial.weights(b)})));
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, ::testing::IsSupersetOf({"matmul", "linear"}));
}

void add_grouped_matmul(Trial& trial, int64_t lowest_group) {
  Random& random = trial.random;
  const int64_t rows = random.pick({1, 4, 130});
  const int64_t depth = random.pick({0, 1, 19, 64});
  const int64_t columns = random.pick({1, 40, 300});
  const int64_t groups = random.pick({1, 2, 5});
  const int64_t turns = random.integer(0, 1);
  Tensor chosen(DataType::Int64, {rows, random.integer(1, 2)});
  for (int64_t& group : chosen.data<int64_t>()) group = random.integer(0, groups - 1);
  chosen.data<int64_t>().back() = lowest_group;
  trial.output(trial.node(
      "GroupedMatMul",
      {trial.scattered({rows, depth}),
       trial.weights(turns == 1 ? Shape{groups, columns, depth} : Shape{groups, depth, columns}),
       trial.feed(chosen), random.flip() ? trial.weights({groups, columns}) : ""},
      {{"transB", turns}}));
}

TEST(GroupedMatMul, AnySize) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 40; ++seed) {
    Trial trial(seed, 29);
    add_grouped_matmul(trial, 0);
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, Contains("grouped matmul"));
}

TEST(GroupedMatMul, RefusesAGroupThatItLacks) {
  std::set<std::string> kernels;
  Trial trial(1, 29);
  add_grouped_matmul(trial, -1);
  EXPECT_THAT([&] { trial.tuned_outputs(kernels); },
              fails_with(ErrorCode::InvalidArgument, "index -1 is out of range"));
}

TEST(LinearAttention, EachRule) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 48; ++seed) {
    Trial trial(seed, 27);
    Random& random = trial.random;
    const int64_t heads = random.integer(1, 3);
    const int64_t queries = heads * random.integer(1, 2);
    const int64_t key = random.pick({1, 5, 16});
    const int64_t value = random.pick({1, 7, 70});
    const int64_t steps = random.integer(0, 6);
    const auto tokens = [&](int64_t width, float low = -0.5F, float high = 0.5F) {
      return trial.scattered({2, steps, width}, low, high);
    };
    const std::string rule = std::array{"linear", "gated", "delta", "gated_delta"}[seed % 4];
    Names outputs{"y", "state"};
    trial.named_node("LinearAttention",
                     {tokens(queries * key), tokens(heads * key), tokens(heads * value),
                      random.flip() ? trial.scattered({2, heads, key, value}) : "",
                      seed % 2 == 1 ? tokens(random.flip() ? heads : heads * key, -1, 0) : "",
                      seed % 4 > 1 ? tokens(random.flip() ? heads : 1, 0, 1) : ""},
                     outputs,
                     {{"q_num_heads", queries},
                      {"kv_num_heads", heads},
                      {"update_rule", rule},
                      {"scale", random.pick({0.0F, 0.3F})}});
    for (const std::string& output : outputs) trial.output(output);
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, Contains("linear attention"));
}

}  // namespace
}  // namespace ferrule::testing
