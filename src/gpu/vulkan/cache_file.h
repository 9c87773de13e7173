#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "gpu/vulkan/api.h"

namespace ferrule::gpu::vulkan {

/// Where a card's compiled pipelines are kept between processes. Drivers trust such data, so it is
/// sealed with a checksum that also covers the card, the driver and the kernels.
class CacheFile {
 public:
  /// With an empty folder, nothing is kept.
  CacheFile(const std::filesystem::path& folder, const VkPhysicalDeviceProperties& card);

  bool enabled() const { return !path_.empty(); }

  /// Empty if the file is missing, damaged or made for something else.
  std::vector<std::byte> read() const;

  /// A failure is ignored: it only costs the next process some time.
  void write(std::vector<std::byte> data) const;

 private:
  std::filesystem::path path_;
  std::uint64_t identity_ = 0;
};

}  // namespace ferrule::gpu::vulkan
