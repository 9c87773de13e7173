#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace ferrule::gpu::cuda {

/// Some addresses that a step touches.
struct Access {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  bool writes = false;
};

/// A step may overlap in time with only so many of the steps before it. That is far more than a
/// card has room for, and keeps the search linear.
inline constexpr std::size_t kOverlapWindow = 64;

/// For each step, the earlier ones that it must wait for, so that any two which share an address
/// that either writes keep their order. None is listed that another of the list already waits for.
/// The latest comes first.
std::vector<std::vector<std::size_t>> find_dependencies(std::span<const std::vector<Access>> steps);

}  // namespace ferrule::gpu::cuda
