// Matrix products, the rule that picks their tiles, and the check of the fast tiles.
#include <cstdlib>

#include "gpu/drivers.h"
#include "gpu/operators/product_check.h"
#include "gpu/product_rig.h"
#include "ops/products/matmul.h"
#include "support/model_builder.h"
#include "support/on_device.h"

namespace ferrule::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Optional;

/// Its residual and its rows may each repeat over the other's axes.
Problem random_linear(Random& random, Shape shape, int64_t depth, int64_t columns) {
  const bool transposed = random.flip();
  const bool has_residual = random.flip();
  Shape added = shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (has_residual && random.integer(0, 2) == 0) (random.flip() ? shape : added)[axis] = 1;
  }
  shape.push_back(depth);
  added.push_back(columns);
  const Shape weights = transposed ? Shape{columns, depth} : Shape{depth, columns};
  return {.op = std::make_shared<ops::Linear>(transposed, random_epilogue(random, has_residual)),
          .operands = {random.floats(shape), random_weights(random, weights, depth),
                       random.flip() ? random.floats({columns}) : Tensor(),
                       has_residual ? random.floats(added) : Tensor()},
          .constants = {1, 2}};
}

TEST(GpuLinear, AnySizeOnEachTile) {
  for_each_tile([](Rig& rig) {
    for_each_seed(14, [&](Random& random) {
      const std::size_t rank = random.integer(0, 5);
      const Shape rows = random_sizes(random, rank, rank > 2 ? 2 : 1, rank > 2 ? 3 : 9);
      const int64_t depth = random.pick({1, 3, 32, 44, 77});
      rig.check(random_linear(random, rows, depth, random.pick({1, 7, 16, 40})), random);
    });
  });
}

TEST(GpuLinear, StoredHalvesOnEachTile) {
  for_each_half_tile([](Rig& rig) {
    for_each_seed(8, [&](Random& random) {
      const int64_t rows = random.pick({2, 9});
      const int64_t depth = random.pick({3, 44, 72});
      const int64_t columns = random.pick({7, 12, 40});
      const Problem computed{
          std::make_shared<ops::MatMul>(),
          {random.floats({rows, depth}), random_weights(random, {depth, columns}, depth)}};
      rig.check(random.flip() ? computed : random_linear(random, {rows}, depth, columns), random);
    });
  });
}

TEST(GpuLinear, FewRowsRoundAsTheTilesDo) {
  for (const auto& driver : gpu_drivers()) {
    std::set<Precision> precisions;
    for (const gpu::Tile& tile : gpu::kTiles) {
      if (driver->has(tile.variant)) precisions.insert(tile.factors);
    }
    for (const Precision precision : precisions) {
      Rig rig(driver, precision);
      for_each_seed(16, [&](Random& random) {
        const int64_t depth = random.pick({64, 77, 530, 1100});
        Problem problem =
            random_linear(random, {random.integer(1, 4)}, depth, random.pick({1, 8, 21}));
        if (random.flip()) {
          problem = {std::make_shared<ops::MatMul>(),
                     {problem.operands[0], random_weights(random, {2, depth, 6}, depth)}};
        }
        rig.check(problem, random);
      });
      EXPECT_THAT(rig.driver->launched, Contains("product_row"));
    }
  }
}

TEST(GpuMatMul, BatchesAndVectorsOnEachTile) {
  for_each_tile([](Rig& rig) {
    for_each_seed(16, [&](Random& random) {
      const int64_t depth = random.pick({0, 1, 9, 40, 48});
      Shape a{random.pick({1, 2}), random.pick({1, 2}), random.integer(1, 20), depth};
      Shape b{random.pick({1, 2}), depth, random.pick({1, 5, 32, 70})};
      if (random.integer(0, 4) == 0) a = {depth};
      if (random.integer(0, 4) == 0) b = {depth};
      rig.check(
          {std::make_shared<ops::MatMul>(), {random.floats(a), random_weights(random, b, depth)}},
          random);
    });
  });
}

TEST(GpuMatMul, ABatchSplitsItsDepth) {
  for_each_driver(Precision::Float32, [](Rig& rig) {
    for_each_seed(6, [&](Random& random) {
      rig.check({std::make_shared<ops::MatMul>(),
                 {random.floats({3, 1, 6, 500}), random_weights(random, {3, 2, 500, 7}, 500)}},
                random);
    });
    EXPECT_THAT(rig.driver->launched, Contains("product_sum"));
  });
}

TEST(GpuGemm, ScalesTranspositionsAndAddends) {
  for_each_driver(Precision::Float32, [](Rig& rig) {
    for_each_seed(30, [&](Random& random) {
      const int64_t rows = random.pick({1, 9});
      const int64_t depth = random.pick({5, 8, 400});
      const int64_t columns = random.pick({3, 12});
      const auto op = std::make_shared<ops::Gemm>(-0.5F, random.pick({0.0F, 1.5F, 1.5F}), rows > 4,
                                                  random.flip());
      const Shape a = op->transpose_a ? Shape{depth, rows} : Shape{rows, depth};
      const Shape b = op->transpose_b ? Shape{columns, depth} : Shape{depth, columns};
      const Shape c = random.pick<Shape>({{}, {columns}, {rows, 1}, {rows, columns}});
      rig.check({op, {random.floats(a), random_weights(random, b, depth), random.floats(c)}},
                random);
    });
  });
}

