#include "gpu/vulkan/recording.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/spans.h"

namespace ferrule::gpu::vulkan {
namespace {

constexpr VkPipelineStageFlags kWorkStages =
    VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkAccessFlags kWorkWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
constexpr VkAccessFlags kWorkReads = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;

/// A part ends once its commands touch this much. Even at 500 operations a byte, an integrated card
/// is through it in well under a second.
constexpr std::size_t kPartBytes = std::size_t{128} << 20;

std::size_t bytes_touched(const Command& command) {
  std::size_t bytes = command.from.bytes;
  for (const Argument& argument : command.arguments) bytes += argument.bytes;
  return bytes;
}

VkBuffer buffer_of(const Range& range) {
  return static_cast<const Buffer&>(*range.memory).handle();
}

std::size_t count_launches(std::span<const Command> commands) {
  return std::ranges::count_if(commands, [](const Command& each) { return each.program; });
}

std::vector<std::shared_ptr<Memory>> memory_of(std::span<const Command> commands) {
  std::vector<std::shared_ptr<Memory>> all;
  const auto add = [&](const Range& range) {
    const auto place = std::ranges::lower_bound(all, range.memory);
    if (place == all.end() || *place != range.memory) all.insert(place, range.memory);
  };
  for (const Command& command : commands) {
    for (const Argument& argument : command.arguments) add(argument);
    add(command.from);
    add(command.to);
  }
  return all;
}

}  // namespace

Sheet::Sheet(Device& device, const Pipelines& pipelines, Allocator& allocator,
             std::size_t launches) {
  const DeviceFunctions& vk = device.vk();
  const std::size_t alignment = device.adapter().properties.limits.minUniformBufferOffsetAlignment;
  block_stride = (sizeof(Block) + alignment - 1) / alignment * alignment;
  const auto room = static_cast<std::uint32_t>(std::bit_ceil(launches));
  blocks = allocator.allocate(Purpose::Parameters, room * block_stride);

  const std::array<VkDescriptorPoolSize, 2> sizes = {
      {{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, room * std::uint32_t{kMaxArguments}},
       {VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, room}}};
  descriptor_pool = device.make<VkDescriptorPool>(
      "vkCreateDescriptorPool", vk.CreateDescriptorPool, vk.DestroyDescriptorPool,
      VkDescriptorPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                 .maxSets = room,
                                 .poolSizeCount = static_cast<std::uint32_t>(sizes.size()),
                                 .pPoolSizes = sizes.data()});
  sets.resize(room);
  const std::vector<VkDescriptorSetLayout> layouts(room, pipelines.set_layout());
  const VkDescriptorSetAllocateInfo all_sets{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                             nullptr, descriptor_pool, room, layouts.data()};
  device.check(vk.AllocateDescriptorSets(device.handle(), &all_sets, sets.data()),
               "vkAllocateDescriptorSets");

  command_pool = device.make<VkCommandPool>(
      "vkCreateCommandPool", vk.CreateCommandPool, vk.DestroyCommandPool,
      VkCommandPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                              .queueFamilyIndex = device.adapter().queue_family});
}

std::unique_ptr<Sheet> SpareSheets::take(std::size_t launches) {
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Sheet>* best = nullptr;
  for (std::unique_ptr<Sheet>& sheet : sheets_) {
    if (!sheet || sheet->sets.size() < launches) continue;
    if (best == nullptr || sheet->sets.size() < (*best)->sets.size()) best = &sheet;
  }
  return best != nullptr ? std::move(*best) : nullptr;
}

void SpareSheets::keep(std::unique_ptr<Sheet> sheet) noexcept {
  const auto room = [](const std::unique_ptr<Sheet>& each) { return each ? each->sets.size() : 0; };
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Sheet>& smallest = *std::ranges::min_element(sheets_, {}, room);
  if (room(smallest) < room(sheet)) smallest.swap(sheet);
}

Recording::Recording(std::shared_ptr<Device> device, const Pipelines& pipelines,
                     Allocator& allocator, std::shared_ptr<SpareSheets> spares,
                     std::span<const Command> commands, Use use)
    : device_(std::move(device)), spares_(std::move(spares)), memory_(memory_of(commands)) {
  const DeviceFunctions& vk = device_->vk();
  const std::size_t launches = count_launches(commands);
  sheet_ = spares_->take(launches);
  if (!sheet_) sheet_ = std::make_unique<Sheet>(*device_, pipelines, allocator, launches);

  if (use == Use::Timed && device_->adapter().timestamp_bits != 0) {
    timestamp_count_ = static_cast<std::uint32_t>(commands.size() + 1);
    queries_ = device_->make<VkQueryPool>(
        "vkCreateQueryPool", vk.CreateQueryPool, vk.DestroyQueryPool,
        VkQueryPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                              .queryType = VK_QUERY_TYPE_TIMESTAMP,
                              .queryCount = timestamp_count_});
  }
  describe_launches(commands);
  write_commands(commands, pipelines.layout(), use);
}

Recording::~Recording() {
  const Gate::Pass pass = device_->gate().try_enter();
  if (pass && device_->vk().ResetCommandPool(device_->handle(), sheet_->command_pool, 0) >= 0) {
    spares_->keep(std::move(sheet_));
  }
}

