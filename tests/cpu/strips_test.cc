// Products with weights of 4 and 8 bits.
#include <limits>

#include "base/arithmetic.h"
#include "cpu/trial.h"

namespace ferrule::testing {
namespace {

using ::testing::Contains;
using ::testing::IsSupersetOf;

Tensor random_codes(Random& random, Shape shape) {
  Tensor codes(DataType::UInt8, std::move(shape));
  for (std::byte& code : codes.bytes()) code = static_cast<std::byte>(random.integer(0, 255));
  return codes;
}

/// As exporters make them from weights of 16 bits, or with all their digits.
Tensor random_scales(Random& random, Shape shape, float size) {
  Tensor scales = random.floats(std::move(shape), -1, 1);
  const bool are_short = random.flip();
  for (float& scale : scales.data<float>())
    scale = size * (are_short ? std::round(scale * 64) / 64 : scale);
  return scales;
}

/// Rows that int8 holds exactly, with a scale for each 32 steps.
Tensor exact_rows(Random& random, int64_t rows, int64_t depth) {
  Tensor x(DataType::Float32, {rows, depth});
  float step = 0;
  for (int64_t i = 0; i < rows * depth; ++i) {
    const bool starts_block = i % depth % 32 == 0;
    if (starts_block) step = random.pick({0.0F, 0x1p-12F, -0x1p-7F, 0x1p-7F, 0x1p-5F});
    x.data<float>()[i] = step * static_cast<float>(starts_block ? 127 : random.integer(-127, 127));
  }
  return x;
}

struct PackedLayer {
  explicit PackedLayer(Random& random)
      : depth(random.pick({1, 16, 37, 96, 200, 1056})),
        columns(random.pick({1, 7, 33, 70, 150})),
        bits(random.pick({4, 4, 8})),
        block(random.pick({16, 32, 32, 64, 128})) {}

  std::string add_to(Trial& trial, const std::string& x, int accuracy) const {
    Random& random = trial.random;
    const int64_t blocks = ceil_divide(depth, block);
    const Names zeros{
        "", trial.constant(random_codes(random, {columns, ceil_divide(blocks * bits, 8)})),
        trial.constant(random.floats({columns, blocks}, 0, 15))};
    return multiply(trial, x, random_codes(random, {columns, blocks, block * bits / 8}),
                    random_scales(random, {columns, blocks}, 1.0F / static_cast<float>(1 << bits)),
                    accuracy, zeros[random.integer(0, 2)],
                    random.flip() ? trial.weights({columns}) : "");
  }

  std::string multiply(Trial& trial, const std::string& x, const Tensor& codes,
                       const Tensor& scales, int accuracy, const std::string& zeros = "",
                       const std::string& bias = "") const {
    return trial.node("com.microsoft.MatMulNBits",
                      {x, trial.constant(codes), trial.constant(scales), zeros, "", bias},
                      {{"K", depth},
                       {"N", columns},
                       {"bits", bits},
                       {"block_size", block},
                       {"accuracy_level", accuracy}});
  }

  int64_t depth;
  int64_t columns;
  int64_t bits;
  int64_t block;
};

TEST(PackedWeights, AnySizeAndEpilogue) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 120; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const PackedLayer layer(random);
    const int64_t rows = random.pick({1, 2, 3, 13, layer.depth < 100 ? 101 : 7});
    const bool allows_bytes = seed % 2 == 0;
    const std::string x = allows_bytes ? trial.feed(exact_rows(random, rows, layer.depth))
                                       : trial.scattered({rows, layer.depth});
    std::string y = trial.activate(layer.add_to(trial, x, allows_bytes ? 4 : 1));
    if (random.flip())
      y = trial.node(random.pick({"Add", "Mul"}), {y, trial.scattered({rows, layer.columns})});
    trial.result(y, 1);
    trial.check(kernels, 1e-4F);
  }
  EXPECT_THAT(kernels,
              IsSupersetOf({"linear packed", "linear packed int8", "linear packed int8 + chain"}));
}

