// The kernels that move elements and compute nothing.
#include "cpu/any_type.h"
#include "cpu/simd/moves.h"
#include "cpu/simd/routines.h"

namespace ferrule::testing {
namespace {

using ::testing::IsSupersetOf;

DataType type_of_any_size(Random& random) {
  using enum DataType;
  return random.pick({UInt8, UInt8, Int16, Float32, Float32, Int64, Complex128});
}

/// Valid along an axis of `size`.
template <class Index = int64_t>
Tensor random_indices(Random& random, const Shape& shape, int64_t size) {
  Tensor indices = Tensor::uninitialized(data_type_of<Index>(), shape);
  const int64_t lowest = random.flip() ? 0 : -size;
  for (Index& index : indices.data<Index>())
    index = static_cast<Index>(random.integer(lowest, size - 1));
  return indices;
}

/// A block in memory that ends where it does, so that the sanitizers see any access beyond.
struct BlockInMemory {
  BlockInMemory(Random& random, int64_t size, int64_t rows, int64_t columns, int64_t row_stride,
                int64_t column_stride)
      : size(size),
        row_stride(row_stride),
        column_stride(column_stride),
        first(-std::min<int64_t>((rows - 1) * row_stride, 0) -
              std::min<int64_t>((columns - 1) * column_stride, 0)) {
    const int64_t span =
        1 + ((rows - 1) * std::abs(row_stride)) + ((columns - 1) * std::abs(column_stride));
    memory = random_bits(random, DataType::UInt8, {span * size});
  }

  std::byte* at(int64_t row, int64_t column) {
    return &memory.bytes()[(first + (row * row_stride) + (column * column_stride)) * size];
  }

  int64_t size;
  int64_t row_stride;
  int64_t column_stride;
  int64_t first;
  Tensor memory;
};

TEST(Mover, CopiesAnyBlockAndNothingElse) {
  const std::vector<cpu::simd::Routines> sets = cpu::simd::supported_routines();
  for (unsigned seed = 0; seed < 4000; ++seed) {
    Random random(seed);
    const int64_t size = random.pick({1, 1, 2, 4, 8, 16});
    int64_t rows = random.pick({1, 2, 3, 4, 5, 16, 17, 64, 65, 133});
    int64_t columns = random.pick({1, 2, 3, 4, 5, 7, 8, 16, 35});
    if (random.flip()) std::swap(rows, columns);
    const auto block = [&](int64_t step, bool repeats) {
      const int64_t gap = random.pick({0, 0, 0, 1, 9});
      const auto pitch = [&](int64_t count) {
        return repeats ? 0 : std::max<int64_t>(count * std::abs(step), 1) + gap;
      };
      return random.flip() ? BlockInMemory(random, size, rows, columns, pitch(columns), step)
                           : BlockInMemory(random, size, rows, columns, step, pitch(rows));
    };
    BlockInMemory from =
        block(random.pick({1, 1, 1, 1, 0, -1, 2, 3, 4, 5}), random.integer(0, 5) == 0);
    BlockInMemory to = block(random.pick({1, 1, 1, 1, 1, 3, -1}), false);
    const Tensor before = to.memory.clone();
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t c = 0; c < columns; ++c) std::memcpy(to.at(r, c), from.at(r, c), size);
    }
    const Tensor expected = to.memory;
    for (const cpu::simd::Routines& simd : sets) {
      to.memory = before.clone();
      simd.moves.copy(size, rows, columns, {from.at(0, 0), from.row_stride, from.column_stride},
                      {to.at(0, 0), to.row_stride, to.column_stride});
      ASSERT_EQ(std::memcmp(to.memory.bytes().data(), expected.bytes().data(), expected.size()), 0)
          << "seed " << seed << ", " << simd.name;
    }
  }
}

TEST(Movement, ViewsTilesAndPads) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 100; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const DataType type = type_of_any_size(random);
    const int64_t rank = random.integer(1, 4);
    const Shape shape = ragged_shape(random, rank, 30'000);
    const std::string x = scattered_bits(trial, type, shape);
    const int64_t axis = random.integer(0, rank - 1);
    trial.output(trial.node("Concat", {x, x}, {{"axis", axis}}), type);
    trial.output(
        trial.node("Slice", {x, trial.integers({-1}), trial.integers({INT64_MIN}),
                             trial.integers({axis}), trial.integers({random.pick({-1, -2})})}),
        type);
    Shape repeats(rank, 1);
    repeats[axis] = random.integer(1, 4);
    repeats.back() = random.integer(1, 3);
    trial.output(trial.node("Tile", {x, trial.integers(repeats)}), type);

    Shape pads(2 * rank);
    for (const int64_t padded : {axis, rank - 1}) {
      for (const int64_t side : {padded, rank + padded})
        pads[side] = random.integer(shape[padded] > 2 ? -1 : 0, 3);
    }
    const std::string amounts =
        random.flip() ? trial.integers(pads) : trial.feed(Tensor::from({2 * rank}, pads));
    const std::string value = random.flip() ? "" : trial.feed(random_bits(random, type, {}));
    const std::string mode = random.pick({"constant", "reflect", "edge", "wrap"});
    trial.output(trial.node("Pad", {x, amounts, value}, {{"mode", mode}}), type);
    if (rank > 1) {
      trial.output(trial.node("Trilu", {x, trial.integers({random.integer(-3, 3)})},
                              {{"upper", random.integer(0, 1)}}),
                   type);
    }
    expect_same_bits(trial, kernels);
  }
  EXPECT_THAT(kernels, IsSupersetOf({"copy", "tile", "pad"}));
}

