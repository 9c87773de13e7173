#include "gpu/vulkan/submissions.h"

#include <algorithm>

namespace ferrule::gpu::vulkan {

Submissions::Submissions(std::shared_ptr<Device> device)
    : device_(std::move(device)), queues_(device_->adapter().queue_count) {
  for (std::uint32_t index = 0; index < queues_.size(); ++index) {
    device_->vk().GetDeviceQueue(device_->handle(), device_->adapter().queue_family, index,
                                 &queues_[index].handle);
  }
}

Submissions::Lane& Submissions::open_lane(const Lane* beside) {
  const DeviceFunctions& vk = device_->vk();
  auto fence = device_->make<VkFence>("vkCreateFence", vk.CreateFence, vk.DestroyFence,
                                      VkFenceCreateInfo{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO});
  const std::scoped_lock lock(mutex_);
  const auto emptiest = std::ranges::min_element(queues_, {}, &SharedQueue::lanes);
  const std::size_t queue = beside != nullptr ? beside->queue : emptiest - queues_.begin();
  lanes_.push_back({queue, std::move(fence)});
  ++queues_[queue].lanes;
  return lanes_.back();
}

void Submissions::leave(Lane& lane) noexcept {
  {
    const std::scoped_lock lock(mutex_);
    lane.left = true;
  }
  collect();
}

void Submissions::collect() noexcept {
  std::list<Lane> ended;  // Destroyed without the lock.
  const std::scoped_lock lock(mutex_);
  for (auto next = lanes_.begin(); next != lanes_.end();) {
    const auto lane = next++;
    if (!lane->left || !has_ended(*lane, {})) continue;
    --queues_[lane->queue].lanes;
    ended.splice(ended.end(), lanes_, lane);
  }
}

void Submissions::submit(Lane& lane, std::shared_ptr<Recording> recording) {
  const DeviceFunctions& vk = device_->vk();
  device_->check(vk.ResetFences(device_->handle(), 1, &lane.fence.handle), "vkResetFences");
  SharedQueue& queue = queues_[lane.queue];
  const auto send = [&](std::span<const VkCommandBuffer> commands, VkFence fence) {
    const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                            .commandBufferCount = static_cast<std::uint32_t>(commands.size()),
                            .pCommandBuffers = commands.data()};
    const std::scoped_lock lock(queue.submitting);
    return vk.QueueSubmit(queue.handle, 1, &info, fence);
  };

  const std::span<const VkCommandBuffer> parts = recording->parts();
  for (std::size_t part = 0; part < parts.size(); ++part) {
    // A fence waits for all that went to its queue before it.
    const VkFence fence = part + 1 == parts.size() ? lane.fence.handle : VK_NULL_HANDLE;
    const VkResult result = send(parts.subspan(part, 1), fence);
    // After any other failure, nothing has been submitted.
    if (result == VK_SUCCESS || result == VK_ERROR_DEVICE_LOST) lane.in_flight = recording;
    if (result != VK_SUCCESS && result != VK_ERROR_DEVICE_LOST && part > 0) {
      send({}, lane.fence);
      device_->lose("its driver ran out of memory half way through a submission");
    }
    device_->check(result, "vkQueueSubmit");
  }
}

bool Submissions::wait(Lane& lane, std::chrono::nanoseconds timeout) {
  if (!lane.in_flight) return true;
  const VkResult result = await(lane, timeout);
  device_->check(result, "vkWaitForFences");
  if (result == VK_TIMEOUT) return false;
  lane.in_flight.reset();
  return true;
}

bool Submissions::drain(std::chrono::nanoseconds timeout) const noexcept {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  return std::ranges::all_of(lanes_, [&](const Lane& lane) {
    return has_ended(lane, deadline - std::chrono::steady_clock::now());
  });
}

VkResult Submissions::await(const Lane& lane, std::chrono::nanoseconds timeout) const {
  return device_->vk().WaitForFences(device_->handle(), 1, &lane.fence.handle, VK_TRUE,
                                     std::max<std::int64_t>(timeout.count(), 0));
}

bool Submissions::has_ended(const Lane& lane, std::chrono::nanoseconds timeout) const {
  if (!lane.in_flight) return true;
  const VkResult result = await(lane, timeout);
  return result == VK_SUCCESS || result == VK_ERROR_DEVICE_LOST;
}

}  // namespace ferrule::gpu::vulkan
