// Allocations and copies.
#include <algorithm>
#include <cstring>

#include "gpu/cuda/double/pages.h"
#include "gpu/cuda/double/state.h"

namespace cuda_double {
namespace {

constexpr std::size_t kAllocationAlignment = 256;

/// No host can read these addresses. None is used twice, and there are gaps between allocations.
CUdeviceptr next_address = CUdeviceptr{0x4D} << 56;

std::size_t aligned(std::size_t size) {
  return (size + kAllocationAlignment - 1) / kAllocationAlignment * kAllocationAlignment;
}

std::size_t free_bytes() {
  std::size_t free = kCardBytes;
  for (const auto& [start, each] : state().allocations) {
    if (each.context == current() && !each.is_pinned) free -= each.size;
  }
  return free;
}

CUresult allocate(CUdeviceptr& start, std::size_t size, bool is_pinned) {
  require(size > 0, "an allocation of no bytes");
  if (size > (is_pinned ? kCardBytes : free_bytes())) return CUDA_ERROR_OUT_OF_MEMORY;
  // Not from the heap, which would keep it, so that tests can see it go back.
  char* const bytes = map_pages(size);
  if (bytes == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  std::memset(bytes, 0xFF, size);  // NaN, to show a read before the first write.
  start = is_pinned ? reinterpret_cast<CUdeviceptr>(bytes) : next_address;
  next_address += aligned(size) + kAllocationAlignment;
  state().allocations[start] = {
      current(), size, is_pinned, {bytes, [size](char* each) { unmap_pages(each, size); }}};
  return CUDA_SUCCESS;
}

CUresult deallocate(CUdeviceptr start, bool is_pinned) {
  const auto found = state().allocations.find(start);
  require(found != state().allocations.end() && found->second.is_pinned == is_pinned,
          "not the start of an allocation of this kind");
  require(found->second.context == current(), "memory of another context than the current one");
  require(!is_in_flight([&](const Operation& each) {
    return std::ranges::count(each.allocations, start) != 0;
  }),
          "the memory is in use by work in flight");
  state().allocations.erase(found);
  return current()->sticky;
}

char* bytes_in(CUdeviceptr address, std::size_t bytes, bool is_pinned,
               std::vector<CUdeviceptr>& used) {
  const auto* const found = allocation_at(address);
  require(found != nullptr && found->second.is_pinned == is_pinned,
          is_pinned ? "host memory that is not pinned" : "an address outside every allocation");
  const auto& [start, allocation] = *found;
  require(is_pinned || allocation.context == current(),
          "memory of another context than the current one");
  require(bytes <= allocation.size - (address - start), "a range past the end of its allocation");
  used.push_back(start);
  return allocation.bytes.get() + (address - start);
}

bool is_pinned(const void* host) {
  return allocation_at(reinterpret_cast<CUdeviceptr>(host)) != nullptr;
}

}  // namespace

std::pair<const CUdeviceptr, Allocation>* allocation_at(CUdeviceptr address) {
  auto found = state().allocations.upper_bound(address);
  if (found == state().allocations.begin()) return nullptr;
  --found;
  return address - found->first < found->second.size ? &*found : nullptr;
}

char* device_bytes(CUdeviceptr address, std::size_t bytes, std::vector<CUdeviceptr>& used) {
  return bytes_in(address, bytes, false, used);
}

Operation copy_operation(End to, End from, std::size_t bytes) {
  require(bytes > 0, "a copy of no bytes");
  Operation operation;
  const auto resolve = [&](End end) {
    return end.host != nullptr ? bytes_in(reinterpret_cast<CUdeviceptr>(end.host), bytes, true,
                                          operation.allocations)
                               : device_bytes(end.device, bytes, operation.allocations);
  };
  char* const target = resolve(to);
  const char* const source = resolve(from);
  require(target + bytes <= source || source + bytes <= target, "a copy onto itself");
  const auto digest = [staged = std::string_view(source, from.host != nullptr ? bytes : 0)] {
    return std::hash<std::string_view>()(staged);
  };
  if (from.host != nullptr) state().counts["bytes uploaded"] += static_cast<long>(bytes);
  if (to.host != nullptr) state().counts["bytes downloaded"] += static_cast<long>(bytes);
  operation.run = [=, as_queued = digest()] {
    require(digest() == as_queued, "the host has written to memory that was in flight");
    std::memcpy(target, source, bytes);
  };
  return operation;
}

}  // namespace cuda_double

using namespace cuda_double;

CUresult cuMemGetInfo(std::size_t* free, std::size_t* total) {
  ENTER(0);
  *free = free_bytes();
  *total = kCardBytes;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t bytes) {
  ENTER(kSpoilsCaptures);
  return allocate(*address, bytes, false);
}

CUresult cuMemHostAlloc(void** pointer, std::size_t bytes, unsigned /*flags*/) {
  ENTER(kSpoilsCaptures);
  CUdeviceptr address = 0;
  const CUresult result = allocate(address, bytes, true);
  *pointer = reinterpret_cast<void*>(address);
  return result;
}

CUresult cuMemFree(CUdeviceptr address) {
  ENTER(kSpoilsCaptures | kNeverFails);
  return deallocate(address, false);
}

CUresult cuMemFreeHost(void* pointer) {
  ENTER(kSpoilsCaptures | kNeverFails);
  return deallocate(reinterpret_cast<CUdeviceptr>(pointer), true);
}

CUresult cuMemHostRegister(void* pointer, std::size_t bytes, unsigned /*flags*/) {
  ENTER(kSpoilsCaptures);
  require(bytes > 0, "an allocation of no bytes");
  const auto start = reinterpret_cast<CUdeviceptr>(pointer);
  const auto next = state().allocations.lower_bound(start);
  require(
      !is_pinned(pointer) && (next == state().allocations.end() || next->first >= start + bytes),
      "memory that is pinned already");
  set_inherited(pointer, bytes, false);
  state().allocations[start] = {
      current(), bytes, true, {static_cast<char*>(pointer), [bytes](char* each) {
                                 set_inherited(each, bytes, true);
                               }}};
  return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void* pointer) {
  ENTER(kSpoilsCaptures | kNeverFails);
  return deallocate(reinterpret_cast<CUdeviceptr>(pointer), true);
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** answers,
                                CUdeviceptr address) {
  ENTER(kNoContext);
  const auto* const found = allocation_at(address);
  for (unsigned i = 0; i < count; ++i) {
    const auto answer = [&](auto value) { std::memcpy(answers[i], &value, sizeof value); };
    switch (attributes[i]) {
      case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        answer(found == nullptr          ? CUmemorytype{}
               : found->second.is_pinned ? CU_MEMORYTYPE_HOST
                                         : CU_MEMORYTYPE_DEVICE);
        break;
      case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        answer(found != nullptr ? static_cast<int>(found->second.context - state().cards.data())
                                : CU_DEVICE_INVALID);
        break;
      case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        answer(found != nullptr ? found->first : 0);
        break;
      case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        answer(found != nullptr ? found->second.size : 0);
        break;
      case CU_POINTER_ATTRIBUTE_MAPPED:
        answer(found != nullptr);
        break;
      default:
        violation("an attribute that the double does not know");
    }
  }
  return CUDA_SUCCESS;
}

// Memory that is not pinned has been read, or written, when these return.

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, std::size_t bytes, CUstream stream) {
  ENTER(0);
  if (is_pinned(from)) {
    enqueue(stream, copy_operation({.device = to}, {.host = from}, bytes));
    return CUDA_SUCCESS;
  }
  Operation operation;
  operation.run = [target = device_bytes(to, bytes, operation.allocations),
                   staged = std::string(static_cast<const char*>(from), bytes)] {
    std::ranges::copy(staged, target);
  };
  state().counts["bytes uploaded"] += static_cast<long>(bytes);
  enqueue(stream, std::move(operation));
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  ENTER(0);
  if (is_pinned(to)) {
    enqueue(stream, copy_operation({.host = to}, {.device = from}, bytes));
    return CUDA_SUCCESS;
  }
  Operation operation;
  operation.run = [=, source = device_bytes(from, bytes, operation.allocations)] {
    std::memcpy(to, source, bytes);
  };
  state().counts["bytes downloaded"] += static_cast<long>(bytes);
  enqueue(stream, std::move(operation));
  return finish(stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  ENTER(0);
  enqueue(stream, copy_operation({.device = to}, {.device = from}, bytes));
  return CUDA_SUCCESS;
}
