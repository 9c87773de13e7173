#include <array>

#include "base/memory.h"
#include "base/row_walk.h"
#include "base/strided.h"
#include "support/tensors.h"

namespace ferrule::testing {
namespace {

using ::testing::ElementsAre;
using enum ErrorCode;

/// Each element's place in the buffer, in row-major sequence.
std::vector<int64_t> places(const Strided& view) {
  std::vector<int64_t> all(element_count(view.shape), view.offset);
  for (int64_t element = 0; element < std::ssize(all); ++element) {
    int64_t rest = element;
    for (std::size_t axis = view.rank(); axis-- > 0; rest /= view.shape[axis]) {
      all[element] += rest % view.shape[axis] * view.strides[axis];
    }
  }
  return all;
}

/// Permuted, and perhaps with gaps and reversed axes.
Strided random_view(Random& random, const Shape& shape) {
  AxisOrder order = row_major(shape.size());
  for (int64_t i = 1; i < std::ssize(order); ++i) {
    if (random.flip()) std::swap(order[i], order[random.integer(0, i)]);
  }
  Shape steps;
  Shape whole = shape;
  for (int64_t& size : whole) size *= std::abs(steps.emplace_back(random.pick({1, 1, 1, 2, -1})));
  Strided view = Strided::dense(whole, order);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    view = view.sliced(axis, steps[axis] < 0 ? whole[axis] - 1 : 0, shape[axis], steps[axis]);
  }
  return view;
}

Shape random_shape(Random& random, int64_t least) {
  Shape shape(random.integer(0, 4));
  for (int64_t& size : shape) size = random.integer(least, 4);
  return shape;
}

TEST(Arithmetic, OverflowIsAnError) {
  EXPECT_EQ(checked_add(INT64_MAX, INT64_MIN), -1);
  EXPECT_EQ(checked_subtract(-1, INT64_MIN), INT64_MAX);
  EXPECT_EQ(checked_multiply(INT64_MIN / 2, 2), INT64_MIN);
  const auto overflows = fails_with(InvalidArgument, "overflows");
  EXPECT_THAT([] { checked_add(INT64_MAX, 1); }, overflows);
  EXPECT_THAT([] { checked_subtract(0, INT64_MIN); }, overflows);
  EXPECT_THAT([] { checked_multiply(INT64_MIN, -1); }, overflows);
  EXPECT_THAT([] { checked_multiply(int64_t{1} << 32, int64_t{1} << 31); }, overflows);
  EXPECT_EQ(floor_divide(-7, 2), -4);
  EXPECT_EQ(ceil_divide(-7, 2), -3);
}

TEST(Shape, SizesPastTheLimitsAreRefusedEvenBesideAnEmptyAxis) {
  EXPECT_EQ(element_count(Shape{}), 1);
  EXPECT_EQ(element_count(Shape{1 << 20, 1 << 20}), kMaxElements);
  EXPECT_EQ(element_count(Shape{5, 0}), 0);
  for (const Shape& shape : {Shape{kMaxElements, 2}, Shape{0, INT64_MAX}, Shape(kMaxRank + 1, 1)}) {
    EXPECT_THAT([&] { element_count(shape); }, fails_with(InvalidArgument, "past the limit"));
  }
  EXPECT_THAT([] { element_count(Shape{-1}); }, fails_with(InvalidArgument, "negative"));
}

TEST(Strided, Layouts) {
  const Strided pixels = Strided::dense({2, 3, 4, 5}, channels_last(4));
  EXPECT_THAT(pixels.strides, ElementsAre(60, 1, 15, 3));
  EXPECT_EQ(pixels.order(), channels_last(4));
  EXPECT_EQ(pixels.sliced(1, 1, 2).order(), channels_last(4));
  EXPECT_FALSE(pixels.is_dense());
  EXPECT_TRUE(pixels.permuted({0, 2, 3, 1}).is_dense());
  EXPECT_THAT(pixels.reshaped({2, 3, 20}).value().strides, ElementsAre(60, 1, 3));
  EXPECT_FALSE(pixels.reshaped({2, 12, 5}));

  EXPECT_THAT(places(Strided::dense({5}).sliced(0, 4, 3, -2)), ElementsAre(4, 2, 0));
  EXPECT_THAT(places(Strided::dense({2, 1}).broadcast({1, 2, 2})), ElementsAre(0, 0, 1, 1));
  EXPECT_THAT([] { Strided::dense({2}).broadcast({3}); }, fails_with(InvalidArgument, "broadcast"));
}

TEST(Strided, AReshapeKeepsEveryElementInItsPlace) {
  Random random(1);
  int reshaped = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    const Strided view = random_view(random, random_shape(random, 1));
    Shape target(random.integer(1, 4), 1);
    int64_t rest = element_count(view.shape);
    for (const int64_t prime : {2, 3}) {
      for (; rest % prime == 0; rest /= prime)
        target[random.integer(0, std::ssize(target) - 1)] *= prime;
    }
    ASSERT_TRUE(view.reshaped(view.shape));
    if (const std::optional<Strided> result = view.reshaped(target)) {
      ASSERT_EQ(places(*result), places(view));
      reshaped += view.is_dense() ? 0 : 1;
    }
  }
  EXPECT_GT(reshaped, 200);
}

