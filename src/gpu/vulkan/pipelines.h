#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>

#include "gpu/driver.h"
#include "gpu/embedded.h"
#include "gpu/vulkan/cache_file.h"
#include "gpu/vulkan/device.h"

namespace ferrule::gpu::vulkan {

/// What a launch finds in its uniform buffer, which is bound after its arguments. prelude.glsl
/// declares the same.
struct Block {
  std::array<std::int32_t, kMaxArguments> origins;
  std::array<std::uint32_t, kMaxParameterBytes / 4> parameters;
};
inline constexpr std::uint32_t kBlockBinding = kMaxArguments;

class Pipeline final : public Program {
 public:
  explicit Pipeline(const Embedded& kernel) : kernel_(kernel) {}

  VkPipeline handle() const { return handle_; }

 private:
  friend class Pipelines;

  const Embedded& kernel_;
  std::mutex compiling_;
  std::atomic<bool> ready_ = false;
  Owned<VkPipeline> handle_;
};

/// The kernels that a device can run, each compiled when it is first asked for. All have one
/// layout. For any number of threads, which need a pass; different kernels compile in parallel.
class Pipelines {
 public:
  explicit Pipelines(std::shared_ptr<Device> device);

  VkDescriptorSetLayout set_layout() const { return set_layout_; }
  VkPipelineLayout layout() const { return layout_; }

  bool has(std::string_view variant) const { return pipelines_.contains(variant); }
  const Pipeline& load(std::string_view variant);

  /// Writes the cache to disk, if anything has been compiled since the last time.
  void save();

 private:
  Owned<VkPipeline> compile(const Embedded& kernel) const;

  const std::shared_ptr<Device> device_;
  const CacheFile file_;
  const Owned<VkDescriptorSetLayout> set_layout_;
  const Owned<VkPipelineLayout> layout_;
  Owned<VkPipelineCache> cache_;
  std::map<std::string_view, Pipeline> pipelines_;

  std::atomic<bool> unsaved_ = false;
  std::mutex saving_;
  std::size_t saved_bytes_ = 0;
};

}  // namespace ferrule::gpu::vulkan
