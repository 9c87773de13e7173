#include "gpu/vulkan/cache_file.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/errors.h"
#include "base/files.h"
#include "gpu/embedded.h"
#include "gpu/system.h"

namespace ferrule::gpu::vulkan {
namespace {

constexpr std::uint64_t kMostCacheBytes = std::uint64_t{256} << 20;

/// The file ends with this.
using Seal = std::array<std::byte, 8>;

/// Against accidents, not attacks. Each step is reversible, so a change to one word always shows.
std::uint64_t checksum(std::uint64_t sum, std::span<const std::byte> bytes) {
  sum += bytes.size();
  for (std::size_t at = 0; at < bytes.size(); at += 8) {
    std::uint64_t word = 0;
    std::memcpy(&word, &bytes[at], std::min<std::size_t>(8, bytes.size() - at));
    sum = std::rotl((sum ^ word) * 0x9E3779B97F4A7C15, 29);
  }
  return sum;
}

}  // namespace

CacheFile::CacheFile(const std::filesystem::path& folder, const VkPhysicalDeviceProperties& card) {
  if (folder.empty()) return;
  const std::uint64_t driver = checksum(0, std::as_bytes(std::span(card.pipelineCacheUUID)));
  path_ = join(folder, format("vulkan-{:04x}-{:04x}.bin", card.vendorID, card.deviceID));
  const std::array<std::uint32_t, 4> numbers = {card.vendorID, card.deviceID, card.driverVersion,
                                                sizeof(void*)};
  identity_ = checksum(driver, std::as_bytes(std::span(numbers)));
  // Otherwise the file would gather the pipelines of every release.
  for (const Embedded& kernel : embedded_kernels()) {
    identity_ = checksum(identity_, std::as_bytes(std::span(kernel.code)));
  }
}

std::vector<std::byte> CacheFile::read() const {
  if (!enabled()) return {};
  try {
    File file(path_);
    if (file.size() < sizeof(Seal) || file.size() > kMostCacheBytes) return {};
    std::vector<std::byte> data(file.size() - sizeof(Seal));
    Seal seal{};
    file.read(0, data);
    file.read(data.size(), seal);
    if (std::bit_cast<std::uint64_t>(seal) == checksum(identity_, data)) return data;
  } catch (const Error&) {
    // No file is as good as an empty one.
  }
  return {};
}

void CacheFile::write(std::vector<std::byte> data) const {
  const auto seal = std::bit_cast<Seal>(checksum(identity_, data));
  data.insert(data.end(), seal.begin(), seal.end());
  if (enabled()) replace_file(path_, data);
}

}  // namespace ferrule::gpu::vulkan
