#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "gpu/driver.h"
#include "gpu/vulkan/device.h"
#include "gpu/vulkan/memory.h"
#include "gpu/vulkan/pipelines.h"

namespace ferrule::gpu::vulkan {

/// What a recording is written on: command buffers in a pool of their own, and a descriptor set and
/// a Block for each launch. It is slow to make, and quick to write on again.
struct Sheet {
  Sheet(Device& device, const Pipelines& pipelines, Allocator& allocator, std::size_t launches);

  std::size_t block_stride;
  std::shared_ptr<Buffer> blocks;
  Owned<VkDescriptorPool> descriptor_pool;
  std::vector<VkDescriptorSet> sets;
  Owned<VkCommandPool> command_pool;
  std::vector<VkCommandBuffer> command_buffers;
};

/// The sheets that a queue's recordings are done with. For any number of threads, with a pass.
class SpareSheets {
 public:
  /// The smallest with room for so many launches, or null.
  std::unique_ptr<Sheet> take(std::size_t launches);

  /// If there are many already, the smallest goes.
  void keep(std::unique_ptr<Sheet> sheet) noexcept;

 private:
  std::mutex mutex_;
  std::array<std::unique_ptr<Sheet>, 4> sheets_;
};

class Recording final : public gpu::Recording {
 public:
  /// The caller has a pass.
  Recording(std::shared_ptr<Device> device, const Pipelines& pipelines, Allocator& allocator,
            std::shared_ptr<SpareSheets> spares, std::span<const Command> commands, Use use);
  ~Recording() override;

  /// To be submitted one by one, in order and to one queue. A system resets a card whose work takes
  /// a few seconds, and counts them for each submission.
  std::span<const VkCommandBuffer> parts() const {
    return {sheet_->command_buffers.data(), parts_};
  }

  std::vector<std::chrono::nanoseconds> timestamps() const override;

 private:
  void describe_launches(std::span<const Command> commands);
  VkCommandBuffer begin_part(Use use);
  void write_commands(std::span<const Command> commands, VkPipelineLayout layout, Use use);

  const std::shared_ptr<Device> device_;
  const std::shared_ptr<SpareSheets> spares_;
  std::vector<std::shared_ptr<Memory>> memory_;
  std::uint32_t timestamp_count_ = 0;
  Owned<VkQueryPool> queries_;
  std::unique_ptr<Sheet> sheet_;
  std::size_t parts_ = 0;
};

}  // namespace ferrule::gpu::vulkan
