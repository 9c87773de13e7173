// Weights and tables of 4 and 8 bits.
#include "gpu/drivers.h"
#include "gpu/kernel_trials.h"
#include "gpu/packed_weights.h"
#include "gpu/product_rig.h"
#include "runtime/runner.h"

namespace ferrule::testing {
namespace {

void add_packed_layer(GpuTrial& trial) {
  Random& random = trial.random;
  const PackedSizes layer{random.pick({1, 16, 37, 96, 200, 2192}), random.pick({1, 7, 8, 33, 70}),
                          random.pick({4, 4, 8}), random.pick({16, 32, 32, 48, 128}),
                          random.pick({DataType::Float32, DataType::Float16})};
  const int64_t rows = random.pick({1, 1, 2, 5, layer.depth < 300 ? 35 : 4});
  const Names zeros{"",
                    trial.constant(some_codes(
                        random, {layer.columns, ceil_divide(layer.blocks() * layer.bits, 8)})),
                    trial.constant(random.floats({layer.columns, layer.blocks()}, 0, 15))};
  std::string y = trial.activate(
      layer.multiply(trial, trial.scattered({1, rows, layer.depth}), zeros[random.integer(0, 2)],
                     random.flip() ? trial.weights({layer.columns}) : ""));
  if (random.flip()) {
    const Shape residual{random.pick({1, 1, 2}), random.pick({int64_t{1}, rows}), layer.columns};
    y = trial.activate(trial.node("Add", {y, trial.scattered(residual)}));
  }
  trial.result(y, random.integer(1, 2));
}

TEST(GpuPackedWeights, AnySizeAndEpilogue) {
  for (const auto& inner : gpu_drivers()) {
    const auto driver = std::make_shared<NarrowedDriver>(inner);
    std::set<std::string> kernels;
    for (unsigned seed = 0; seed < 80; ++seed) {
      GpuTrial trial(seed);
      add_packed_layer(trial);
      trial.check_on(driver, kernels);
    }
    EXPECT_THAT(kernels, ::testing::Not(::testing::Contains("linear")));
    EXPECT_THAT(driver->launched,
                ::testing::IsSupersetOf({"packed_row_4bit", "packed_row_8bit", "packed_rows_4bit",
                                         "packed_rows_8bit", "unpack"}));
  }
}

TEST(GpuPackedWeights, AreUnpackedInSlabsThatFitTheDevice) {
  for (const auto& inner : gpu_drivers()) {
    const auto driver = std::make_shared<NarrowedDriver>(inner);
    driver->stated_limits.argument_bytes = 32 << 10;  // The floats take 75 KiB.
    GpuTrial trial(0);
    const std::string y = PackedSizes{128, 150}.multiply(
        trial, trial.feed(trial.random.floats({33, 128})), "", trial.weights({150}));
    trial.output(trial.node("Add", {y, trial.feed(trial.random.floats({33, 150}))}));
    std::set<std::string> kernels;
    trial.check_on(driver, kernels);
    EXPECT_THAT(kernels, ::testing::Contains("linear packed"));
  }
}

/// Each factor is then within 2^-11 of itself.
TEST(GpuPackedWeights, ManyRowsAtALowerPrecision) {
  for (const auto& driver : gpu_drivers()) {
    for (const Precision precision : {Precision::Tf32, Precision::Float16}) {
      for (const int64_t depth : {37, 256}) {
        GpuTrial trial(0);
        const std::string x = trial.node("Relu", {trial.feed(trial.random.floats({70, depth}))});
        const std::string y = PackedSizes{depth, 72}.multiply(trial, x, "", trial.weights({72}));
        trial.output(y);
        std::set<std::string> kernels;
        trial.check_on(driver, kernels, 0x1p-10F, precision);
      }
    }
  }
}

TEST(GpuPackedWeights, OfADequantizeLinearInBlocks) {
  try_kernel(
      "linear packed", 2,
      [](GpuTrial& trial) {
        const std::string weights = trial.node(
            "DequantizeLinear",
            {trial.constant(some_codes(trial.random, {48, 10})), trial.weights({3, 10}, 0.01F)},
            {{"axis", 0}, {"block_size", 16}});
        trial.output(trial.node("MatMul", {trial.scattered({3, 48}), weights}));
      },
      21);
}

TEST(GpuPackedWeights, OfExperts) {
  try_kernel("grouped packed", 8, [](GpuTrial& trial) {
    Random& random = trial.random;
    const int64_t experts = random.pick({3, 5});
    const int64_t tokens = random.pick({1, 6});
    const int64_t bits = random.pick({4, 8});
    Names inputs{trial.scattered({tokens, 32}), trial.scattered({tokens, experts})};
    for (const auto& [depth, columns] : {std::pair(32, 48), std::pair(48, 32)}) {
      inputs.push_back(trial.constant(some_codes(random, {experts, columns, depth * bits / 8})));
      inputs.push_back(trial.weights({experts, columns, depth / 16}, bits == 4 ? 0.1F : 0.005F));
      inputs.push_back(random.flip() ? trial.weights({experts, columns}) : "");
    }
    trial.output(trial.node(
        "com.microsoft.QMoE", inputs,
        {{"k", random.integer(1, 3)}, {"expert_weight_bits", bits}, {"block_size", 16}}));
  });
}

TEST(GpuPackedWeights, RowsOfATable) {
  try_kernel("gather packed", 30, [](GpuTrial& trial) {
    Random& random = trial.random;
    const int64_t rows = random.integer(1, 9);
    const int64_t bytes = random.pick({1, 7, 24});
    const int64_t bits = random.pick({2, 4, 8});
    const int64_t block = random.pick({16, 32});
    const int64_t blocks = ceil_divide(bytes * 8 / bits, block);
    const DataType type = random.pick({DataType::Float32, DataType::Float16});
    const std::string scales =
        trial.node("Cast", {trial.weights({rows, blocks})}, {{"to", static_cast<int64_t>(type)}});
    const std::string indices = trial.scattered_integers(
        random.pick({DataType::Int32, DataType::Int64}), trial.some_shape(1, 2), -rows - 1, rows);
    const Shape zeros{rows, ceil_divide(blocks * bits, 8)};
    trial.output(trial.node("com.microsoft.GatherBlockQuantized",
                            {trial.constant(some_codes(random, {rows, bytes})), indices, scales,
                             random.flip() ? trial.constant(some_codes(random, zeros)) : ""},
                            {{"bits", bits}, {"block_size", block}}),
                 type);
  });
}

}  // namespace
}  // namespace ferrule::testing
