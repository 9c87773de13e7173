#include "gpu/vulkan/adapter.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <limits>
#include <string>
#include <vector>

#include "base/errors.h"

namespace ferrule::gpu::vulkan {
namespace {

/// Contexts take turns at these. More would cost memory and time at start, and overlap no better.
constexpr std::uint32_t kMostQueues = 4;

/// Puts `link` into the chain of structures that starts at `head`.
template <class Head, class Link>
void extend(Head& head, Link& link) {
  link.pNext = const_cast<void*>(static_cast<const void*>(head.pNext));
  head.pNext = &link;
}

/// The features of a device, as they are both asked about and enabled.
struct Features {
  /// Structures that a device does not know must stay out of the chain.
  explicit Features([[maybe_unused]] bool with_matrices) {
    extend(core, v12);
#if defined(VK_KHR_cooperative_matrix)
    if (!with_matrices) return;
    extend(core, v13);
    extend(core, matrices);
#endif
  }
  Features(const Features&) = delete;
  Features& operator=(const Features&) = delete;

  VkPhysicalDeviceFeatures2 core{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDeviceVulkan12Features v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
#if defined(VK_KHR_cooperative_matrix)
  VkPhysicalDeviceVulkan13Features v13{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};

  /// All that kernels with cooperative matrices need.
  std::array<VkBool32*, 5> for_matrices() {
    return {&matrices.cooperativeMatrix, &v12.shaderFloat16, &v12.vulkanMemoryModel,
            &v12.vulkanMemoryModelDeviceScope, &v13.computeFullSubgroups};
  }
#endif
};

class Extensions {
 public:
  Extensions(const Instance& instance, VkPhysicalDevice device)
      : all_(enumerate<VkExtensionProperties>([&](std::uint32_t* count, VkExtensionProperties* to) {
          check(instance.EnumerateDeviceExtensionProperties(device, nullptr, count, to),
                "vkEnumerateDeviceExtensionProperties");
        })) {}

  bool has(std::string_view name) const {
    return std::ranges::any_of(all_, [&](const auto& each) { return each.extensionName == name; });
  }