void Recording::describe_launches(std::span<const Command> commands) {
  const std::size_t alignment = device_->adapter().limits.argument_alignment;
  std::vector<std::byte> blocks(count_launches(commands) * sheet_->block_stride);
  std::size_t launch = 0;
  for (const Command& command : commands) {
    if (command.program == nullptr) continue;
    std::array<VkDescriptorBufferInfo, kMaxArguments + 1> buffers{};
    std::array<VkWriteDescriptorSet, kMaxArguments + 1> writes{};
    std::uint32_t count = 0;
    const auto bind = [&](std::uint32_t slot, VkDescriptorType type,
                          VkDescriptorBufferInfo buffer) {
      buffers[count] = buffer;
      writes[count] = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                       .dstSet = sheet_->sets[launch],
                       .dstBinding = slot,
                       .descriptorCount = 1,
                       .descriptorType = type,
                       .pBufferInfo = &buffers[count]};
      ++count;
    };

    Block block{};
    for (std::uint32_t slot = 0; slot < command.arguments.size(); ++slot) {
      const Argument& argument = command.arguments[slot];
      const std::size_t start = argument.offset / alignment * alignment;
      block.origins[slot] = static_cast<std::int32_t>(argument.origin - start);
      bind(slot, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
           {buffer_of(argument), start, argument.offset + argument.bytes - start});
    }
    // A set that is used again must not go on naming memory that may be freed before it.
    for (std::uint32_t slot = count; slot < kMaxArguments; ++slot) {
      bind(slot, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, buffers[0]);
    }
    copy_range(command.parameters, block.parameters.begin());
    const std::size_t offset = launch * sheet_->block_stride;
    std::memcpy(&blocks[offset], &block, sizeof block);
    bind(kBlockBinding, VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER,
         {sheet_->blocks->handle(), offset, sizeof block});
    device_->vk().UpdateDescriptorSets(device_->handle(), count, writes.data(), 0, nullptr);
    ++launch;
  }
  sheet_->blocks->write(0, blocks);
}

VkCommandBuffer Recording::begin_part(Use use) {
  const DeviceFunctions& vk = device_->vk();
  std::vector<VkCommandBuffer>& buffers = sheet_->command_buffers;
  if (parts_ == buffers.size()) {
    const VkCommandBufferAllocateInfo one{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr,
                                          sheet_->command_pool, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
    device_->check(vk.AllocateCommandBuffers(device_->handle(), &one, &buffers.emplace_back()),
                   "vkAllocateCommandBuffers");
  }
  VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  if (use != Use::Repeated) begin.flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT;
  device_->check(vk.BeginCommandBuffer(buffers[parts_], &begin), "vkBeginCommandBuffer");
  return buffers[parts_++];
}

void Recording::write_commands(std::span<const Command> commands, VkPipelineLayout layout,
                               Use use) {
  const DeviceFunctions& vk = device_->vk();
  VkCommandBuffer part = begin_part(use);
  const auto barrier = [&](VkPipelineStageFlags stages, VkAccessFlags accesses) {
    const VkMemoryBarrier all{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, kWorkWrites, accesses};
    vk.CmdPipelineBarrier(part, kWorkStages, stages, 0, 1, &all, 0, nullptr, 0, nullptr);
  };
  std::uint32_t stamps = 0;
  const auto stamp = [&] {
    if (timestamp_count_ == 0) return;
    vk.CmdWriteTimestamp(part, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, queries_, stamps++);
  };

  if (timestamp_count_ != 0) vk.CmdResetQueryPool(part, queries_, 0, timestamp_count_);
  stamp();

  // No barrier comes first: a submission sees the host's writes, and the work that a fence has
  // been waited for.
  const Program* bound = nullptr;
  const VkDescriptorSet* set = sheet_->sets.data();
  std::size_t bytes = 0;
  for (const Command& command : commands) {
    // A barrier also orders what earlier submissions to its queue did.
    if (bytes >= kPartBytes) {
      device_->check(vk.EndCommandBuffer(part), "vkEndCommandBuffer");
      part = begin_part(use);
      bound = nullptr;
      bytes = 0;
    }
    bytes += bytes_touched(command);
    if (command.barrier) barrier(kWorkStages, kWorkReads | kWorkWrites);
    if (command.program == nullptr) {
      const VkBufferCopy copy{command.from.offset, command.to.offset, command.from.bytes};
      vk.CmdCopyBuffer(part, buffer_of(command.from), buffer_of(command.to), 1, &copy);
    } else {
      if (std::exchange(bound, command.program) != command.program) {
        vk.CmdBindPipeline(part, VK_PIPELINE_BIND_POINT_COMPUTE,
                           static_cast<const Pipeline*>(bound)->handle());
      }
      vk.CmdBindDescriptorSets(part, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, set++, 0,
                               nullptr);
      vk.CmdDispatch(part, command.groups[0], command.groups[1], command.groups[2]);
    }
    stamp();
  }
  // A fence alone does not make writes visible to the host.
  barrier(VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
  device_->check(vk.EndCommandBuffer(part), "vkEndCommandBuffer");
}

std::vector<std::chrono::nanoseconds> Recording::timestamps() const {
  const Gate::Pass pass = device_->enter();
  if (timestamp_count_ == 0) return {};
  std::vector<std::uint64_t> ticks(timestamp_count_);
  const VkResult result = device_->vk().GetQueryPoolResults(
      device_->handle(), queries_, 0, timestamp_count_, std::span(ticks).size_bytes(), ticks.data(),
      sizeof(std::uint64_t), VK_QUERY_RESULT_64_BIT);
  device_->check(result, "vkGetQueryPoolResults");
  if (result == VK_NOT_READY) return {};

  // The counter may have as few as 36 bits, and wrap around.
  const std::uint64_t mask = ~std::uint64_t{0} >> (64 - device_->adapter().timestamp_bits);
  const double period = device_->adapter().properties.limits.timestampPeriod;
  std::vector<std::chrono::nanoseconds> times;
  for (const std::uint64_t tick : ticks) {
    const double elapsed = static_cast<double>((tick - ticks[0]) & mask) * period;
    times.emplace_back(static_cast<std::int64_t>(std::min(elapsed, 1e18)));
  }
  return times;
}

}  // namespace ferrule::gpu::vulkan
