#include "gpu/vulkan/driver.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/errors.h"
#include "gpu/system.h"
#include "gpu/transfer_queue.h"
#include "gpu/vulkan/memory.h"
#include "gpu/vulkan/pipelines.h"
#include "gpu/vulkan/recording.h"
#include "gpu/vulkan/submissions.h"

namespace ferrule::gpu::vulkan {
namespace {

using namespace std::chrono_literals;

/// How long the end of a driver waits for work. After that it leaves the device as it is.
constexpr auto kDrainTime = 10s;

/// A wait holds a pass, so it lets go this often for the process to exit.
constexpr auto kLongestWait = 50ms;

class Driver final : public gpu::Driver, public std::enable_shared_from_this<Driver> {
 public:
  explicit Driver(const std::shared_ptr<Device>& device)
      : device(device), allocator(device), pipelines(device), submissions(device) {}

  ~Driver() override {
    bool in_use = false;
    if (const Gate::Pass pass = device->gate().try_enter()) in_use = !submissions.drain(kDrainTime);
    // What work still uses must not be destroyed.
    if (in_use) device->gate().close();
  }

  std::string name() const override { return device->name(); }

  std::string family() const override {
    const std::uint32_t vendor = device->adapter().properties.vendorID;
    if (vendor == 0x1002) return "vulkan amd";
    if (vendor == 0x10DE) return "vulkan nvidia";
    return vendor == 0x8086 ? "vulkan intel" : format("vulkan {:#x}", vendor);
  }

  std::string description() const override {
    return format("{} ({})", name(), device->adapter().card.name);
  }

  const Limits& limits() const override { return device->adapter().limits; }

  bool has(std::string_view variant) const override { return pipelines.has(variant); }

  const Program& load(std::string_view variant) override {
    const Gate::Pass pass = device->enter();
    return pipelines.load(variant);
  }

  std::shared_ptr<Memory> allocate(Memory::Kind kind, std::size_t bytes) override {
    const Gate::Pass pass = device->enter();
    submissions.collect();
    return allocator.allocate(static_cast<Purpose>(kind), bytes);
  }

  std::unique_ptr<gpu::Queue> open_queue() override;

  bool lost() const noexcept override { return device->lost(); }

  void close() noexcept override {
    if (device->gate().close() && submissions.drain(kDrainTime)) device->take_apart();
  }

  const std::chrono::nanoseconds patience = gpu_timeout();
  const std::shared_ptr<Device> device;
  Allocator allocator;
  Pipelines pipelines;
  Submissions submissions;
};

class Queue final : public ChainingQueue {
 public:
  explicit Queue(std::shared_ptr<Driver> driver)
      : driver_(std::move(driver)), last_(&driver_->submissions.open_lane()) {}

  ~Queue() override {
    const Gate::Pass pass = device().gate().try_enter();
    for (Submissions::Lane* lane : {earlier_, last_}) {
      if (pass && lane != nullptr) driver_->submissions.leave(*lane);
    }
  }

  std::shared_ptr<gpu::Recording> record(std::span<const Command> commands,
                                         Recording::Use use) override {
    const Gate::Pass pass = device().enter();
    driver_->pipelines.save();
    return std::make_shared<Recording>(driver_->device, driver_->pipelines, driver_->allocator,
                                       spares_, commands, use);
  }

  void submit(std::shared_ptr<gpu::Recording> recording) override {
    const Gate::Pass pass = device().enter();
    if (last_->in_flight) {
      if (earlier_ == nullptr) earlier_ = &driver_->submissions.open_lane(last_);
      std::swap(earlier_, last_);
    }
    driver_->submissions.submit(*last_, std::static_pointer_cast<Recording>(std::move(recording)));
    waited_ = {};
  }

  bool wait(std::chrono::nanoseconds timeout) override {
    // The last one's fence waits for the earlier one too.
    return wait_for(*last_, timeout) && wait_for_earlier(timeout);
  }

  bool wait_for_earlier(std::chrono::nanoseconds timeout) override {
    return earlier_ == nullptr || wait_for(*earlier_, timeout);
  }

  std::size_t least_bulk_bytes() const override { return std::size_t{2} << 20; }

 private:
  bool wait_for(Submissions::Lane& lane, std::chrono::nanoseconds timeout) {
    do {
      const Gate::Pass pass = device().enter();
      const auto slice = std::min<std::chrono::nanoseconds>(timeout, kLongestWait);
      if (driver_->submissions.wait(lane, slice)) return true;
      timeout -= slice;
      waited_ += slice;
      if (waited_ >= driver_->patience) {
        device().lose("its work did not end within the time that FERRULE_GPU_TIMEOUT allows");
      }
    } while (timeout > 0s);
    return false;
  }

  Device& device() const { return *driver_->device; }

  const std::shared_ptr<Driver> driver_;
  const std::shared_ptr<SpareSheets> spares_ = std::make_shared<SpareSheets>();
  Submissions::Lane* last_;
  Submissions::Lane* earlier_ = nullptr;  ///< Opened for the first submission that joins another.
  std::chrono::nanoseconds waited_{};  ///< Not by the clock, which runs on while a laptop sleeps.
};

std::unique_ptr<gpu::Queue> Driver::open_queue() {
  const Gate::Pass pass = device->enter();
  return std::make_unique<Queue>(shared_from_this());
}

}  // namespace

std::shared_ptr<gpu::Driver> open_driver(const Instance& instance, const Adapter& adapter,
                                         std::string name) {
  return std::make_shared<Driver>(std::make_shared<Device>(instance, adapter, std::move(name)));
}

}  // namespace ferrule::gpu::vulkan
