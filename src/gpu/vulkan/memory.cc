#include "gpu/vulkan/memory.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <optional>

#include "base/errors.h"

namespace ferrule::gpu::vulkan {
namespace {

/// A buffer of more than a quarter of this has a slab to itself.
constexpr VkDeviceSize kSharedSlabBytes = VkDeviceSize{16} << 20;

constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkMemoryPropertyFlags kVisible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT;
constexpr VkMemoryPropertyFlags kCoherent = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
constexpr VkMemoryPropertyFlags kCached = VK_MEMORY_PROPERTY_HOST_CACHED_BIT;

VkDeviceSize align_up(VkDeviceSize value, VkDeviceSize alignment) {
  return (value + alignment - 1) / alignment * alignment;
}

/// The less, the better. Nothing if the memory will not do.
std::optional<int> drawbacks(VkMemoryPropertyFlags flags, Purpose purpose, bool discrete) {
  // Any other flag marks memory that is protected, lazy or uncached, or needs a feature.
  if ((flags & ~(kLocal | kVisible | kCoherent | kCached)) != 0) return {};
  const auto has = [&](VkMemoryPropertyFlags flag) { return (flags & flag) != 0 ? 1 : 0; };
  const auto lacks = [&](VkMemoryPropertyFlags flag) { return 1 - has(flag); };
  if (purpose == Purpose::Device) {
    // An integrated card's own part of the memory may be small, and the rest is as fast. A discrete
    // one would crawl over the bus, which is worse than an error.
    if (discrete && lacks(kLocal) == 1) return {};
    return (2 * lacks(kLocal)) + has(kVisible);
  }
  if (lacks(kVisible) == 1) return {};
  // The window through which the host sees a card's own memory may be only 256 MiB.
  if (purpose == Purpose::Upload) return (4 * has(kLocal)) + (2 * lacks(kCoherent)) + has(kCached);
  // Reading uncached memory is many times as slow.
  if (purpose == Purpose::Download)
    return (4 * lacks(kCached)) + (2 * has(kLocal)) + lacks(kCoherent);
  return (2 * lacks(kLocal)) + lacks(kCoherent);
}

VkBufferUsageFlags usage_for(Purpose purpose) {
  if (purpose == Purpose::Parameters) return VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT;
  return VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
         (purpose == Purpose::Device ? VK_BUFFER_USAGE_STORAGE_BUFFER_BIT : 0);
}

}  // namespace

std::vector<std::uint32_t> rank_memory_types(const Adapter& adapter, std::uint32_t allowed,
                                             Purpose purpose) {
  const auto rank = [&](std::uint32_t type) {
    return drawbacks(adapter.memory.memoryTypes[type].propertyFlags, purpose,
                     adapter.card.kind == Card::Kind::Discrete);
  };
  std::vector<std::uint32_t> types;
  for (std::uint32_t type = 0; type < adapter.memory.memoryTypeCount; ++type) {
    if ((allowed >> type & 1) == 0 || !rank(type)) continue;
    // A driver lists the faster of two like types first.
    types.insert(std::ranges::upper_bound(types, rank(type), {}, rank), type);
  }
  return types;
}

/// One allocation of the driver's, and the parts of it that are taken.
class Slab {
 public:
  Slab(Device& device, std::uint32_t type, VkDeviceSize size, bool mapped)
      : type(type),
        size(size),
        coherent((device.adapter().memory.memoryTypes[type].propertyFlags & kCoherent) != 0),
        memory(device.make<VkDeviceMemory>(
            "vkAllocateMemory", device.vk().AllocateMemory, device.vk().FreeMemory,
            VkMemoryAllocateInfo{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, size, type})) {
    if (!mapped) return;
    void* address = nullptr;
    device.check(device.vk().MapMemory(device.handle(), memory, 0, VK_WHOLE_SIZE, 0, &address),
                 "vkMapMemory");
    host = static_cast<std::byte*>(address);
  }

  /// The start of the first gap that is wide enough.
  std::optional<VkDeviceSize> take(const VkMemoryRequirements& needs) {
    const std::scoped_lock lock(mutex_);
    VkDeviceSize start = 0;
    for (const auto& [first, end] : taken_) {
      if (start + needs.size <= first) break;
      start = align_up(end, needs.alignment);
    }
    if (start + needs.size > size) return {};
    taken_.emplace(start, start + needs.size);
    return start;
  }

  void give_back(VkDeviceSize start) {
    const std::scoped_lock lock(mutex_);
    taken_.erase(start);
  }

  /// Some bytes, widened to the atoms in which caches are flushed. No two buffers share an atom.
  VkMappedMemoryRange atoms(const Device& device, VkDeviceSize start, VkDeviceSize bytes) const {
    const VkDeviceSize atom = device.adapter().properties.limits.nonCoherentAtomSize;
    const VkDeviceSize first = start / atom * atom;
    return {VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE, nullptr, memory, first,
            align_up(start + bytes, atom) - first};
  }

  const std::uint32_t type;
  const VkDeviceSize size;
  const bool coherent;
  const Owned<VkDeviceMemory> memory;
  std::byte* host = nullptr;

