#include "gpu/operators/attention.h"

#include <cmath>
#include <limits>

#include "gpu/drivers.h"
#include "gpu/product_rig.h"
#include "ops/products/attention.h"

namespace ferrule::testing {
namespace {

/// Calls `visit` with a rig and the largest head that it takes, for each attention tile.
void for_each_attention_tile(const std::function<void(Rig&, int64_t)>& visit) {
  for (const auto& driver : gpu_drivers()) {
    const auto try_tile = [&](const std::string& variant, Precision precision, int64_t head) {
      SCOPED_TRACE(driver->name() + " with " + variant);
      Rig rig(driver, precision);
      visit(rig, head);
      EXPECT_THAT(rig.driver->launched, ::testing::Contains(variant));
    };
    try_tile("attention", Precision::Float32, 80);
    for (const gpu::AttentionTile& tile : gpu::kTensorAttentionTiles) {
      if (driver->has(tile.variant))
        try_tile(std::string(tile.variant), tile.factors, tile.columns);
    }
  }
}

/// Tensor cores also round the probabilities, each by up to 2^-11 of itself, which no reference can
/// do in the same way. They sum to 1 and the values are at most 1, so that bounds the error.
Problem attention_of(const Rig& rig, std::vector<Tensor> operands, bool zero_nans) {
  using Zeroes = ops::Attention::Zeroes;
  const ops::Attention::Settings settings{0.7F, zero_nans ? Zeroes::All : Zeroes::None};
  return {.op = std::make_shared<ops::Attention>(settings),
          .operands = std::move(operands),
          .factors = 3,
          .tolerance = 1e-5F + (rig.precision == Precision::Float32 ? 0 : 0x1p-11F)};
}

TEST(GpuAttention, AnySize) {
  for_each_attention_tile([](Rig& rig, int64_t head) {
    for_each_seed(rig.precision == Precision::Float32 ? 40 : 12, [&](Random& random) {
      const int64_t heads = random.integer(1, 2);
      const int64_t queries = random.pick({1, 7, 25, 70});
      const int64_t keys = random.pick({1, 3, 37, 64, 140});
      const int64_t depth = random.pick<int64_t>({1, 8, head - 3, head, head});
      const int64_t width = random.pick<int64_t>({1, head - 13, head - 4, head});
      const Shape mask{random.integer(1, 2), 1, random.pick({int64_t{1}, queries}),
                       random.pick({int64_t{1}, keys, keys})};
      rig.check(attention_of(rig,
                             {random.floats({heads, queries, depth}),
                              random.floats({random.pick({int64_t{1}, heads}), depth, keys}),
                              random.floats({heads, keys, width}),
                              random.flip() ? random.floats(mask, -9, 0) : Tensor()},
                             random.flip()),
                random);
    });
  });
}

TEST(GpuAttention, MaskedAndSpoiltRows) {
  constexpr int64_t kKeys = 70;
  constexpr float kLowest = std::numeric_limits<float>::lowest();
  Tensor mask(DataType::Float32, {8, kKeys});
  const auto fill = [&](int64_t row, int64_t begin, int64_t end, float value) {
    std::ranges::fill(mask.data<float>().subspan((row * kKeys) + begin, end - begin), value);
  };
  fill(0, 0, kKeys, -INFINITY);
  fill(1, 0, kKeys - 1, -INFINITY);
  fill(2, 1, kKeys, -INFINITY);
  fill(3, 0, kKeys, kLowest);
  fill(4, 0, 66, kLowest);
  fill(5, 3, 4, NAN);
  fill(6, 68, 69, INFINITY);
  fill(7, 65, 66, 200);
  for_each_attention_tile([&](Rig& rig, int64_t head) {
    Random random(0);
    for (const bool zero_nans : {false, true}) {
      rig.check(attention_of(rig,
                             {random.floats({8, head}), random.floats({head, kKeys}),
                              random.floats({kKeys, 8}), mask},
                             zero_nans),
                random);
    }
  });
}

TEST(GpuAttention, NoKeysOrNoDepth) {
  for_each_attention_tile([](Rig& rig, int64_t head) {
    Random random(0);
    for (const auto& [depth, keys] : {std::pair(4, 0), std::pair(0, 70)}) {
      rig.check(attention_of(rig,
                             {random.floats({3, depth}), random.floats({depth, keys}),
                              random.floats({keys, head})},
                             false),
                random);
    }
  });
}

}  // namespace
}  // namespace ferrule::testing
