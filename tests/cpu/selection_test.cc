// The kernels that rank and select elements.
#include "cpu/any_type.h"

namespace ferrule::testing {
namespace {

using ::testing::IsSupersetOf;

DataType type_to_rank(Random& random) {
  using enum DataType;
  return random.pick(
      {Float32, Float32, Float32, Float16, BFloat16, Int32, Int8, UInt8, Int64, Float64});
}

TEST(Selection, ArgExtremesAndHardmax) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 150; ++seed) {
    Trial trial(seed, seed % 5 == 0 ? 12 : 20);
    Random& random = trial.random;
    const DataType type = type_to_rank(random);
    const int64_t rank = random.integer(1, 3);
    const Shape shape = ragged_shape(random, rank);
    const int64_t axis = random.integer(-rank, rank - 1);
    const std::string x = type == DataType::Float32 && random.flip()
                              ? trial.scattered(shape)
                              : scattered_bits(trial, type, shape, random.pick({0, 1, 2, 5, 10}));
    for (const char* name : {"ArgMax", "ArgMin"}) {
      trial.output(trial.node(name, {x},
                              {{"axis", axis},
                               {"keepdims", random.integer(0, 1)},
                               {"select_last_index", random.integer(0, 1)}}),
                   DataType::Int64);
    }
    if (type == DataType::Float32) trial.output(trial.node("Hardmax", {x}, {{"axis", axis}}));
    expect_same_bits(trial, kernels);
  }
  EXPECT_THAT(kernels, IsSupersetOf({"arg extreme", "hardmax", "plain ArgMax"}));
}

TEST(Selection, TopK) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 150; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const DataType type = type_to_rank(random);
    const int64_t rank = random.integer(1, 3);
    const Shape shape = ragged_shape(random, rank, 30'000);
    const int64_t axis = random.integer(0, rank - 1);
    const int64_t k = std::min<int64_t>(shape[axis], random.pick({1, 2, 8, 9, 50, 400, 9000}));
    const std::string x = scattered_bits(trial, type, shape, random.pick({0, 0, 0, 1, 2, 10}));
    trial.named_node("TopK", {x, trial.integers({k})}, {"values", "indices"},
                     {{"axis", axis}, {"largest", random.integer(0, 1)}});
    trial.output("indices", DataType::Int64);
    // The plain kernel's wide type changes the bits of a NaN.
    const auto numbers = [&](const std::string& y) { return trial.node("Cast", {y}, {{"to", 1}}); };
    trial.output(numbers("values"));
    trial.check(kernels, 0);
  }
  EXPECT_THAT(kernels, IsSupersetOf({"top k", "plain TopK"}));
}

TEST(Selection, ThreadsChangeNoBitOfPlainKernels) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 8; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const std::string x = scattered_bits(trial, type_to_rank(random), {7, 301, 19}, 10);
    trial.output(trial.node("NonZero", {x}), DataType::Int64);
    const std::string y = trial.scattered({40'000});
    trial.output(trial.node("Compress", {y, trial.node("Less", {y, trial.scalar(0.5F)})}));
    trial.output(trial.node("NonMaxSuppression",
                            {trial.scattered({2, 900, 4}), trial.scattered({2, 9, 900}),
                             trial.integers({20}), trial.scalar(0.3F), trial.scalar(0.8F)}),
                 DataType::Int64);
    expect_same_bits(trial, kernels);
  }
}

}  // namespace
}  // namespace ferrule::testing