 private:
  std::mutex mutex_;
  std::map<VkDeviceSize, VkDeviceSize> taken_;  ///< The end of each part, by its start.
};

Buffer::Buffer(std::shared_ptr<Device> device, Owned<VkBuffer> handle)
    : device_(std::move(device)), handle_(std::move(handle)) {}

Buffer::~Buffer() {
  handle_ = {};
  const Gate::Pass pass = device_->gate().try_enter();
  if (pass && slab_) slab_->give_back(start_);
}

void Buffer::write(std::size_t offset, std::span<const std::byte> bytes) {
  const Gate::Pass pass = device_->enter();
  if (bytes.empty()) return;
  std::memcpy(slab_->host + start_ + offset, bytes.data(), bytes.size());
  if (slab_->coherent) return;
  const VkMappedMemoryRange range = slab_->atoms(*device_, start_ + offset, bytes.size());
  device_->check(device_->vk().FlushMappedMemoryRanges(device_->handle(), 1, &range),
                 "vkFlushMappedMemoryRanges");
}

void Buffer::read(std::size_t offset, std::span<std::byte> bytes) const {
  const Gate::Pass pass = device_->enter();
  if (bytes.empty()) return;
  if (!slab_->coherent) {
    const VkMappedMemoryRange range = slab_->atoms(*device_, start_ + offset, bytes.size());
    device_->check(device_->vk().InvalidateMappedMemoryRanges(device_->handle(), 1, &range),
                   "vkInvalidateMappedMemoryRanges");
  }
  std::memcpy(bytes.data(), slab_->host + start_ + offset, bytes.size());
}

std::shared_ptr<Buffer> Allocator::allocate(Purpose purpose, std::size_t bytes) {
  const Adapter& adapter = device_->adapter();
  const DeviceFunctions& vk = device_->vk();
  if (bytes > adapter.limits.allocation_bytes) {
    fail(ErrorCode::OutOfMemory, "{}: cannot allocate {} bytes at once: the driver's limit is {}",
         device_->name(), bytes, adapter.limits.allocation_bytes);
  }
  const VkBufferCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = bytes, .usage = usage_for(purpose)};
  auto buffer = std::make_shared<Buffer>(
      device_, device_->make<VkBuffer>("vkCreateBuffer", vk.CreateBuffer, vk.DestroyBuffer, info));

  VkMemoryRequirements needs{};
  vk.GetBufferMemoryRequirements(device_->handle(), buffer->handle(), &needs);
  needs.alignment = std::max(needs.alignment, adapter.properties.limits.nonCoherentAtomSize);
  needs.size = align_up(needs.size, needs.alignment);

  std::string refusal = format("{}: no memory is of a suitable type", device_->name());
  for (const std::uint32_t type : rank_memory_types(adapter, needs.memoryTypeBits, purpose)) {
    try {
      place(*buffer, type, needs, purpose != Purpose::Device);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::OutOfMemory) throw;
      refusal = error.what();
      continue;
    }
    device_->check(vk.BindBufferMemory(device_->handle(), buffer->handle(), buffer->slab_->memory,
                                       buffer->start_),
                   "vkBindBufferMemory");
    return buffer;
  }
  fail(ErrorCode::OutOfMemory, "{} ({} bytes were asked for)", refusal, bytes);
}

void Allocator::place(Buffer& buffer, std::uint32_t type, VkMemoryRequirements needs, bool mapped) {
  const auto try_in = [&](const std::shared_ptr<Slab>& slab) {
    const std::optional<VkDeviceSize> start = slab->take(needs);
    if (!start) return false;
    buffer.slab_ = slab;
    buffer.start_ = *start;
    return true;
  };

  const std::scoped_lock lock(mutex_);
  std::erase_if(slabs_, [](const std::weak_ptr<Slab>& slab) { return slab.expired(); });
  const bool shares = needs.size <= kSharedSlabBytes / 4;
  for (const std::weak_ptr<Slab>& weak : slabs_) {
    const std::shared_ptr<Slab> slab = shares ? weak.lock() : nullptr;
    if (slab && slab->type == type && (slab->host != nullptr) == mapped && try_in(slab)) return;
  }

  const Adapter& adapter = device_->adapter();
  const VkDeviceSize heap =
      adapter.memory.memoryHeaps[adapter.memory.memoryTypes[type].heapIndex].size;
  const VkDeviceSize size = shares ? kSharedSlabBytes : needs.size;
  if (size > heap) {
    fail(ErrorCode::OutOfMemory, "{}: the GPU has only {} bytes", device_->name(), heap);
  }
  if (const std::uint32_t most = adapter.properties.limits.maxMemoryAllocationCount;
      slabs_.size() >= most) {
    fail(ErrorCode::OutOfMemory, "{}: the driver allows only {} allocations", device_->name(),
         most);
  }
  const auto slab = std::make_shared<Slab>(*device_, type, size, mapped);
  slabs_.push_back(slab);
  try_in(slab);
}

}  // namespace ferrule::gpu::vulkan