TEST(PackedWeights, TheLargestSumsDoNotSaturate) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 8; ++seed) {
    Trial trial(seed);
    PackedLayer layer(trial.random);
    layer.depth = layer.block = 128;
    layer.bits = seed % 2 == 0 ? 4 : 8;
    Tensor codes(DataType::UInt8, {layer.columns, 1, 16 * layer.bits});
    std::ranges::fill(codes.bytes(), std::byte{255});
    const float x = seed % 4 < 2 ? 1 : -1;
    trial.output(layer.multiply(trial,
                                trial.feed(trial.random.floats({seed < 4 ? 1 : 7, 128}, x, x)),
                                codes, trial.random.floats({layer.columns, 1}), 4));
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, Contains("linear packed int8"));
}

TEST(PackedWeights, InputsAreRoundedOnlyWhereThatIsAllowed) {
  for (const auto& [accuracy, precision, rounds] :
       {std::tuple(0, Precision::Float32, false), std::tuple(3, Precision::Float32, false),
        std::tuple(4, Precision::Float32, true), std::tuple(0, Precision::Fast, true)}) {
    Trial trial(1);
    trial.precision = precision;
    PackedLayer layer(trial.random);
    layer.depth = 256;
    layer.columns = 40;
    layer.block = 32;
    layer.bits = 4;
    trial.output(layer.add_to(trial, trial.feed(trial.random.floats({5, 256})), accuracy));
    const Tensor expected = trial.plain_outputs()[0];
    std::set<std::string> kernels;
    for (const std::vector<Tensor>& outputs : trial.tuned_outputs(kernels)) {
      EXPECT_TRUE(is_close(outputs[0], expected, 1e-2F));
      EXPECT_EQ(static_cast<bool>(is_close(outputs[0], expected)), !rounds);
    }
  }
}

TEST(PackedWeights, ARowThatIsNotFiniteStaysSoAndSpoilsNoOther) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    Trial trial(seed);
    const PackedLayer layer(trial.random);
    const int64_t rows = seed % 2 == 0 ? 2 : 9;
    Tensor x = exact_rows(trial.random, rows, layer.depth);
    x.data<float>()[trial.random.integer(0, layer.depth - 1)] =
        seed % 3 == 0 ? std::nanf("") : -std::numeric_limits<float>::infinity();
    trial.output(layer.add_to(trial, trial.feed(x), 4));
    std::set<std::string> kernels;
    for (const std::vector<Tensor>& outputs : trial.tuned_outputs(kernels)) {
      for (int64_t i = 0; i < rows * layer.columns; ++i)
        ASSERT_EQ(std::isfinite(outputs[0].data<float>()[i]), i >= layer.columns) << seed;
    }
  }
}

TEST(PackedWeights, ScalesOfAnyMagnitudeAreKept) {
  std::set<std::string> kernels;
  for (const float size : {0x1p-100F, 0x1p-40F, 0x1p40F, 0x1p100F}) {
    Trial trial(3);
    PackedLayer layer(trial.random);
    layer.depth = layer.block = 32;
    layer.columns = 20;
    Tensor scales(DataType::Float32, {layer.columns, 1});
    std::ranges::fill(scales.data<float>(), size);
    const std::string y =
        layer.multiply(trial, trial.feed(exact_rows(trial.random, 6, 32)),
                       random_codes(trial.random, {layer.columns, 1, 4 * layer.bits}), scales, 4);
    trial.output(trial.node("Mul", {y, trial.scalar(1 / size)}));
    trial.check(kernels);
  }
}

TEST(PackedWeights, Experts) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 24; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const int64_t tokens = random.pick({1, 5, 40});
    const int64_t bits = random.pick({4, 8});
    const int64_t block = random.pick({0, 16, 32});
    Names inputs{trial.scattered({tokens, 32}), trial.feed(random.floats({tokens, 3}))};
    for (const auto& [columns, depth] : {std::pair(96, 32), std::pair(32, 96)}) {
      const Shape blocks = block > 0 ? Shape{3, columns, depth / block} : Shape{3, columns};
      inputs.push_back(trial.constant(random_codes(random, {3, columns, depth * bits / 8})));
      inputs.push_back(
          trial.constant(random_scales(random, blocks, 1.0F / static_cast<float>(1 << bits))));
      inputs.push_back(random.flip() ? trial.weights({3, columns}) : "");
    }
    trial.output(trial.node(
        "com.microsoft.QMoE", inputs,
        {{"k", random.integer(1, 3)}, {"expert_weight_bits", bits}, {"block_size", block}}));
    trial.check(kernels);
  }
  EXPECT_THAT(kernels, Contains("linear packed"));
}

}  // namespace
}  // namespace ferrule::testing
