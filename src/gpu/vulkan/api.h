#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

// The functions of Vulkan that ferrule calls, in tables rather than in globals.
namespace ferrule::gpu::vulkan {

// clang-format off
#define FERRULE_VULKAN_INSTANCE_FUNCTIONS(X)                                                       \
  X(CreateDevice) X(DestroyDevice) X(DestroyInstance) X(EnumerateDeviceExtensionProperties)        \
  X(EnumeratePhysicalDevices) X(GetDeviceProcAddr) X(GetPhysicalDeviceFeatures2)                   \
  X(GetPhysicalDeviceMemoryProperties) X(GetPhysicalDeviceProperties)                              \
  X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceQueueFamilyProperties)

#define FERRULE_VULKAN_DEVICE_FUNCTIONS(X)                                                         \
  X(AllocateCommandBuffers) X(AllocateDescriptorSets) X(AllocateMemory) X(BeginCommandBuffer)      \
  X(BindBufferMemory) X(CmdBindDescriptorSets) X(CmdBindPipeline) X(CmdCopyBuffer) X(CmdDispatch)  \
  X(CmdPipelineBarrier) X(CmdResetQueryPool) X(CmdWriteTimestamp) X(CreateBuffer)                  \
  X(CreateCommandPool) X(CreateComputePipelines) X(CreateDescriptorPool)                           \
  X(CreateDescriptorSetLayout) X(CreateFence) X(CreatePipelineCache) X(CreatePipelineLayout)       \
  X(CreateQueryPool) X(CreateShaderModule) X(DestroyBuffer) X(DestroyCommandPool)                  \
  X(DestroyDescriptorPool) X(DestroyDescriptorSetLayout) X(DestroyFence) X(DestroyPipeline)        \
  X(DestroyPipelineCache) X(DestroyPipelineLayout) X(DestroyQueryPool) X(DestroyShaderModule)      \
  X(EndCommandBuffer) X(FlushMappedMemoryRanges) X(FreeMemory) X(GetBufferMemoryRequirements)      \
  X(GetDeviceQueue) X(GetPipelineCacheData) X(GetQueryPoolResults)                                 \
  X(InvalidateMappedMemoryRanges) X(MapMemory) X(QueueSubmit) X(ResetCommandPool) X(ResetFences)   \
  X(UpdateDescriptorSets) X(WaitForFences)
// clang-format on

#define FERRULE_VULKAN_MEMBER(name) PFN_vk##name name = nullptr;

/// An instance with its functions. Only the exit hook destroys it.
struct Instance {
  /// Opens the system's loader. Throws DeviceUnavailable with the cause.
  static Instance create();

  VkInstance handle = VK_NULL_HANDLE;
  std::uint32_t version = 0;  ///< The latest that both the loader and ferrule know.
  /// How many of its devices have not been destroyed. They share the count.
  std::shared_ptr<std::atomic<int>> devices = std::make_shared<std::atomic<int>>(0);
  PFN_vkGetInstanceProcAddr GetInstanceProcAddr = nullptr;
  FERRULE_VULKAN_INSTANCE_FUNCTIONS(FERRULE_VULKAN_MEMBER)
};

struct DeviceFunctions {
  /// Throws DeviceUnavailable if one is missing.
  static DeviceFunctions of(const Instance& instance, VkDevice device);

  FERRULE_VULKAN_DEVICE_FUNCTIONS(FERRULE_VULKAN_MEMBER)
};

#undef FERRULE_VULKAN_MEMBER

/// Throws for an error: OutOfMemory if that is what it means, and otherwise Failed.
void check(VkResult result, const char* call);

/// Calls `list(&count, items)` twice, as Vulkan's enumerations want.
template <class Item, class List>
std::vector<Item> enumerate(const List& list, const Item& blank = {}) {
  std::uint32_t count = 0;
  list(&count, nullptr);
  std::vector<Item> items(count, blank);
  if (count != 0) list(&count, items.data());
  items.resize(count);
  return items;
}

}  // namespace ferrule::gpu::vulkan
