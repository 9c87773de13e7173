#include "gpu/vulkan/api.h"

#include <algorithm>
#include <string>

#include "base/errors.h"
#include "gpu/system.h"

namespace ferrule::gpu::vulkan {
namespace {

#if defined(_WIN32)
constexpr char kLoader[] = "vulkan-1.dll";
#elif defined(__APPLE__)
constexpr char kLoader[] = "libvulkan.1.dylib";
#else
constexpr char kLoader[] = "libvulkan.so.1";
#endif

template <class Function, class Found>
void require(Function& function, Found found, const char* name) {
  if (found == nullptr) {
    fail(ErrorCode::DeviceUnavailable, "this Vulkan lacks {}: ferrule needs version 1.2", name);
  }
  function = reinterpret_cast<Function>(found);
}

std::string explain(VkResult result) {
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY:
      return "the host is out of memory";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      return "the GPU is out of memory";
    case VK_ERROR_MEMORY_MAP_FAILED:
      return "there is no room to map the memory";
    case VK_ERROR_OUT_OF_POOL_MEMORY:
    case VK_ERROR_TOO_MANY_OBJECTS:
      return "the driver has no room for more objects of this kind";
    case VK_ERROR_DEVICE_LOST:
      return "the device was lost, as it is when a driver resets or a card is removed";
    case VK_ERROR_INITIALIZATION_FAILED:
      return "the driver could not start";
    case VK_ERROR_INCOMPATIBLE_DRIVER:
      return "no Vulkan driver is installed, or none works here";
    case VK_ERROR_LAYER_NOT_PRESENT:
      return "a layer that the environment asks for cannot be loaded";
    default:
      return format("the driver returned VkResult {}", static_cast<int>(result));
  }
}

}  // namespace

Instance Instance::create() {
  const Library loader = in_context([] { return "Vulkan's loader is not installed"; },
                                    [] { return Library(kLoader); });
  Instance instance;
  require(instance.GetInstanceProcAddr, loader.find("vkGetInstanceProcAddr"),
          "vkGetInstanceProcAddr");
#define FERRULE_FIND(function, name) \
  require(function, instance.GetInstanceProcAddr(instance.handle, name), name)

  PFN_vkEnumerateInstanceVersion enumerate_version = nullptr;
  FERRULE_FIND(enumerate_version, "vkEnumerateInstanceVersion");
  check(enumerate_version(&instance.version), "vkEnumerateInstanceVersion");
  if (instance.version < VK_API_VERSION_1_2) {
    fail(ErrorCode::DeviceUnavailable, "Vulkan's loader has version 1.{}, and ferrule needs 1.2",
         VK_API_VERSION_MINOR(instance.version));
  }
  instance.version = std::min(instance.version, VK_API_VERSION_1_3);

  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pEngineName = "ferrule",
                                      .apiVersion = instance.version};
  const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                  .pApplicationInfo = &application};
  PFN_vkCreateInstance create_instance = nullptr;
  FERRULE_FIND(create_instance, "vkCreateInstance");
  if (const VkResult result = create_instance(&info, nullptr, &instance.handle); result < 0) {
    fail(ErrorCode::DeviceUnavailable, "vkCreateInstance: {}", explain(result));
  }
  // The instance's end would unload its drivers, under whatever threads they still have, and a
  // leak checker would then report what their globals point to.
  pin_libraries_with("vk_icdGetInstanceProcAddr");

#define FERRULE_LOAD(name) FERRULE_FIND(instance.name, "vk" #name);
  FERRULE_VULKAN_INSTANCE_FUNCTIONS(FERRULE_LOAD)
#undef FERRULE_LOAD
#undef FERRULE_FIND
  return instance;
}

DeviceFunctions DeviceFunctions::of(const Instance& instance, VkDevice device) {
  DeviceFunctions functions;
#define FERRULE_LOAD(name) \
  require(functions.name, instance.GetDeviceProcAddr(device, "vk" #name), "vk" #name);
  FERRULE_VULKAN_DEVICE_FUNCTIONS(FERRULE_LOAD)
#undef FERRULE_LOAD
  return functions;
}

void check(VkResult result, const char* call) {
  if (result >= 0) return;
  const bool exhausted =
      result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY ||
      result == VK_ERROR_MEMORY_MAP_FAILED || result == VK_ERROR_OUT_OF_POOL_MEMORY ||
      result == VK_ERROR_TOO_MANY_OBJECTS;
  fail(exhausted ? ErrorCode::OutOfMemory : ErrorCode::Failed, "{}: {}", call, explain(result));
}

}  // namespace ferrule::gpu::vulkan
