// Kinds of memory, and allocators.
#pragma once

#include <array>
#include <memory>

#include "ferrule/device.h"
#include "ort/calls.h"

namespace ferrule::ort {

// PCI vendor numbers, by which the interface tells kinds of memory apart.
inline constexpr uint32_t kNvidia = 0x10DE;
inline constexpr uint32_t kMicrosoft = 0x1414;

/// Where a tensor's elements really are.
enum class Place {
  Host,     ///< Also DirectML's memory: clients have no way to read that, except through a run.
  Card,     ///< On the CUDA card numbered `id`.
  Foreign,  ///< With a provider that ferrule does not have.
};

struct OrtMemoryInfo {
  bool operator==(const OrtMemoryInfo&) const = default;

  std::array<char, 64> name = {'C', 'p', 'u'};  ///< Not a string, so that constants can hold one.
  Place place = Place::Host;
  DeviceKind device = DeviceKind::Cpu;
  MemoryAccess access = MemoryAccess::Default;
  uint32_t vendor = 0;
  int id = 0;
  MemoryUse use = MemoryUse::Default;
  AllocatorKind allocator = AllocatorKind::Device;
};

inline constexpr OrtMemoryInfo kHostMemory;

/// Such as "Cpu", "Cuda", "CudaPinned" or "DML".
OrtMemoryInfo memory_by_name(Text name, int id);

/// Whether a session on `device` has such memory.
bool has_memory(const Device& device, const OrtMemoryInfo& memory);

/// Throws for a client's allocator that does not say.
const OrtMemoryInfo& memory_of(const OrtAllocator& allocator);

/// Uninitialised bytes, which belong to no allocator.
std::shared_ptr<void> allocate_in(const OrtMemoryInfo& memory, size_t size);

/// Bytes from `allocator`, or a block that came from it. If it is one of ferrule's, it may be
/// released before them.
std::shared_ptr<void> allocate_from(OrtAllocator& allocator, size_t size);
std::shared_ptr<void> adopt_from(OrtAllocator& allocator, void* block);

/// An allocator for names may lack Free, as onnxruntime-genai's does: it keeps the memory itself.
struct GiveBack {
  void operator()(void* block) const {
    if (allocator->Free != nullptr) allocator->Free(allocator, block);
  }
  OrtAllocator* allocator;
};

/// An array on the host that the client is to free with its allocator. Null if it is empty.
template <class T>
using ClientArray = std::unique_ptr<T[], GiveBack>;

void* allocate_for_client(OrtAllocator& allocator, size_t size);

template <class T>
ClientArray<T> client_array(OrtAllocator& allocator, size_t count) {
  return {static_cast<T*>(allocate_for_client(allocator, count * sizeof(T))), {&allocator}};
}

/// With a zero at its end.
ClientArray<char> copy_text(OrtAllocator& allocator, Text text);

}  // namespace ferrule::ort