TEST(GpuTiling, FillsALargeCardWithoutWaste) {
  for_each_driver(Precision::Float32, [](Rig& rig) {
    rig.driver->stated_limits.compute_units = 132;
    const auto choose = [&](int64_t rows, int64_t columns, int64_t depth) {
      return gpu::choose_tiling(*rig.driver, Precision::Float32, {1, rows, columns, depth});
    };
    EXPECT_STREQ(choose(4096, 4096, 1024).tile->variant, "product_128x64");
    EXPECT_EQ(choose(4096, 4096, 1024).split_depth, 1024);
    EXPECT_STREQ(choose(102400, 16, 27).tile->variant, "product_64x16");
    EXPECT_LE(choose(49, 512, 4608).split_depth, 4608 / 4);
    EXPECT_LE(choose(1 << 20, 1 << 10, 1 << 20).split_depth, 1 << 16);
  });
}

TEST(GpuTiling, TakesTheCostsOfTheNearestFamily) {
  const gpu::Tile& tile = gpu::kTiles[0];
  const auto table = std::to_array<gpu::TileCost>({{"cuda sm_90", tile.variant, 1},
                                                   {"cuda", tile.variant, 2},
                                                   {"cuda sm_86", gpu::kTiles[1].variant, 3}});
  EXPECT_EQ(gpu::cost_of(tile, "cuda sm_90", table).busy, 1);
  EXPECT_EQ(gpu::cost_of(tile, "cuda sm_86", table).busy, 2);
  EXPECT_EQ(gpu::cost_of(tile, "vulkan amd", table).busy, tile.busy_cycles);
}

TEST(GpuTileCheck, PassesTheDevicesTiles) {
  for (const Precision precision : {Precision::Tf32, Precision::Float16}) {
    for_each_driver(precision, [&](Rig& rig) {
      EXPECT_STREQ(gpu::find_faulty_tile(rig.device, *rig.driver, precision), "");
      for (const gpu::Tile& tile : gpu::kTiles) {
        const std::string variant(tile.variant);
        EXPECT_EQ(rig.driver->launched.contains(variant),
                  tile.factors == precision && gpu::uses_tile(*rig.driver, tile));
      }
    });
  }
}

TEST(GpuTileCheck, AFaultyTileGivesAWarningAndFloat32) {
  for (const auto& driver : gpu_drivers()) {
    for (const gpu::Tile& tile : gpu::kTiles) {
      if (tile.factors == Precision::Float32 || !driver->has(tile.variant)) continue;
      const std::string variant(tile.variant);
      Rig rig(driver, Precision::Float32);
      rig.driver->only_tile = &tile;
      rig.driver->faulty_tile = variant;
      for (int load = 0; load < 2; ++load) {
        runtime::DeviceOptions options{.precision = tile.factors};
        EXPECT_THAT(rig.device->vet(options), Optional(HasSubstr(variant)));
        EXPECT_EQ(options.precision, Precision::Float32);
        // Only the first load checks.
        EXPECT_EQ(std::exchange(rig.driver->launched, {}).contains(variant), load == 0);
      }
    }
  }
}

TEST(GpuTileCheck, ATileThatTheDriverRefusesIsFaulty) {
  for (const auto& driver : gpu_drivers()) {
    for (const gpu::Tile& tile : gpu::kTiles) {
      if (tile.factors == Precision::Float32 || !driver->has(tile.variant)) continue;
      Rig rig(driver, tile.factors);
      rig.driver->only_tile = &tile;
      rig.driver->refused_tile = tile.variant;
      EXPECT_STREQ(gpu::find_faulty_tile(rig.device, *rig.driver, tile.factors), tile.variant);
    }
  }
}

/// The double of NVIDIA's driver can be told to get `mma.sync` wrong.
TEST(GpuTileCheck, ASessionWarnsOfAFaultyTileAndAvoidsIt) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  const bool is_faulty = std::getenv("CUDA_DOUBLE_WRONG_MMA") != nullptr;
  Random random(0);
  const Tensor x = random.floats({9, 40});
  ModelBuilder model;
  model.output(
      model.node("MatMul", {model.input("x", x), model.constant(random.floats({40, 20}))}));
  const std::vector<std::string> names = test_devices("vulkan");
  for (std::size_t i = 0; i < names.size(); ++i) {
    const auto load = [&](Precision precision) {
      return Session(model.bytes(), {.device = Device::open(names[i]), .precision = precision});
    };
    const Session session = load(Precision::Float16);
    if (is_faulty) {
      EXPECT_THAT(session.warnings(), ElementsAre(HasSubstr("fails its check on " + names[i])));
    } else {
      EXPECT_THAT(session.warnings(), IsEmpty());
    }
    EXPECT_EQ(same_bits(session.run({{"x", x}})[0], load(Precision::Float32).run({{"x", x}})[0]),
              is_faulty || !gpu::has_tiles(*gpu_drivers()[i], Precision::Float16));
  }
}

}  // namespace
}  // namespace ferrule::testing
