#include "gpu/vulkan/device.h"

#include "base/errors.h"

namespace ferrule::gpu::vulkan {
namespace {

VkDevice create_counted(const Instance& instance, const Adapter& adapter) {
  const VkDevice device = adapter.create_device(instance);
  ++*instance.devices;
  return device;
}

}  // namespace

Device::Device(const Instance& instance, Adapter adapter, std::string name)
    : name_(std::move(name)),
      adapter_(std::move(adapter)),
      handle_(create_counted(instance, adapter_),
              {instance.DestroyDevice, instance.devices, &gate_}),
      vk_(DeviceFunctions::of(instance, handle())) {}

void Device::DestroyDevice::operator()(VkDevice device) const {
  if (const Gate::Pass pass = gate->try_enter()) without_pass(device);
}

void Device::DestroyDevice::without_pass(VkDevice device) const {
  destroy(device, nullptr);
  --*devices;
}

Gate::Pass Device::enter() const {
  Gate::Pass pass = gate_.enter();
  if (lost()) report_loss();
  return pass;
}

void Device::report_loss() const {
  fail(ErrorCode::Failed, "{} was lost: {}. Open the device and load the model again", name_,
       loss_.load());
}

void Device::check(VkResult result, const char* call) {
  if (result == VK_ERROR_DEVICE_LOST)
    lose("the card was reset or removed; a system resets one that spends seconds on a step");
  if (result < 0) in_context([&] { return name_; }, [&] { vulkan::check(result, call); });
}

void Device::lose(const char* cause) {
  const char* none = nullptr;
  loss_.compare_exchange_strong(none, cause);
  report_loss();
}

std::shared_ptr<const void> Device::adopt(std::function<void()> destroy) {
  std::list<std::function<void()>> entry;
  entry.push_back(std::move(destroy));
  const auto position = entry.begin();
  {
    const std::scoped_lock lock(mutex_);
    objects_.splice(objects_.begin(), entry);
  }
  const auto release = [device = shared_from_this(), position](const void* /*null*/) {
    const Gate::Pass pass = device->gate_.try_enter();
    if (!pass) return;
    (*position)();
    const std::scoped_lock lock(device->mutex_);
    device->objects_.erase(position);
  };
  return {nullptr, release};
}

void Device::take_apart() noexcept {
  for (const std::function<void()>& destroy : objects_) destroy();
  handle_.get_deleter().without_pass(handle());
}

}  // namespace ferrule::gpu::vulkan
