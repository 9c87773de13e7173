#include "gpu/vulkan/imposter.h"

#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <vulkan/vulkan_core.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <sstream>
#include <string_view>
#include <thread>
#include <vector>

namespace ferrule::testing {

Imposter& imposter() {
  static constinit Imposter state;
  return state;
}

namespace {

constexpr VkDeviceSize kCoarse = 256;

/// The posed types of memory. All are the real driver's first.
enum MemoryType : std::uint32_t { kHidden, kUncached, kCached, kWindow, kTypeCount };

struct Allocation {
  std::uint32_t type = 0;
  VkDeviceSize size = 0;
  std::byte* real = nullptr;
  std::unique_ptr<std::byte[]> host_view;
};

/// Never destroyed, since ferrule's exit hook calls in here.
struct Books {
  std::mutex mutex;
  std::map<VkDeviceMemory, Allocation> allocations;
  std::map<VkQueue, VkDevice> queues;
  std::map<VkDevice, bool> lost;
};
Books& books() {
  static auto* const books = new Books;
  return *books;
}

void demand(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "Vulkan is misused: %s\n", rule);
  std::abort();
}

/// The real function behind a stand-in.
template <auto StandIn>
std::atomic<decltype(StandIn)> real = nullptr;

bool runs_short() {
  int left = imposter().calls_until_shortage;
  while (left > 0 && !imposter().calls_until_shortage.compare_exchange_weak(left, left - 1)) {
  }
  return left == 1;
}

/// Stands in for a function that needs nothing more than to run out of memory.
template <int Line, class Function>
struct Fallible;

template <int Line, class... Arguments>
struct Fallible<Line, VkResult (*)(Arguments...)> {
  static VkResult call(Arguments... arguments) {
    return runs_short() ? VK_ERROR_OUT_OF_DEVICE_MEMORY : real<call>.load()(arguments...);
  }
};

void pose(VkPhysicalDeviceProperties& card) {
  card.deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  card.limits.maxMemoryAllocationCount = Imposter::kMostAllocations;
  card.limits.nonCoherentAtomSize = kCoarse;
  card.limits.minStorageBufferOffsetAlignment = kCoarse;
  card.limits.minUniformBufferOffsetAlignment = kCoarse;
  if (const auto minor = imposter().minor_version.load())
    card.apiVersion = VK_MAKE_API_VERSION(0, 1, minor, 0);
  if (const auto bytes = imposter().shared_bytes.load())
    card.limits.maxComputeSharedMemorySize = bytes;
  if (const auto vendor = imposter().vendor.load()) card.vendorID = vendor;
}

void get_properties(VkPhysicalDevice card, VkPhysicalDeviceProperties* properties) {
  real<get_properties>.load()(card, properties);
  pose(*properties);
}

void get_more_properties(VkPhysicalDevice card, VkPhysicalDeviceProperties2* all) {
  real<get_more_properties>.load()(card, all);
  for (auto* link = static_cast<VkBaseOutStructure*>(all->pNext); link != nullptr;
       link = link->pNext) {
    if (link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES) {
      auto& v12 = *reinterpret_cast<VkPhysicalDeviceVulkan12Properties*>(link);
      if (const auto driver = imposter().driver.load())
        v12.driverID = static_cast<VkDriverId>(driver);
    } else if (link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES) {
      auto& v13 = *reinterpret_cast<VkPhysicalDeviceVulkan13Properties*>(link);
      if (const auto threads = imposter().least_subgroup.load()) v13.minSubgroupSize = threads;
      if (const auto threads = imposter().most_subgroup.load()) v13.maxSubgroupSize = threads;
      v13.integerDotProduct4x8BitPackedMixedSignednessAccelerated =
          imposter().has_mixed_dot_products ? VK_TRUE : VK_FALSE;
    }
  }
}

#if defined(VK_NV_cooperative_matrix2)
const char* posed_matrices() {
  return std::getenv("IMPOSTER_MATRICES");  // NOLINT(concurrency-mt-unsafe)
}

VkResult list_matrices(VkPhysicalDevice card, std::uint32_t* count,
                       VkCooperativeMatrixPropertiesKHR* shapes) {
  const VkResult result = real<list_matrices>.load()(card, count, shapes);
  if (shapes == nullptr || posed_matrices() == nullptr) return result;
  for (auto* shape = shapes; shape != shapes + *count; ++shape) {
    char by = 0;
    std::istringstream text(posed_matrices());
    text >> shape->MSize >> by >> shape->NSize >> by >> shape->KSize;
    demand(!text.fail(), "IMPOSTER_MATRICES is not MxNxK");
  }
  return result;
}
#endif

void get_memory_properties(VkPhysicalDevice card, VkPhysicalDeviceMemoryProperties* memory) {
  real<get_memory_properties>.load()(card, memory);
  memory->memoryHeapCount = 2;
  memory->memoryHeaps[1] = {memory->memoryHeaps[0].size, 0};
  memory->memoryTypeCount = kTypeCount;
  memory->memoryTypes[kHidden] = {VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0};
  memory->memoryTypes[kUncached] = {VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT, 1};
  memory->memoryTypes[kCached] = {
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, 1};
  memory->memoryTypes[kWindow] = {
      VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT | VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT, 0};
}

VkResult create_device(VkPhysicalDevice card, const VkDeviceCreateInfo* info,
                       const VkAllocationCallbacks* callbacks, VkDevice* device) {
  if (runs_short()) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  VkDeviceCreateInfo asked = *info;
#if defined(VK_NV_cooperative_matrix2)
  std::vector<const char*> extensions(info->ppEnabledExtensionNames,
                                      info->ppEnabledExtensionNames + info->enabledExtensionCount);
  const VkPhysicalDeviceCooperativeMatrix2FeaturesNV flexible{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_2_FEATURES_NV,
      .pNext = const_cast<void*>(info->pNext),
      .cooperativeMatrixFlexibleDimensions = VK_TRUE};
  const std::string_view needed = VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME;
  if (posed_matrices() != nullptr && std::ranges::count(extensions, needed) != 0) {
    extensions.push_back(VK_NV_COOPERATIVE_MATRIX_2_EXTENSION_NAME);
    asked.pNext = &flexible;
    asked.ppEnabledExtensionNames = extensions.data();
    ++asked.enabledExtensionCount;
  }
#endif
  const VkResult result = real<create_device>.load()(card, &asked, callbacks, device);
  imposter().devices += result == VK_SUCCESS ? 1 : 0;
  return result;
}

void destroy_device(VkDevice device, const VkAllocationCallbacks* callbacks) {
  const std::scoped_lock lock(books().mutex);
  books().lost.erase(device);
  real<destroy_device>.load()(device, callbacks);
  --imposter().devices;
}

void destroy_instance(VkInstance instance, const VkAllocationCallbacks* callbacks) {
  demand(imposter().devices == 0, "an instance goes before its devices");
  real<destroy_instance>.load()(instance, callbacks);
  ++imposter().instances_destroyed;
}

void get_requirements(VkDevice device, VkBuffer buffer, VkMemoryRequirements* needs) {
  real<get_requirements>.load()(device, buffer, needs);
  needs->memoryTypeBits = (1U << kTypeCount) - 1;
}

VkResult allocate_memory(VkDevice device, const VkMemoryAllocateInfo* info,
                         const VkAllocationCallbacks* callbacks, VkDeviceMemory* memory) {
  const bool on_card = info->memoryTypeIndex == kHidden || info->memoryTypeIndex == kWindow;
  if (runs_short() || (on_card && imposter().device_memory_is_full)) {
    return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  }
  VkMemoryAllocateInfo first_type = *info;
  first_type.memoryTypeIndex = 0;
  const VkResult result = real<allocate_memory>.load()(device, &first_type, callbacks, memory);
  if (result != VK_SUCCESS) return result;
  const std::scoped_lock lock(books().mutex);
  books().allocations[*memory] = {info->memoryTypeIndex, info->allocationSize};
  ++imposter().allocations;
  return result;
}

void free_memory(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks* callbacks) {
  const std::scoped_lock lock(books().mutex);
  books().allocations.erase(memory);
  real<free_memory>.load()(device, memory, callbacks);
  --imposter().allocations;
}

VkResult map_memory(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset, VkDeviceSize size,
                    VkMemoryMapFlags flags, void** address) {
  if (runs_short()) return VK_ERROR_MEMORY_MAP_FAILED;
  const std::scoped_lock lock(books().mutex);
  Allocation& allocation = books().allocations.at(memory);
  demand(allocation.type != kHidden, "memory that the host cannot see is mapped");
  const VkResult result = real<map_memory>.load()(device, memory, offset, size, flags, address);
  allocation.real = static_cast<std::byte*>(*address);
  allocation.host_view = std::make_unique_for_overwrite<std::byte[]>(allocation.size);
  *address = allocation.host_view.get();
  return result;
}

template <bool ToDevice>
VkResult reconcile(VkDevice /*device*/, std::uint32_t count, const VkMappedMemoryRange* ranges) {
  if (runs_short()) return VK_ERROR_OUT_OF_HOST_MEMORY;
  const std::scoped_lock lock(books().mutex);
  for (const VkMappedMemoryRange* range = ranges; range != ranges + count; ++range) {
    Allocation& allocation = books().allocations.at(range->memory);
    demand(range->offset % kCoarse == 0 && range->size % kCoarse == 0 &&
               range->offset + range->size <= allocation.size,
           "a flushed or invalidated range is not made of the allocation's atoms");
    std::byte* seen = &allocation.host_view[range->offset];
    std::byte* kept = allocation.real + range->offset;
    std::memcpy(ToDevice ? kept : seen, ToDevice ? seen : kept, range->size);
  }
  return VK_SUCCESS;
}

void get_queue(VkDevice device, std::uint32_t family, std::uint32_t index, VkQueue* queue) {
  real<get_queue>.load()(device, family, index, queue);
  const std::scoped_lock lock(books().mutex);
  books().queues[*queue] = device;
}

/// The caller has the lock.
bool is_lost(VkDevice device) {
  return books().lost[device] |= imposter().lose_device.exchange(false);
}

VkResult submit(VkQueue queue, std::uint32_t count, const VkSubmitInfo* work, VkFence fence) {
  if (runs_short()) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  ++imposter().submissions;
  const VkResult result = real<submit>.load()(queue, count, work, fence);
  const std::scoped_lock lock(books().mutex);
  return is_lost(books().queues.at(queue)) ? VK_ERROR_DEVICE_LOST : result;
}

VkResult wait(VkDevice device, std::uint32_t count, const VkFence* fences, VkBool32 all,
              std::uint64_t timeout) {
  if (imposter().hang) {
    std::this_thread::sleep_for(std::chrono::nanoseconds(timeout));
    return VK_TIMEOUT;
  }
  std::unique_lock lock(books().mutex);
  const bool lost = is_lost(device);
  lock.unlock();
  // A lost device does no more work, so the real one must finish.
  const VkResult result =
      real<wait>.load()(device, count, fences, all, lost ? UINT64_MAX : timeout);
  return lost ? VK_ERROR_DEVICE_LOST : result;
}

void barrier(VkCommandBuffer commands, VkPipelineStageFlags from, VkPipelineStageFlags to,
             VkDependencyFlags flags, std::uint32_t count, const VkMemoryBarrier* barriers,
             std::uint32_t buffer_count, const VkBufferMemoryBarrier* buffers,
             std::uint32_t image_count, const VkImageMemoryBarrier* images) {
  if (!imposter().drop_barriers) {
    real<barrier>.load()(commands, from, to, flags, count, barriers, buffer_count, buffers,
                         image_count, images);
    return;
  }
  // Launches still wait for copies, and copies for everything.
  const VkMemoryBarrier after_copies{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr,
                                     VK_ACCESS_TRANSFER_WRITE_BIT,
                                     VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
  const VkMemoryBarrier before_copies{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr,
                                      VK_ACCESS_MEMORY_WRITE_BIT,
                                      VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT};
  real<barrier>.load()(commands, VK_PIPELINE_STAGE_TRANSFER_BIT, to, 0, 1, &after_copies, 0,
                       nullptr, 0, nullptr);
  real<barrier>.load()(commands, from, VK_PIPELINE_STAGE_TRANSFER_BIT, 0, 1, &before_copies, 0,
                       nullptr, 0, nullptr);
}

VkResult create_cache(VkDevice device, const VkPipelineCacheCreateInfo* info,
                      const VkAllocationCallbacks* callbacks, VkPipelineCache* cache) {
  imposter().cache_bytes_offered = info->initialDataSize;
  return runs_short() ? VK_ERROR_OUT_OF_HOST_MEMORY
                      : real<create_cache>.load()(device, info, callbacks, cache);
}

/// Makes each `fma` a product and a sum, which the real driver may not fuse again.
std::vector<std::uint32_t> without_fma(std::span<const std::uint32_t> code) {
  // SPIR-V's numbers. An instruction starts with its length in words and its operation.
  constexpr std::size_t kIdBound = 3;
  constexpr std::size_t kHeaderWords = 5;
  constexpr std::uint32_t kExtInst = (8U << 16) | 12;
  constexpr std::uint32_t kDecorate = (3U << 16) | 71;
  constexpr std::uint32_t kAdd = (5U << 16) | 129;
  constexpr std::uint32_t kMultiply = (5U << 16) | 133;
  constexpr std::uint32_t kNoContraction = 42;
  constexpr std::uint32_t kFma = 50;

  std::vector<std::uint32_t> result(code.begin(), code.begin() + kHeaderWords);
  std::vector<std::uint32_t> decorations;
  std::ptrdiff_t among_decorations = 0;
  for (std::size_t at = kHeaderWords; at < code.size(); at += code[at] >> 16) {
    const auto words = code.subspan(at, code[at] >> 16);
    if (words[0] == kDecorate) among_decorations = std::ssize(result);
    if (words[0] != kExtInst || words[4] != kFma) {
      result.insert(result.end(), words.begin(), words.end());
      continue;
    }
    const std::uint32_t product = result[kIdBound]++;
    result.insert(result.end(), {kMultiply, words[1], product, words[5], words[6]});
    result.insert(result.end(), {kAdd, words[1], words[2], product, words[7]});
    decorations.insert(decorations.end(), {kDecorate, product, kNoContraction});
  }
  result.insert(result.begin() + among_decorations, decorations.begin(), decorations.end());
  return result;
}

VkResult create_shader(VkDevice device, const VkShaderModuleCreateInfo* info,
                       const VkAllocationCallbacks* callbacks, VkShaderModule* shader) {
  if (runs_short()) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  const std::vector<std::uint32_t> code = without_fma({info->pCode, info->codeSize / 4});
  VkShaderModuleCreateInfo unfused = *info;
  unfused.codeSize = 4 * code.size();
  unfused.pCode = code.data();
  return real<create_shader>.load()(device, &unfused, callbacks, shader);
}

PFN_vkVoidFunction interpose(std::string_view name, PFN_vkVoidFunction found);

PFN_vkVoidFunction find_for_device(VkDevice device, const char* name) {
  return interpose(name, real<find_for_device>.load()(device, name));
}

PFN_vkVoidFunction interpose(std::string_view name, PFN_vkVoidFunction found) {
#define STAND_IN(function, ...)                               \
  if (found != nullptr && name == #function) {                \
    constexpr PFN_##function kStandIn = __VA_ARGS__;          \
    real<kStandIn> = reinterpret_cast<PFN_##function>(found); \
    return reinterpret_cast<PFN_vkVoidFunction>(kStandIn);    \
  }
#define FALLIBLE(function) STAND_IN(function, Fallible<__LINE__, PFN_##function>::call)
  STAND_IN(vkAllocateMemory, allocate_memory)
  STAND_IN(vkCmdPipelineBarrier, barrier)
  STAND_IN(vkCreateDevice, create_device)
  STAND_IN(vkCreatePipelineCache, create_cache)
  STAND_IN(vkCreateShaderModule, create_shader)
  STAND_IN(vkDestroyDevice, destroy_device)
  STAND_IN(vkDestroyInstance, destroy_instance)
  STAND_IN(vkFlushMappedMemoryRanges, reconcile<true>)
  STAND_IN(vkFreeMemory, free_memory)
  STAND_IN(vkGetBufferMemoryRequirements, get_requirements)
  STAND_IN(vkGetDeviceProcAddr, find_for_device)
  STAND_IN(vkGetDeviceQueue, get_queue)
  STAND_IN(vkGetPhysicalDeviceMemoryProperties, get_memory_properties)
  STAND_IN(vkGetPhysicalDeviceProperties, get_properties)
  STAND_IN(vkGetPhysicalDeviceProperties2, get_more_properties)
  STAND_IN(vkInvalidateMappedMemoryRanges, reconcile<false>)
  STAND_IN(vkMapMemory, map_memory)
  STAND_IN(vkQueueSubmit, submit)
  STAND_IN(vkWaitForFences, wait)
#if defined(VK_NV_cooperative_matrix2)
  STAND_IN(vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR, list_matrices)
#endif
  FALLIBLE(vkAllocateCommandBuffers)
  FALLIBLE(vkAllocateDescriptorSets)
  FALLIBLE(vkBeginCommandBuffer)
  FALLIBLE(vkBindBufferMemory)
  FALLIBLE(vkCreateBuffer)
  FALLIBLE(vkCreateCommandPool)
  FALLIBLE(vkCreateComputePipelines)
  FALLIBLE(vkCreateDescriptorPool)
  FALLIBLE(vkCreateDescriptorSetLayout)
  FALLIBLE(vkCreateFence)
  FALLIBLE(vkCreatePipelineLayout)
  FALLIBLE(vkCreateQueryPool)
  FALLIBLE(vkEndCommandBuffer)
  FALLIBLE(vkResetCommandPool)
  FALLIBLE(vkResetFences)
#undef FALLIBLE
#undef STAND_IN
  return found;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] PFN_vkVoidFunction vkGetInstanceProcAddr(
    VkInstance instance, const char* name) {
  static const auto find = [] {
    void* loader = dlopen(REAL_LOADER, RTLD_NOW | RTLD_LOCAL);
    demand(loader != nullptr, "the real loader is missing");
    return reinterpret_cast<PFN_vkGetInstanceProcAddr>(dlsym(loader, "vkGetInstanceProcAddr"));
  }();
  return interpose(name, find(instance, name));
}

}  // namespace ferrule::testing
