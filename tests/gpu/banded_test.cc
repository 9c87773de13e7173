// Attention with spans, a band, sinks or a soft cap.
#include <cmath>
#include <limits>

#include "gpu/drivers.h"
#include "gpu/product_rig.h"
#include "graph/evaluate.h"
#include "ops/elementwise/cast.h"
#include "ops/movement/views.h"
#include "ops/products/attention.h"
#include "runtime/runner.h"

namespace ferrule::testing {
namespace {

using ops::Attention;

/// Holds the device against the plain kernel. An operand often lies with two axes swapped.
void check_banded(Rig& rig, Random& random, const Attention::Settings& settings,
                  const std::vector<Tensor>& operands) {
  Graph graph;
  std::vector<Tensor> inputs;
  std::vector<Value*> values(operands.size());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!operands[i]) continue;
    const auto rank = std::ssize(operands[i].shape());
    AxisOrder order = row_major(rank);
    const bool turns = (i == Attention::kKeys) != (random.integer(0, 3) == 0);
    std::swap(order[rank - 2], order[turns ? rank - 1 : random.integer(0, rank - 2)]);
    const auto swap = std::make_shared<ops::Transpose>(order);
    const Tensor& fed = inputs.emplace_back(evaluate(*swap, {operands[i]})[0]);
    Value* input = graph.add_input("x", fed.type(), to_dims(fed.shape()));
    values[i] = graph.add_node("swap", swap, {input}).outputs[0];
  }
  const auto op = std::make_shared<Attention>(settings);
  graph.add_output(graph.add_node("attention", op, values).outputs[0]);

  RunOptions profiled;
  profiled.profile = [](const StepProfile& step) {
    EXPECT_FALSE(step.kernel.ends_with("(host)")) << step.kernel;
  };
  runtime::Runner runner(runtime::Plan::build(std::move(graph), rig.device, {}), 0);
  EXPECT_TRUE(is_close(runner.run(inputs, profiled)[0], evaluate(*op, operands)[0]));
}

/// [2, heads, 1, keys, size] or its transpose, with NaN outside each sequence's span.
Tensor cached_rows(Random& random, Shape shape, bool transposed, const Tensor& spans) {
  const int64_t keys = shape[3];
  const int64_t apart = transposed ? 1 : shape[4];
  if (transposed) std::swap(shape[3], shape[4]);
  Tensor rows = random.floats(shape);
  for (int64_t i = 0; spans && i < std::ssize(rows); ++i) {
    const std::span span = spans.data<int64_t>().subspan(i < std::ssize(rows) / 2 ? 0 : 3);
    const int64_t key = i / apart % keys;
    if (key < span[1] || key >= span[2]) rows.data<float>()[i] = NAN;
  }
  return rows;
}

TEST(GpuBandedAttention, AnySizeAndSetting) {
  for_each_driver(Precision::Float32, [](Rig& rig) {
    for_each_seed(60, [&](Random& random) {
      const int64_t depth = random.pick({1, 6, 20, 64, 256, 512});
      const int64_t width = random.pick<int64_t>({depth, depth, 3, 40});
      const int64_t shared = depth < 64 ? random.integer(1, 2) : 1;
      const int64_t group = random.pick({1, 3, 4});
      const int64_t queries = random.pick({1, 1, 2, 7, depth < 64 ? 19 : 5});
      const int64_t keys = random.pick({1, 9, 130, depth < 64 ? 700 : 40});
      Tensor spans;
      int64_t covered = keys;
      if (random.integer(0, 3) > 0) {
        const int64_t end = random.integer(0, keys);
        covered = random.pick({keys, std::max(end, keys - 2)});
        spans = Tensor::from<int64_t>(
            {2, 1, 1, 1, 3},
            {covered - queries, 0, covered, end - queries, random.integer(0, end), end});
      }
      const ops::Cast stored(random.integer(0, 2) > 0 ? DataType::Float32 : DataType::Float16);
      const auto cache = [&](int64_t size, bool transposed) {
        return evaluate(stored,
                        {cached_rows(random, {2, shared, 1, keys, size}, transposed, spans)})[0];
      };
      const Shape mask{random.pick<int64_t>({1, group}), queries, covered};
      const Attention::Settings settings{
          0.4F,
          random.pick({Attention::Zeroes::None, Attention::Zeroes::Blind}),
          {random.pick({-1, -1, 0, 5, 200}), random.pick({0, 0, 3, 1 << 30})},
          random.pick({0.0F, 1.5F})};
      // Many multiprocessors have the keys cut into parts.
      rig.driver->stated_limits.compute_units = random.pick({1, 1000});
      check_banded(rig, random, settings,
                   {random.floats({2, shared, group, queries, depth}, -2, 2), cache(depth, true),
                    cache(width, false), random.flip() ? random.floats(mask, -9, 0) : Tensor(),
                    spans, random.flip() ? random.floats({shared, group, 1, 1}, -4, 4) : Tensor()});
    });
    EXPECT_THAT(rig.driver->launched,
                ::testing::IsSupersetOf({"banded_4", "banded_16", "banded_merge"}));
  });
}