TEST(Movement, DepthAndSpace) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 30; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const DataType type = type_of_any_size(random);
    const int64_t block = random.integer(1, 4);
    const Shape s = ragged_shape(random, 4, 6000);
    const std::string deep = scattered_bits(trial, type, {s[0], s[1] * block * block, s[2], s[3]});
    const std::string wide = scattered_bits(trial, type, {s[0], s[1], s[2] * block, s[3] * block});
    const std::string mode = random.pick({"DCR", "CRD"});
    trial.output(trial.node("DepthToSpace", {deep}, {{"blocksize", block}, {"mode", mode}}), type);
    trial.output(trial.node("SpaceToDepth", {wide}, {{"blocksize", block}}), type);
    expect_same_bits(trial, kernels);
  }
  EXPECT_THAT(kernels, IsSupersetOf({"blocks"}));
}

TEST(Movement, GathersAndScatters) {
  std::set<std::string> kernels;
  for (unsigned seed = 0; seed < 80; ++seed) {
    Trial trial(seed);
    Random& random = trial.random;
    const DataType type = type_of_any_size(random);
    const int64_t rank = random.integer(1, 4);
    const Shape shape = ragged_shape(random, rank, 30'000);
    const int64_t axis = random.integer(0, rank - 1);
    const std::string x = scattered_bits(trial, type, shape);

    // The indices repeat along some axes, and may cover only a part of the data.
    Shape picked = shape;
    picked[axis] += random.integer(0, 1);
    if (random.flip()) picked.back() = random.integer(1, picked.back());
    Shape stored = picked;
    for (int64_t& size : stored) size = random.flip() ? 1 : size;
    const std::string few = trial.scattered_from(stored, [&](const Shape& made) {
      return seed % 2 == 0 ? random_indices(random, made, shape[axis])
                           : random_indices<std::int32_t>(random, made, shape[axis]);
    });
    const std::string indices = trial.node("Expand", {few, trial.integers(picked)});
    trial.output(trial.node("GatherElements", {x, indices}, {{"axis", axis}}), type);
    const std::string reduction = type == DataType::Int64 ? random.pick({"add", "max"}) : "none";
    trial.output(trial.node("ScatterElements", {x, indices, scattered_bits(trial, type, picked)},
                            {{"axis", axis}, {"reduction", reduction}}),
                 type);

    const std::string list = trial.feed(random_indices(random, {shape[axis]}, shape[axis]));
    trial.output(trial.node("Gather", {x, list}, {{"axis", axis}}), type);
    const std::string rows = trial.feed(random_indices(random, {shape[0], 1}, shape[0]));
    const std::string gathered = trial.node("GatherND", {x, rows});
    trial.output(trial.node("ScatterND", {scattered_bits(trial, type, shape), rows, gathered}),
                 type);
    expect_same_bits(trial, kernels);
  }
  EXPECT_THAT(kernels, IsSupersetOf({"gather elements", "scatter elements"}));
}

TEST(Movement, GatherElementsNamesTheFirstBadIndex) {
  for (const int64_t bad : {int64_t{40'000}, int64_t{-40'001}, INT64_MIN, INT64_MAX}) {
    Trial trial(0);
    Tensor indices(DataType::Int64, {40'000});
    indices.data<int64_t>()[30'001] = bad;
    indices.data<int64_t>().back() = 50'000;
    trial.output(trial.node("GatherElements",
                            {trial.feed(trial.random.floats({40'000})), trial.feed(indices)}));
    std::set<std::string> kernels;
    EXPECT_THAT([&] { trial.tuned_outputs(kernels); },
                fails_with(ErrorCode::InvalidArgument,
                           "index " + std::to_string(bad) + " is out of range"));
  }
}

TEST(Movement, ThreadsChangeNoBitOfPlainKernels) {
  Trial trial(0);
  Random& random = trial.random;
  const auto fed = [&](auto number) {
    return trial.feed(Tensor::from<decltype(number)>({}, {number}));
  };
  const auto sizes = [&](const Shape& list) {
    return trial.feed(Tensor::from({std::ssize(list)}, list));
  };
  trial.output(trial.node("Range", {fed(0.1F), fed(9000.0F), fed(0.3F)}));
  trial.output(trial.node("Range", {fed(90'001), fed(-7), fed(-3)}), DataType::Int32);
  trial.output(trial.node("ConstantOfShape", {sizes({301, 203})}, {{"value", random.floats({1})}}));
  trial.output(trial.node("OneHot", {trial.feed(random_indices(random, {1000}, 70)), fed(50),
                                     trial.feed(random.floats({2}))}));
  trial.output(
      trial.node("ReverseSequence", {trial.scattered({100, 3, 170}), sizes({100, 0, 37})}));
  const std::string signal = trial.scattered({2, 3000, 1});
  for (const int64_t length : {60, 77}) {
    trial.output(trial.node("STFT", {signal, fed(int64_t{31}), trial.weights({length})}));
    trial.output(trial.node("DFT", {trial.scattered({9, length, 5, 2}), "", fed(int64_t{1})}));
  }
  std::set<std::string> kernels;
  expect_same_bits(trial, kernels);
}

}  // namespace
}  // namespace ferrule::testing
