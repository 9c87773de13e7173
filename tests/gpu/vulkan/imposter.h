#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

// A libvulkan.so.1 for tests, which stands between ferrule and the real loader. It poses as a
// discrete card of the awkward kind, and fails when it is told to.
//
// The card has memory that the host cannot see, and memory that the host sees only through flushes
// and invalidations. It has coarse alignments, and allows few allocations. Its `fma` rounds twice,
// as on AMD's Polaris.
//
// With IMPOSTER_MATRICES=8x16x16 or the like, that is the shape of its cooperative matrices.
// Lavapipe really computes with it, as one of its "flexible dimensions".
namespace ferrule::testing {

struct Imposter {
  static constexpr std::uint32_t kMostAllocations = 16;

  /// If positive, counts down with each call that can run out of memory. The last of them does.
  std::atomic<int> calls_until_shortage = 0;
  std::atomic<bool> device_memory_is_full = false;

  /// The next submission or wait finds its device lost, and so do all later ones on that device.
  std::atomic<bool> lose_device = false;

  /// No wait finds that work has ended.
  std::atomic<bool> hang = false;

  /// Leaves out the barriers between two launches.
  std::atomic<bool> drop_barriers = false;

  /// What a platform that is loaded from now on learns of the card. 0 means the truth.
  std::atomic<std::uint32_t> minor_version = 0;
  std::atomic<std::uint32_t> shared_bytes = 0;
  std::atomic<std::uint32_t> vendor = 0;
  std::atomic<std::uint32_t> driver = 0;
  std::atomic<std::uint32_t> least_subgroup = 0;
  std::atomic<std::uint32_t> most_subgroup = 0;
  std::atomic<bool> has_mixed_dot_products = false;

  // What it has seen.
  std::atomic<int> devices = 0;
  std::atomic<int> instances_destroyed = 0;
  std::atomic<int> allocations = 0;
  std::atomic<int> submissions = 0;
  std::atomic<std::size_t> cache_bytes_offered = 0;
};

[[gnu::visibility("default")]] Imposter& imposter();

}  // namespace ferrule::testing
