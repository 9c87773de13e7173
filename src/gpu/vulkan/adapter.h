#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "gpu/driver.h"
#include "gpu/platform.h"
#include "gpu/vulkan/api.h"

namespace ferrule::gpu::vulkan {

/// Of cooperative matrices that multiply `m` by `k` with `k` by `n`. Kernels get them as their
/// specialisation constants 0, 1 and 2.
struct MatrixShape {
  std::uint32_t m = 0;
  std::uint32_t n = 0;
  std::uint32_t k = 0;
};

/// A physical device, and what ferrule would use of it. If the card has a problem, the rest may not
/// be filled in.
struct Adapter {
  static Adapter examine(const Instance& instance, VkPhysicalDevice handle);

  /// Whether it can run a variant with these needs.
  bool meets(std::string_view needs) const;

  /// With `queue_count` queues, and only the features that some kernel needs.
  VkDevice create_device(const Instance& instance) const;

  VkPhysicalDevice handle = VK_NULL_HANDLE;
  Card card;
  Limits limits;
  VkPhysicalDeviceProperties properties{};
  VkPhysicalDeviceMemoryProperties memory{};

  std::uint32_t queue_family = 0;
  std::uint32_t queue_count = 0;
  std::uint32_t timestamp_bits = 0;

  bool int64 = false;
  std::optional<MatrixShape> matrices;
};

}  // namespace ferrule::gpu::vulkan
