#include <algorithm>

#include "ort/memory.h"
#include "ort/status.h"

namespace ferrule::ort {
namespace {

/// Names `memory`, and works out its place from the rest.
OrtMemoryInfo completed(Text name, OrtMemoryInfo memory) {
  if (name.size() >= memory.name.size()) {
    invalid("expected a name of under ", memory.name.size(), " bytes, got ", name.size());
  }
  memory.name = {};
  std::ranges::copy(name, memory.name.begin());
  const bool on_host = memory.device == DeviceKind::Cpu || memory.access == MemoryAccess::Host ||
                       memory.vendor == kMicrosoft;
  memory.place = on_host ? Place::Host : memory.vendor == kNvidia ? Place::Card : Place::Foreign;
  return memory;
}

}  // namespace

bool has_memory(const Device& device, const OrtMemoryInfo& memory) {
  if (memory.vendor == kNvidia) return device.name().starts_with("cuda");
  if (memory.vendor == kMicrosoft) return device.name().starts_with("vulkan");
  return memory.place == Place::Host;
}

OrtMemoryInfo memory_by_name(Text name, int id) {
  // Pinned memory counts as the CPU's, since older clients have no other way to see that they may
  // read it.
  const bool pinned = name.ends_with("Pinned");
  const uint32_t vendor = name.starts_with("Cuda") ? kNvidia : name == "DML" ? kMicrosoft : 0;
  return completed(name, {.device = name == "Cpu" || pinned ? DeviceKind::Cpu : DeviceKind::Gpu,
                          .access = pinned ? MemoryAccess::Host : MemoryAccess::Default,
                          .vendor = vendor,
                          .id = id});
}

void CreateMemoryInfo(Text name, AllocatorKind allocator, int id, MemoryUse use,
                      OrtMemoryInfo*& out) {
  out = new OrtMemoryInfo(memory_by_name(name, id));
  out->use = use;
  out->allocator = allocator;
}

void CreateCpuMemoryInfo(AllocatorKind allocator, MemoryUse use, OrtMemoryInfo*& out) {
  CreateMemoryInfo("Cpu", allocator, 0, use, out);
}

void CreateMemoryInfo_V2(Text name, DeviceKind device, uint32_t vendor, int id, MemoryAccess access,
                         size_t /*alignment*/, AllocatorKind allocator, OrtMemoryInfo*& out) {
  out = new OrtMemoryInfo(completed(
      name,
      {.device = device, .access = access, .vendor = vendor, .id = id, .allocator = allocator}));
}

void CompareMemoryInfo(const OrtMemoryInfo& first, const OrtMemoryInfo& second, int& out) {
  out = first == second ? 0 : -1;
}

void MemoryInfoGetName(const OrtMemoryInfo& memory, const char*& out) { out = memory.name.data(); }

void MemoryInfoGetId(const OrtMemoryInfo& memory, int& out) { out = memory.id; }

void MemoryInfoGetMemType(const OrtMemoryInfo& memory, MemoryUse& out) { out = memory.use; }

void MemoryInfoGetType(const OrtMemoryInfo& memory, AllocatorKind& out) { out = memory.allocator; }

void MemoryInfoGetDeviceType(const OrtMemoryInfo* memory, DeviceKind* out) noexcept {
  if (out != nullptr) *out = memory != nullptr ? memory->device : DeviceKind::Cpu;
}

MemoryAccess MemoryInfoGetDeviceMemType(const OrtMemoryInfo* memory) noexcept {
  return memory != nullptr ? memory->access : MemoryAccess::Default;
}

uint32_t MemoryInfoGetVendorId(const OrtMemoryInfo* memory) noexcept {
  return memory != nullptr ? memory->vendor : 0;
}

}  // namespace ferrule::ort
