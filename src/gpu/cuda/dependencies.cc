#include "gpu/cuda/dependencies.h"

#include <algorithm>
#include <bitset>

namespace ferrule::gpu::cuda {
namespace {

bool accesses_conflict(std::span<const Access> some, std::span<const Access> others) {
  for (const Access& a : some) {
    for (const Access& b : others) {
      if ((a.writes || b.writes) && a.begin < b.end && b.begin < a.end) return true;
    }
  }
  return false;
}

}  // namespace

std::vector<std::vector<std::size_t>> find_dependencies(
    std::span<const std::vector<Access>> steps) {
  // Each step follows the whole window before its own, and through those steps all earlier ones.
  constexpr std::size_t kReach = (2 * kOverlapWindow) + 1;
  std::vector<std::bitset<kReach + 1>> follows(steps.size());  // By distance.
  std::vector<std::vector<std::size_t>> dependencies(steps.size());
  for (std::size_t step = 0; step < steps.size(); ++step) {
    for (std::size_t distance = 1; distance <= std::min(step, kReach); ++distance) {
      const std::size_t earlier = step - distance;
      if (follows[step][distance]) continue;
      if (distance <= kOverlapWindow && !accesses_conflict(steps[step], steps[earlier])) continue;
      dependencies[step].push_back(earlier);
      follows[step] |= follows[earlier] << distance;
      follows[step].set(distance);
    }
  }
  return dependencies;
}

}  // namespace ferrule::gpu::cuda
