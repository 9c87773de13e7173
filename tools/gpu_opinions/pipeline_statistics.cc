// usage: pipeline_statistics FILE.spv...
// Compiles kernels for the first Vulkan device as gpu/vulkan/pipelines.cc does, and prints the
// driver's statistics, a line each: the file, the name and the value, between tabs.
#include <vulkan/vulkan.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <span>
#include <vector>

namespace {

void check(VkResult result, const char* call) {
  if (result >= VK_SUCCESS) return;
  std::cerr << call << " fails with " << result << '\n';
  std::exit(1);
}
#define CHECK(function, ...) check(function(__VA_ARGS__), #function)

VkDevice open_device() {
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .apiVersion = VK_API_VERSION_1_3};
  const VkInstanceCreateInfo start{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                   .pApplicationInfo = &application};
  VkInstance instance = VK_NULL_HANDLE;
  CHECK(vkCreateInstance, &start, nullptr, &instance);
  std::uint32_t count = 1;
  VkPhysicalDevice card = VK_NULL_HANDLE;
  CHECK(vkEnumeratePhysicalDevices, instance, &count, &card);
  if (count == 0) check(VK_ERROR_INITIALIZATION_FAILED, "Finding a device");

  VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR statistics{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR,
      .pipelineExecutableInfo = VK_TRUE};
  const char* const extension = VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME;
  const float priority = 0.5F;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  // RADV compiles whatever the card has, so the kernels' own features need not be asked for.
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = &statistics,
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue,
                                .enabledExtensionCount = 1,
                                .ppEnabledExtensionNames = &extension};
  VkDevice device = VK_NULL_HANDLE;
  CHECK(vkCreateDevice, card, &info, nullptr, &device);
  return device;
}

/// Eight arguments, and then the parameters.
VkPipelineLayout make_layout(VkDevice device) {
  std::array<VkDescriptorSetLayoutBinding, 9> bindings{};
  for (std::uint32_t slot = 0; slot < bindings.size(); ++slot) {
    bindings[slot] = {slot, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT};
  }
  bindings.back().descriptorType = VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER;
  const VkDescriptorSetLayoutCreateInfo slots{
      .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
      .bindingCount = bindings.size(),
      .pBindings = bindings.data()};
  VkDescriptorSetLayout set = VK_NULL_HANDLE;
  CHECK(vkCreateDescriptorSetLayout, device, &slots, nullptr, &set);
  const VkPipelineLayoutCreateInfo info{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                        .setLayoutCount = 1,
                                        .pSetLayouts = &set};
  VkPipelineLayout layout = VK_NULL_HANDLE;
  CHECK(vkCreatePipelineLayout, device, &info, nullptr, &layout);
  return layout;
}

VkPipeline compile(VkDevice device, VkPipelineLayout layout, const std::filesystem::path& file) {
  const std::size_t bytes = std::filesystem::file_size(file);
  std::vector<std::uint32_t> words((bytes + 3) / 4);
  std::ifstream(file, std::ios::binary)
      .read(reinterpret_cast<char*>(words.data()), static_cast<std::streamsize>(bytes));
  const VkShaderModuleCreateInfo code{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                      .codeSize = bytes,
                                      .pCode = words.data()};
  VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .flags = VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .pName = "main"},
      .layout = layout};
  if (file.stem().string().starts_with("product_cooperative")) {
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  }
  CHECK(vkCreateShaderModule, device, &code, nullptr, &info.stage.module);
  VkPipeline pipeline = VK_NULL_HANDLE;
  CHECK(vkCreateComputePipelines, device, VK_NULL_HANDLE, 1, &info, nullptr, &pipeline);
  return pipeline;
}

}  // namespace

int main(int argc, char** argv) {
  VkDevice device = open_device();
  VkPipelineLayout layout = make_layout(device);
  const auto get_statistics = reinterpret_cast<PFN_vkGetPipelineExecutableStatisticsKHR>(
      vkGetDeviceProcAddr(device, "vkGetPipelineExecutableStatisticsKHR"));
  for (const char* file : std::span(argv + 1, argv + argc)) {
    const VkPipelineExecutableInfoKHR info{.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
                                           .pipeline = compile(device, layout, file)};
    std::uint32_t count = 0;
    CHECK(get_statistics, device, &info, &count, nullptr);
    std::vector<VkPipelineExecutableStatisticKHR> statistics(
        count, {VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR});
    CHECK(get_statistics, device, &info, &count, statistics.data());
    for (const auto& each : statistics) {
      std::cout << file << '\t' << each.name << '\t' << each.value.u64 << '\n';
    }
  }
}
