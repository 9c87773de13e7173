#pragma once

#include <chrono>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "gpu/vulkan/device.h"
#include "gpu/vulkan/recording.h"

namespace ferrule::gpu::vulkan {

/// A device's queues, and the work that is in flight on them. For any number of threads, which need
/// a pass.
class Submissions {
 public:
  /// One context's way to the device. Only its holder touches it, until it is left.
  struct Lane {
    std::size_t queue = 0;
    Owned<VkFence> fence;
    std::shared_ptr<Recording> in_flight;
    bool left = false;
  };

  explicit Submissions(std::shared_ptr<Device> device);

  /// On the queue of `beside`, or else on the one that has the fewest lanes.
  Lane& open_lane(const Lane* beside = nullptr);

  /// Work that is still in flight keeps the lane, until `collect` finds that it has ended.
  void leave(Lane& lane) noexcept;
  void collect() noexcept;

  void submit(Lane& lane, std::shared_ptr<Recording> recording);

  /// Whether the lane's work has ended, or ends within `timeout`.
  bool wait(Lane& lane, std::chrono::nanoseconds timeout);

  /// The same for all lanes, where the loss of the device also ends work. No other thread may be
  /// using this.
  bool drain(std::chrono::nanoseconds timeout) const noexcept;

 private:
  struct SharedQueue {
    VkQueue handle = VK_NULL_HANDLE;
    std::mutex submitting;
    std::size_t lanes = 0;  ///< Under `mutex_`.
  };

  VkResult await(const Lane& lane, std::chrono::nanoseconds timeout) const;
  bool has_ended(const Lane& lane, std::chrono::nanoseconds timeout) const;

  const std::shared_ptr<Device> device_;
  std::vector<SharedQueue> queues_;
  std::mutex mutex_;
  std::list<Lane> lanes_;
};

}  // namespace ferrule::gpu::vulkan
