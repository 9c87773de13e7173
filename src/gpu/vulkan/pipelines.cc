#include "gpu/vulkan/pipelines.h"

#include <cstddef>
#include <cstring>
#include <vector>

#include "base/errors.h"
#include "base/float_mode.h"
#include "gpu/system.h"

namespace ferrule::gpu::vulkan {
namespace {

Owned<VkDescriptorSetLayout> make_set_layout(Device& device) {
  std::array<VkDescriptorSetLayoutBinding, kMaxArguments + 1> bindings{};
  for (std::uint32_t slot = 0; slot < bindings.size(); ++slot) {
    bindings[slot] = {.binding = slot,
                      .descriptorType = slot == kBlockBinding ? VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER
                                                              : VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                      .descriptorCount = 1,
                      .stageFlags = VK_SHADER_STAGE_COMPUTE_BIT};
  }
  const VkDescriptorSetLayoutCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
      .bindingCount = static_cast<std::uint32_t>(bindings.size()),
      .pBindings = bindings.data()};
  return device.make<VkDescriptorSetLayout>("vkCreateDescriptorSetLayout",
                                            device.vk().CreateDescriptorSetLayout,
                                            device.vk().DestroyDescriptorSetLayout, info);
}

Owned<VkPipelineLayout> make_layout(Device& device, VkDescriptorSetLayout set_layout) {
  const VkPipelineLayoutCreateInfo info{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                        .setLayoutCount = 1,
                                        .pSetLayouts = &set_layout};
  return device.make<VkPipelineLayout>("vkCreatePipelineLayout", device.vk().CreatePipelineLayout,
                                       device.vk().DestroyPipelineLayout, info);
}

Owned<VkPipelineCache> make_cache(Device& device, std::span<const std::byte> data) {
  const VkPipelineCacheCreateInfo info{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                       .initialDataSize = data.size(),
                                       .pInitialData = data.empty() ? nullptr : data.data()};
  return device.make<VkPipelineCache>("vkCreatePipelineCache", device.vk().CreatePipelineCache,
                                      device.vk().DestroyPipelineCache, info);
}

}  // namespace

Pipelines::Pipelines(std::shared_ptr<Device> device)
    : device_(std::move(device)),
      file_(cache_folder(), device_->adapter().properties),
      set_layout_(make_set_layout(*device_)),
      layout_(make_layout(*device_, set_layout_)) {
  try {
    const std::vector<std::byte> data = file_.read();
    cache_ = make_cache(*device_, data);
    saved_bytes_ = data.size();
  } catch (const Error&) {
    // A driver should ignore data that it cannot use, but may refuse it.
    cache_ = make_cache(*device_, {});
  }
  for (const Embedded& kernel : embedded_kernels()) {
    if (device_->adapter().meets(kernel.needs)) pipelines_.try_emplace(kernel.variant, kernel);
  }
}

const Pipeline& Pipelines::load(std::string_view variant) {
  const auto found = pipelines_.find(variant);
  if (found == pipelines_.end()) unsupported("{} has no kernel \"{}\"", device_->name(), variant);
  Pipeline& pipeline = found->second;
  if (pipeline.ready_) return pipeline;

  const std::scoped_lock lock(pipeline.compiling_);
  if (!pipeline.ready_) {
    // The process may have begun to exit during the wait.
    const Gate::Pass pass = device_->enter();
    pipeline.handle_ = in_context([&] { return format("kernel \"{}\"", variant); },
                                  [&] { return compile(pipeline.kernel_); });
    pipeline.ready_ = true;
    unsaved_ = file_.enabled();
  }
  return pipeline;
}

Owned<VkPipeline> Pipelines::compile(const Embedded& kernel) const {
  // The driver's compiler folds constants on this thread.
  const FloatModeScope mode(standard_float_mode());
  const DeviceFunctions& vk = device_->vk();

  std::vector<std::uint32_t> words(kernel.code.size() / 4);
  std::memcpy(words.data(), kernel.code.data(), kernel.code.size());
  const VkShaderModuleCreateInfo code{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                      .codeSize = kernel.code.size(),
                                      .pCode = words.data()};
  const auto shader = device_->make<VkShaderModule>("vkCreateShaderModule", vk.CreateShaderModule,
                                                    vk.DestroyShaderModule, code);

  VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = shader,
                .pName = "main"},
      .layout = layout_,
      .basePipelineIndex = -1};
  constexpr auto kSides =
      std::to_array<VkSpecializationMapEntry>({{0, offsetof(MatrixShape, m), 4},
                                               {1, offsetof(MatrixShape, n), 4},
                                               {2, offsetof(MatrixShape, k), 4}});
  const MatrixShape shape = device_->adapter().matrices.value_or(MatrixShape{});
  const VkSpecializationInfo constants{kSides.size(), kSides.data(), sizeof shape, &shape};
  if (kernel.needs.find("cooperative_matrix") != std::string_view::npos) {
    info.stage.pSpecializationInfo = &constants;
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  }
  const auto create = [&](VkDevice device, const VkComputePipelineCreateInfo* one,
                          const VkAllocationCallbacks* callbacks, VkPipeline* pipeline) {
    return vk.CreateComputePipelines(device, cache_, 1, one, callbacks, pipeline);
  };
  return device_->make<VkPipeline>("vkCreateComputePipelines", create, vk.DestroyPipeline, info);
}

void Pipelines::save() {
  if (!unsaved_) return;
  const std::unique_lock lock(saving_, std::try_to_lock);
  if (!lock || !unsaved_.exchange(false)) return;

  const auto get = [&](std::size_t& size, void* data) {
    return device_->vk().GetPipelineCacheData(device_->handle(), cache_, &size, data) == VK_SUCCESS;
  };
  std::size_t size = 0;
  // A cache only grows, so at its old size it has served every pipeline from the file.
  if (!get(size, nullptr) || size == saved_bytes_) return;
  std::vector<std::byte> data(size);
  if (!get(size, data.data())) return;  // Another thread has added to it, and will ask again.
  data.resize(size);
  file_.write(std::move(data));
  saved_bytes_ = size;
}

}  // namespace ferrule::gpu::vulkan