TEST(GpuBandedAttention, MaskedAndSpoiltRows) {
  constexpr int64_t kKeys = 600;
  constexpr float kLowest = std::numeric_limits<float>::lowest();
  Random random(0);
  Tensor mask(DataType::Float32, {10, kKeys});
  const auto fill = [&](int64_t row, int64_t begin, int64_t end, float value) {
    std::ranges::fill(mask.data<float>().subspan((row * kKeys) + begin, end - begin), value);
  };
  fill(0, 0, kKeys, -INFINITY);
  fill(1, 0, 500, -INFINITY);
  fill(2, 1, kKeys, -INFINITY);
  fill(3, 0, kKeys, kLowest);
  fill(4, 0, 300, kLowest);
  fill(5, 3, 4, NAN);
  fill(6, 468, 469, INFINITY);
  fill(7, 465, 466, 200);
  Tensor queries = random.floats({10, 8});
  queries.data<float>()[0] = NAN;
  Tensor values = random.floats({kKeys, 8});
  values.data<float>().back() = NAN;  // Only the last query sees it.
  for_each_driver(Precision::Float32, [&](Rig& rig) {
    for (const auto zeroes :
         {Attention::Zeroes::None, Attention::Zeroes::Blind, Attention::Zeroes::All}) {
      for (const auto& [sinks, units] : {std::pair(Tensor(), 1), std::pair(Tensor(), 1000),
                                         std::pair(random.floats({1, 1}), 1000)}) {
        rig.driver->stated_limits.compute_units = units;
        check_banded(rig, random, {1, zeroes, {-1, kKeys - 10}},
                     {queries, random.floats({8, kKeys}), values, mask, {}, sinks});
      }
    }
  });
}

/// Some drivers silently end a thread's loops after 65,535 turns, which one part would exceed.
TEST(GpuBandedAttention, ALongCache) {
  constexpr int64_t kKeys = 16000;
  Random random(0);
  const std::vector<Tensor> operands{random.floats({1, 511}), random.floats({511, kKeys}),
                                     random.floats({kKeys, 511})};
  for_each_driver(Precision::Float32, [&](Rig& rig) {
    rig.driver->stated_limits.compute_units = 0;
    check_banded(rig, random, {.scale = 0.5F, .band = {-1, kKeys}}, operands);
  });
}

TEST(GpuBandedAttention, NoKeysOrNoDepth) {
  for_each_driver(Precision::Float32, [](Rig& rig) {
    Random random(0);
    for (const auto& [depth, keys] : {std::pair(4, 0), std::pair(0, 70)}) {
      check_banded(
          rig, random, {.band = {-1, 0}},
          {random.floats({3, depth}), random.floats({depth, keys}), random.floats({keys, 8})});
    }
  });
}

}  // namespace
}  // namespace ferrule::testing
