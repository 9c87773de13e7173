#include "gpu/vulkan/platform.h"

#include <algorithm>

#include "base/errors.h"
#include "gpu/vulkan/adapter.h"
#include "gpu/vulkan/driver.h"

namespace ferrule::gpu::vulkan {
namespace {

class Platform final : public gpu::Platform {
 public:
  Platform() {
    const auto list = [&](std::uint32_t* count, VkPhysicalDevice* to) {
      const VkResult result = instance_.EnumeratePhysicalDevices(instance_.handle, count, to);
      // This is how the loader says that none of its drivers has found a card.
      if (result == VK_ERROR_INITIALIZATION_FAILED) *count = 0;
      if (result != VK_ERROR_INITIALIZATION_FAILED) check(result, "vkEnumeratePhysicalDevices");
    };
    const auto kind = [](const Adapter& adapter) { return adapter.card.kind; };
    for (const VkPhysicalDevice handle : enumerate<VkPhysicalDevice>(list)) {
      const Adapter adapter = Adapter::examine(instance_, handle);
      adapters_.insert(std::ranges::upper_bound(adapters_, kind(adapter), {}, kind), adapter);
    }
  }

  std::vector<Card> cards() const override {
    std::vector<Card> cards;
    for (const Adapter& adapter : adapters_) cards.push_back(adapter.card);
    return cards;
  }

  std::shared_ptr<gpu::Driver> open(std::size_t index) override {
    return open_driver(instance_, adapters_.at(index), format("vulkan:{}", index));
  }

  // NVIDIA's exit handler unloads code that the threads of a live instance may be running.
  void close() noexcept override {
    if (*instance_.devices == 0) instance_.DestroyInstance(instance_.handle, nullptr);
  }

 private:
  const Instance instance_ = Instance::create();
  std::vector<Adapter> adapters_;
};

}  // namespace

std::unique_ptr<gpu::Platform> load_platform() { return std::make_unique<Platform>(); }

}  // namespace ferrule::gpu::vulkan
