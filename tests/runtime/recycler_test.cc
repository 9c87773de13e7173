#include "runtime/recycler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

namespace ferrule::runtime {
namespace {

Tensor make_large(Recycler& recycler, float value) {
  Tensor tensor = recycler.make(DataType::Float32, {100'000});
  std::ranges::fill(tensor.data<float>(), value);
  return tensor;
}

TEST(Recycler, LendsMemoryAgainOnlyWhenEveryCopyHasGone) {
  Recycler recycler;
  Tensor copy = make_large(recycler, 1).reshaped({2, 50'000});
  const Tensor second = make_large(recycler, 2);
  EXPECT_EQ(copy.data<float>().back(), 1);

  copy = {};
  recycler.end_run();
  // Fresh memory would not hold the ones.
  const Tensor third = recycler.make(DataType::Float32, {95'000});
  EXPECT_EQ(std::ranges::count(third.data<float>(), 1.0F), 95'000);
  EXPECT_EQ(std::ranges::count(second.data<float>(), 2.0F), 100'000);
}

TEST(Recycler, TensorsOutliveItAndEndOnOtherThreads) {
  std::vector<std::jthread> readers;
  Recycler recycler;
  for (int run = 0; run < 50; ++run) {
    const auto value = static_cast<float>(run);
    readers.emplace_back([value, tensor = make_large(recycler, value)] {
      EXPECT_EQ(std::ranges::count(tensor.data<float>(), value), 100'000);
    });
    recycler.end_run();
  }
}

}  // namespace
}  // namespace ferrule::runtime
