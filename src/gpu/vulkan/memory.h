#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "gpu/driver.h"
#include "gpu/vulkan/device.h"

namespace ferrule::gpu::vulkan {

/// What a buffer is for. The first three are those of Memory::Kind.
enum class Purpose : std::uint8_t { Device, Upload, Download, Parameters };

/// The types of memory, among those whose bit is in `allowed`, to try for a purpose: the best
/// first.
std::vector<std::uint32_t> rank_memory_types(const Adapter& adapter, std::uint32_t allowed,
                                             Purpose purpose);

class Slab;

/// A buffer, bound to a part of a slab.
class Buffer final : public Memory {
 public:
  Buffer(std::shared_ptr<Device> device, Owned<VkBuffer> handle);
  ~Buffer() override;

  VkBuffer handle() const { return handle_; }

  void write(std::size_t offset, std::span<const std::byte> bytes) override;
  void read(std::size_t offset, std::span<std::byte> bytes) const override;

 private:
  friend class Allocator;

  const std::shared_ptr<Device> device_;
  std::shared_ptr<Slab> slab_;
  VkDeviceSize start_ = 0;
  Owned<VkBuffer> handle_;
};

/// Makes buffers. A driver may allow as few as 4,096 allocations, so small buffers share slabs. A
/// slab is freed with its last buffer. For any number of threads, which need a pass.
class Allocator {
 public:
  explicit Allocator(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  std::shared_ptr<Buffer> allocate(Purpose purpose, std::size_t bytes);

 private:
  void place(Buffer& buffer, std::uint32_t type, VkMemoryRequirements needs, bool mapped);

  const std::shared_ptr<Device> device_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<Slab>> slabs_;
};

}  // namespace ferrule::gpu::vulkan
