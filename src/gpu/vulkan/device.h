#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "gpu/gate.h"
#include "gpu/vulkan/adapter.h"
#include "gpu/vulkan/api.h"

namespace ferrule::gpu::vulkan {

/// Owns an object of a device, and keeps the device alive. Copies share the object.
template <class Handle>
struct Owned {
  operator Handle() const { return handle; }

  Handle handle = VK_NULL_HANDLE;
  std::shared_ptr<const void> owner;
};

/// A logical device. It knows every object that was made from it, so that it can be taken apart at
/// exit while sessions still refer to them. For any number of threads, which need a pass.
class Device : public std::enable_shared_from_this<Device> {
 public:
  Device(const Instance& instance, Adapter adapter, std::string name);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  const std::string& name() const { return name_; }
  const Adapter& adapter() const { return adapter_; }
  VkDevice handle() const { return handle_.get(); }
  const DeviceFunctions& vk() const { return vk_; }
  Gate& gate() { return gate_; }

  /// A pass through the gate. It also throws if the device is lost.
  Gate::Pass enter() const;

  /// Throws for an error, and remembers if that was the device's loss.
  void check(VkResult result, const char* call);

  bool lost() const { return loss_.load() != nullptr; }

  /// Gives the device up, and throws. `cause` is a literal.
  [[noreturn]] void lose(const char* cause);

  /// Calls `create(device, &info, nullptr, &handle)`, and arranges for `destroy`.
  template <class Handle, class Create, class Destroy, class Info>
  Owned<Handle> make(const char* call, Create create, Destroy destroy, const Info& info) {
    // All that may throw comes first, so that no object is ever without an owner.
    const auto made = std::make_shared<Handle>();
    std::shared_ptr<const void> owner = adopt([device = handle(), destroy, made] {
      if (*made != VK_NULL_HANDLE) destroy(device, *made, nullptr);
    });
    Handle created = VK_NULL_HANDLE;
    check(create(handle(), &info, nullptr, &created), call);
    *made = created;
    return {created, std::move(owner)};
  }

  /// Destroys every object and the device. The gate must have closed, and no work be in flight.
  void take_apart() noexcept;

 private:
  struct DestroyDevice {
    void operator()(VkDevice device) const;
    void without_pass(VkDevice device) const;

    PFN_vkDestroyDevice destroy;
    std::shared_ptr<std::atomic<int>> devices;
    const Gate* gate;
  };

  [[noreturn]] void report_loss() const;

  /// `destroy` is called when the result goes, or by `take_apart`.
  std::shared_ptr<const void> adopt(std::function<void()> destroy);

  const std::string name_;
  const Adapter adapter_;
  Gate gate_;
  std::unique_ptr<VkDevice_T, DestroyDevice> handle_;
  const DeviceFunctions vk_;
  std::atomic<const char*> loss_ = nullptr;

  std::mutex mutex_;
  std::list<std::function<void()>> objects_;  ///< The newest first.
};

}  // namespace ferrule::gpu::vulkan