 private:
  std::vector<VkExtensionProperties> all_;
};

Card::Kind kind_of(VkPhysicalDeviceType type) {
  if (type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU) return Card::Kind::Discrete;
  if (type == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU) return Card::Kind::Integrated;
  return type == VK_PHYSICAL_DEVICE_TYPE_CPU ? Card::Kind::Software : Card::Kind::Other;
}

/// A family without graphics is preferred, so that a long run does not hold up the desktop.
void choose_queues(const Instance& instance, Adapter& adapter) {
  const auto families =
      enumerate<VkQueueFamilyProperties>([&](std::uint32_t* count, VkQueueFamilyProperties* to) {
        instance.GetPhysicalDeviceQueueFamilyProperties(adapter.handle, count, to);
      });
  for (std::uint32_t index = 0; index < families.size(); ++index) {
    const VkQueueFamilyProperties& family = families[index];
    if ((family.queueFlags & VK_QUEUE_COMPUTE_BIT) == 0) continue;
    adapter.queue_family = index;
    adapter.queue_count = std::min(family.queueCount, kMostQueues);
    adapter.timestamp_bits = family.timestampValidBits;
    if ((family.queueFlags & VK_QUEUE_GRAPHICS_BIT) == 0) return;
  }
}

/// Vulkan does not count multiprocessors, but two vendors' extensions do.
std::uint32_t count_compute_units(const Instance& instance, const Adapter& adapter,
                                  const Extensions& extensions) {
  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
  VkPhysicalDeviceShaderCoreProperties2AMD amd{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD};
  if (extensions.has(VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) extend(all, nvidia);
  if (extensions.has(VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME)) extend(all, amd);
  instance.GetPhysicalDeviceProperties2(adapter.handle, &all);
  const std::uint32_t count = std::max(nvidia.shaderSMCount, amd.activeComputeUnitCount);
  if (count != 0) return count;
  return adapter.card.kind == Card::Kind::Discrete ? 32 : 8;
}

Limits limits_of(const VkPhysicalDeviceLimits& device, VkDeviceSize allocation_bytes) {
  // Kernels find their way in a binding with 32-bit signed offsets.
  constexpr std::uint32_t kMostArgumentBytes = std::numeric_limits<std::int32_t>::max();
  const auto& groups = device.maxComputeWorkGroupCount;
  return {.allocation_bytes = static_cast<std::size_t>(
              std::min<VkDeviceSize>(allocation_bytes, std::numeric_limits<std::ptrdiff_t>::max()) /
              256 * 256),
          .argument_bytes = std::min(device.maxStorageBufferRange, kMostArgumentBytes) / 256 * 256,
          .argument_alignment = std::max<std::size_t>(device.minStorageBufferOffsetAlignment, 16),
          .shared_bytes = device.maxComputeSharedMemorySize,
          .group_threads =
              std::min(device.maxComputeWorkGroupInvocations, device.maxComputeWorkGroupSize[0]),
          .groups = {groups[0], groups[1], groups[2]}};
}

/// What a device lacks, beyond what every device of Vulkan 1.2 has. Empty if nothing.
std::string find_problem(const Adapter& adapter, bool preserves_infinities) {
  constexpr Limits kLeast;
  const auto too_few = [](const char* what, std::size_t has, std::size_t needed) {
    return format("it allows {} {}, and ferrule needs {}", has, what, needed);
  };
  const Limits& limits = adapter.limits;
  const std::uint32_t buffers = adapter.properties.limits.maxPerStageDescriptorStorageBuffers;
  if (adapter.queue_count == 0) return "it cannot run compute shaders";
  if (!preserves_infinities) return "its arithmetic does not preserve infinities and NaNs";
  if (buffers < kMaxArguments) return too_few("buffers in a kernel", buffers, kMaxArguments);
  if (limits.group_threads < kLeast.group_threads) {
    return too_few("threads in a group", limits.group_threads, kLeast.group_threads);
  }
  if (limits.shared_bytes < kLeast.shared_bytes) {
    return too_few("bytes of shared memory", limits.shared_bytes, kLeast.shared_bytes);
  }
  return "";
}

#if defined(VK_KHR_cooperative_matrix)
/// Some drivers offer cooperative matrices that are slower than plain arithmetic.
bool has_slow_matrices(std::uint32_t vendor, VkDriverId driver,
                       const VkPhysicalDeviceVulkan13Properties& v13) {
  // AMD's own emulate them before RDNA 3, which also brought dot products of mixed signs.
  if (driver == VK_DRIVER_ID_AMD_PROPRIETARY || driver == VK_DRIVER_ID_AMD_OPEN_SOURCE) {
    return v13.integerDotProduct4x8BitPackedMixedSignednessAccelerated == VK_FALSE;
  }
  // Intel's gain from Xe2 on, which is when subgroups of 8 went.
  constexpr std::uint32_t kIntel = 0x8086;
  return vendor == kIntel && v13.minSubgroupSize < 16;
}

/// The largest that the kernels can use.
std::optional<MatrixShape> find_matrices(const Instance& instance, const Adapter& adapter) {
  Features features(true);
  instance.GetPhysicalDeviceFeatures2(adapter.handle, &features.core);
  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceCooperativeMatrixPropertiesKHR stages{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
  extend(all, stages);
  instance.GetPhysicalDeviceProperties2(adapter.handle, &all);
  const auto list = reinterpret_cast<PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR>(
      instance.GetInstanceProcAddr(instance.handle,
                                   "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  if (list == nullptr ||
      (stages.cooperativeMatrixSupportedStages & VK_SHADER_STAGE_COMPUTE_BIT) == 0 ||
      !std::ranges::all_of(features.for_matrices(), [](const VkBool32* has) { return *has; })) {
    return std::nullopt;
  }

  using Shape = VkCooperativeMatrixPropertiesKHR;
  const auto shapes = enumerate<Shape>(
      [&](std::uint32_t* count, Shape* to) {
        check(list(adapter.handle, count, to), "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
      },
      {VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR});
  const auto fits = [](std::uint32_t side) { return side == 8 || side == 16; };
  std::optional<MatrixShape> best;
  for (const Shape& shape : shapes) {
    const bool serves =
        fits(shape.MSize) && fits(shape.NSize) && fits(shape.KSize) &&
        shape.AType == VK_COMPONENT_TYPE_FLOAT16_KHR && shape.BType == shape.AType &&
        shape.CType == VK_COMPONENT_TYPE_FLOAT32_KHR && shape.ResultType == shape.CType &&
        shape.saturatingAccumulation == VK_FALSE && shape.scope == VK_SCOPE_SUBGROUP_KHR;
    if (serves &&
        (!best || shape.MSize * shape.NSize * shape.KSize > best->m * best->n * best->k)) {
      best = {shape.MSize, shape.NSize, shape.KSize};
    }
  }
  return best;
}
#endif

std::string describe(const Adapter& adapter, const VkPhysicalDeviceVulkan12Properties& v12) {
  VkDeviceSize bytes = 0;
  for (const VkMemoryHeap& heap :
       std::span(adapter.memory.memoryHeaps, adapter.memory.memoryHeapCount)) {
    if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0) bytes = std::max(bytes, heap.size);
  }
  std::string matrices;
  if (const auto& shape = adapter.matrices) {
    matrices = format(", cooperative matrices of {}x{}x{}", shape->m, shape->n, shape->k);
  }
  return format("{} {}, Vulkan 1.{}, {} MiB{}", &v12.driverName[0], &v12.driverInfo[0],
                VK_API_VERSION_MINOR(adapter.properties.apiVersion), bytes >> 20, matrices);
}

}  // namespace

Adapter Adapter::examine(const Instance& instance, VkPhysicalDevice handle) {
  Adapter adapter{.handle = handle};
  instance.GetPhysicalDeviceProperties(handle, &adapter.properties);
  adapter.card = {.name = adapter.properties.deviceName,
                  .kind = kind_of(adapter.properties.deviceType)};
  const std::uint32_t version = std::min(instance.version, adapter.properties.apiVersion);
  if (version < VK_API_VERSION_1_2) {
    adapter.card.problem =
        format("its driver has Vulkan 1.{}, and ferrule needs 1.2", VK_API_VERSION_MINOR(version));
    return adapter;
  }
  const Extensions extensions(instance, handle);
  instance.GetPhysicalDeviceMemoryProperties(handle, &adapter.memory);
  choose_queues(instance, adapter);

  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceVulkan11Properties v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
  VkPhysicalDeviceVulkan12Properties v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceVulkan13Properties v13{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES};
  extend(all, v11);
  extend(all, v12);
  if (version >= VK_API_VERSION_1_3) extend(all, v13);
  instance.GetPhysicalDeviceProperties2(handle, &all);

  // Before 1.3, a driver does not say how large a buffer may be.
  const VkDeviceSize buffer_bytes = v13.maxBufferSize != 0 ? v13.maxBufferSize : 1U << 31;
  adapter.limits =
      limits_of(adapter.properties.limits, std::min(v11.maxMemoryAllocationSize, buffer_bytes));
  adapter.limits.compute_units = count_compute_units(instance, adapter, extensions);

  Features features(false);
  instance.GetPhysicalDeviceFeatures2(handle, &features.core);
  adapter.int64 = features.core.features.shaderInt64 == VK_TRUE;
#if defined(VK_KHR_cooperative_matrix)
  // The kernels share out their tile among two subgroups or more, of any size.
  if (version >= VK_API_VERSION_1_3 && v13.maxSubgroupSize <= 64 &&
      extensions.has(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME) &&
      !has_slow_matrices(adapter.properties.vendorID, v12.driverID, v13)) {
    adapter.matrices = find_matrices(instance, adapter);
  }
#endif

  adapter.card.details = describe(adapter, v12);
  adapter.card.problem =
      find_problem(adapter, v12.shaderSignedZeroInfNanPreserveFloat32 == VK_TRUE);
  return adapter;
}

bool Adapter::meets(std::string_view needs) const {
  while (!needs.empty()) {
    const std::string_view word = needs.substr(0, needs.find(' '));
    needs.remove_prefix(std::min(needs.size(), word.size() + 1));
    const bool met = (word == "int64" && int64) || (word == "cooperative_matrix" && matrices);
    if (!met) return false;
  }
  return true;
}

VkDevice Adapter::create_device(const Instance& instance) const {
  const bool with_matrices = matrices.has_value();
  Features features(with_matrices);
  features.core.features.shaderInt64 = int64 ? VK_TRUE : VK_FALSE;
  features.v12.uniformBufferStandardLayout = VK_TRUE;  // Every device of 1.2 has it.
  std::vector<const char*> extensions;
#if defined(VK_KHR_cooperative_matrix)
  if (with_matrices) {
    for (VkBool32* feature : features.for_matrices()) *feature = VK_TRUE;
    extensions.push_back(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME);
  }
#endif

  const std::vector<float> priorities(queue_count, 0.5F);
  const VkDeviceQueueCreateInfo queues{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                       .queueFamilyIndex = queue_family,
                                       .queueCount = queue_count,
                                       .pQueuePriorities = priorities.data()};
  const VkDeviceCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
      .pNext = &features.core,
      .queueCreateInfoCount = 1,
      .pQueueCreateInfos = &queues,
      .enabledExtensionCount = static_cast<std::uint32_t>(extensions.size()),
      .ppEnabledExtensionNames = extensions.data()};
  VkDevice device = VK_NULL_HANDLE;
  check(instance.CreateDevice(handle, &info, nullptr, &device), "vkCreateDevice");
  return device;
}

}  // namespace ferrule::gpu::vulkan