TEST(RowWalk, VisitsEachElementOnceHoweverItIsCut) {
  Random random(2);
  for (int trial = 0; trial < 1000; ++trial) {
    const Shape shape = random_shape(random, 0);
    const Strided a = random_view(random, shape);
    const Strided b = random_view(random, shape);
    const RowWalk walk({a, b});
    std::vector<std::pair<int64_t, int64_t>> visited;
    const auto visit = [&](RowWalk::Offsets at) {
      for (int64_t i = 0; i < walk.length(); ++i) {
        visited.emplace_back(at[0] + (i * walk.step(0)), at[1] + (i * walk.step(1)));
      }
    };
    const int64_t cut = random.integer(0, walk.rows());
    walk.for_each(0, cut, visit);
    walk.for_each(cut, walk.rows(), visit);

    const std::vector<int64_t> in_b = places(b);
    std::vector<std::pair<int64_t, int64_t>> expected;
    for (const int64_t place : places(a)) expected.emplace_back(place, in_b[expected.size()]);
    std::ranges::sort(visited);
    std::ranges::sort(expected);
    ASSERT_EQ(visited, expected);
  }
}

TEST(RowWalk, MergesAxesWhereEveryOperandAllows) {
  const Strided pixels = Strided::dense({2, 3, 4, 5}, channels_last(4));
  EXPECT_EQ(RowWalk({pixels, pixels}).length(), 120);
  EXPECT_EQ(RowWalk({Strided::dense(pixels.shape), pixels}).length(), 20);
}

TEST(Memory, IsAlignedAndWritableAtEverySize) {
  for (const auto allocator : {allocate, allocate_returnable}) {
    for (const std::size_t bytes : {0, 1, 1 << 20, (5 << 20) + 1}) {
      const std::shared_ptr<std::byte> memory = allocator(bytes);
      ASSERT_NE(memory, nullptr);
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(memory.get()) % kAlignment, 0);
      std::fill_n(memory.get(), bytes, std::byte{1});
    }
  }
  EXPECT_THAT([] { allocate_returnable(std::size_t{1} << 62); }, fails_with(OutOfMemory, "bytes"));
}

TEST(Tensor, CopiesShareAndClonesDoNot) {
  Tensor tensor(DataType::Int32, {2, 2});
  const Tensor flat = tensor.reshaped({4});
  const Tensor clone = tensor.clone();
  tensor.data<std::int32_t>()[3] = 7;
  tensor = {};
  EXPECT_FALSE(tensor);
  EXPECT_THAT(values<std::int32_t>(flat), ElementsAre(0, 0, 0, 7));
  EXPECT_THAT(values<std::int32_t>(clone), ElementsAre(0, 0, 0, 0));
}

TEST(Tensor, MovingLeavesNone) {
  std::vector<Tensor> tensors{Tensor::from_range({}, std::array{2.0F})};
  const Tensor taken = std::move(tensors[0]);
  EXPECT_EQ(taken.data<float>()[0], 2);
  EXPECT_FALSE(tensors[0]);
  EXPECT_EQ(tensors[0].size(), 0);
}

TEST(Tensor, AViewKeepsItsOwnerAlive) {
  auto owner = std::make_shared<std::vector<float>>(3, 1.0F);
  const std::weak_ptr<const void> watcher = owner;
  Tensor view = Tensor::view(DataType::Float32, {3}, owner->data(), owner);
  owner.reset();
  EXPECT_FALSE(watcher.expired());
  view = {};
  EXPECT_TRUE(watcher.expired());
}

TEST(Tensor, MisuseIsAnError) {
  const Tensor tensor(DataType::Float32, {2});
  EXPECT_THAT([&] { tensor.data<double>(); }, fails_with(InvalidArgument, "got float32 [2]"));
  EXPECT_THAT([&] { tensor.reshaped({3}); }, fails_with(InvalidArgument, "3 elements, not 2"));
  EXPECT_THAT([] { Tensor::from<float>({2}, {1}); }, fails_with(InvalidArgument, "not 1"));
  EXPECT_THAT([] { Tensor(sequence_of(DataType::Bool), {1}); },
              fails_with(Unsupported, "sequence"));
  EXPECT_THAT([] { Tensor::view(DataType::Float32, {1}, nullptr); },
              fails_with(InvalidArgument, "no data"));
  EXPECT_THAT([&] { Tensor::view(DataType::Float32, {1}, tensor.bytes().data() + 1); },
              fails_with(InvalidArgument, "aligned"));
}

}  // namespace
}  // namespace ferrule::testing
