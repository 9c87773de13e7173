// What Attention has beyond a mask, and sequences of several blocks.
#include <limits>

#include "cpu/trial.h"

namespace ferrule::testing {
namespace {

using ::testing::Contains;

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

/// A cache with `used` rows of numbers in each sequence, and NaN beyond.
Tensor cache_with(Random& random, const Shape& shape, const std::vector<std::int32_t>& used) {
  Tensor cache = random.floats(shape);
  for (int64_t i = 0; i < std::ssize(cache); ++i) {
    const int64_t row = i / shape[3];
    if (row % shape[2] >= used[row / shape[2] / shape[1]]) cache.data<float>()[i] = std::nanf("");
  }
  return cache;
}

TEST(Attention, OfADecoder) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 70; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const int64_t size = random.pick({2, 6, 20, 64});
    const int64_t shared = size < 20 ? random.integer(1, 2) : 1;
    const int64_t heads = shared * random.pick({1, 2, size < 20 ? 11 : 3});
    const int64_t steps = random.pick({1, 1, 3, 5, heads < 5 ? 30 : 4});
    const int64_t longest = random.pick({0, 9, 300, heads < 5 && size > 6 ? 700 : 40});
    const std::vector<std::int32_t> used{static_cast<std::int32_t>(longest),
                                         static_cast<std::int32_t>(random.integer(0, longest))};
    const auto total = static_cast<std::int32_t>(longest + steps);
    const auto last = [&](int i) { return static_cast<std::int32_t>(used[i] + steps - 1); };
    const Shape cache{2, shared, random.pick({longest, longest + steps + 3}), size};
    const DataType type =
        random.pick({DataType::Float32, DataType::Float32, DataType::Float16, DataType::BFloat16});
    const auto typed = [&](const std::string& x) {
      return trial.node("Cast", {x}, {{"to", static_cast<int64_t>(type)}});
    };
    const bool is_causal = random.integer(0, 4) > 0;
    trial.named_node(
        "com.microsoft.GroupQueryAttention",
        {typed(trial.scattered({2, steps, (heads + (2 * shared)) * size}, -2, 2)), "", "",
         typed(trial.feed(cache_with(random, cache, used))),
         typed(trial.feed(cache_with(random, cache, used))),
         trial.feed(Tensor::from<std::int32_t>({2}, {last(0), last(1)})),
         trial.feed(Tensor::from<std::int32_t>({}, {total})), "", "", "",
         random.flip()
             ? trial.scattered(
                   {random.integer(1, 2), random.pick({int64_t{1}, heads}), steps, total}, -3, 3)
             : "",
         random.flip() ? trial.weights({heads}, 4) : ""},
        {"y"},
        {{"num_heads", heads},
         {"kv_num_heads", shared},
         {"causal", is_causal ? 1 : 0},
         {"local_window_size", is_causal ? random.pick({-1, -1, 1, 7, 280}) : -1},
         {"softcap", random.pick({0.0F, 1.5F})}});
    trial.output(trial.node("Cast", {"y"}, {{"to", 1}}));
    // The last Cast rounds results that may lie either side of a half.
    const float step = type == DataType::Float16 ? 0x1p-10F : 0x1p-7F;
    trial.check(kernels, type == DataType::Float32 ? 1e-5F : step);
  }
  EXPECT_THAT(kernels, Contains("attention"));
}

/// Heads of 256 make blocks of 160 keys or fewer.
TEST(Attention, BandsAndLengthsOverSeveralBlocks) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 10; ++seed) {
    Trial trial(seed, 25);
    Random& random = trial.random;
    const bool is_fast = seed >= 8;
    const int64_t queries = is_fast ? 230 : random.pick({7, 50});
    const int64_t keys = 330;
    if (is_fast) trial.precision = Precision::Fast;
    Tensor mask = random.floats({queries, keys}, -2, 0);
    std::fill_n(&mask.data<float>()[keys], random.pick({170, 330}), kMinusInfinity);
    trial.output(
        trial.node("Attention",
                   {trial.scattered({1, 1, queries, 256}), trial.scattered({1, 1, keys, 256}),
                    trial.scattered({1, 1, keys, 250}), random.flip() ? trial.feed(mask) : "", "",
                    "", trial.feed(Tensor::from<int64_t>({1}, {random.pick({30, 200, 330, 330})}))},
                   {{"left_window_size", random.pick({-1, 20, 200})},
                    {"right_window_size", random.pick({-1, 0, 9})}}));
    trial.check(kernels, is_fast ? 1e-3F : 1e-5F);
  }
  EXPECT_THAT(kernels, Contains("attention"));
}

TEST(Attention, WhatAMaskHidesIsSkippedOnlyWhereThatChangesNothing) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 16; ++seed) {
    Trial trial(seed);
    constexpr int64_t kLength = 100;
    Tensor mask(DataType::Float32, {kLength, kLength});
    const float hidden = seed % 2 == 0 ? kMinusInfinity : std::numeric_limits<float>::lowest();
    for (int64_t i = 0; i < kLength * kLength; ++i) {
      const bool is_blind = seed % 4 > 1 && i / kLength == 3;
      if (i % kLength > i / kLength || is_blind) mask.data<float>()[i] = hidden;
    }
    std::vector<Tensor> qkv{trial.random.floats({kLength, 8}), trial.random.floats({8, kLength}),
                            trial.random.floats({kLength, 8})};
    if (seed / 4 < 3) qkv[seed / 4].data<float>().back() = std::nanf("");
    const std::string scores = trial.node("MatMul", {trial.feed(qkv[0]), trial.feed(qkv[1])});
    const std::string weights =
        trial.node("Softmax", {trial.node("Add", {scores, trial.feed(mask)})});
    trial.output(trial.node("MatMul", {weights, trial.feed(qkv[2])}));
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, Contains("attention"));
}

}  // namespace
}  // namespace ferrule::testing
