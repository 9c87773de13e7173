#include "gpu/cuda/dependencies.h"

#include <gmock/gmock.h>

#include <bitset>
#include <random>

namespace ferrule::gpu::cuda {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

TEST(CudaDependencies, BranchesOverlapAndNoEdgeIsRedundant) {
  const std::vector<std::vector<Access>> diamond = {{{0, 8, true}},
                                                    {{0, 8, false}, {8, 16, true}},
                                                    {{0, 8, false}, {16, 24, true}},
                                                    {{0, 24, false}, {24, 32, true}}};
  EXPECT_THAT(find_dependencies(diamond),
              ElementsAre(IsEmpty(), ElementsAre(0), ElementsAre(0), ElementsAre(2, 1)));
}

TEST(CudaDependencies, StepsThatConflictKeepTheirOrderHoweverFarApart) {
  constexpr std::size_t kSteps = 6 * kOverlapWindow;
  std::minstd_rand random(1);
  for (const unsigned addresses : {10, 100, 1000, 10000}) {
    std::vector<std::vector<Access>> steps(kSteps);
    for (std::vector<Access>& step : steps) {
      const std::uint64_t begin = random() % addresses;
      step.push_back({begin, begin + 1 + (random() % 4), random() % 2 == 0});
    }
    const auto dependencies = find_dependencies(steps);
    std::vector<std::bitset<kSteps>> follows(kSteps);
    for (std::size_t step = 0; step < kSteps; ++step) {
      for (const std::size_t earlier : dependencies[step]) {
        follows[step] |= follows[earlier];
        follows[step].set(earlier);
      }
      for (std::size_t earlier = 0; earlier < step; ++earlier) {
        const Access a = steps[step][0];
        const Access b = steps[earlier][0];
        const bool conflict = (a.writes || b.writes) && a.begin < b.end && b.begin < a.end;
        ASSERT_TRUE(!conflict || follows[step][earlier]) << step << " after " << earlier;
      }
    }
  }
}

}  // namespace
}  // namespace ferrule::gpu::cuda
