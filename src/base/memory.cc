#include "base/memory.h"

#include <algorithm>
#include <new>
#include <utility>

#include "base/errors.h"
#include "base/shape.h"

#if defined(_WIN32)
#include <windows.h>
#else
#include <sys/mman.h>
#endif

namespace ferrule {
namespace {

constexpr std::size_t kHugePage = std::size_t{2} << 20;

/// Huge pages spare most page faults at load and most TLB misses in a run.
void ask_for_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] std::size_t bytes) {
#if defined(__linux__)
  if (std::align(kHugePage, kHugePage, memory, bytes) == nullptr) return;
  madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

[[noreturn]] void out_of_memory(std::size_t bytes) {
  fail(ErrorCode::OutOfMemory, "out of memory for {} bytes", bytes);
}

}  // namespace

std::shared_ptr<std::byte> allocate(std::size_t bytes) {
#ifndef FERRULE_SANITIZED  // A sanitizer could not see a stray access to the slack.
  // The heap hands out small blocks several times faster if it need not align them.
  constexpr std::size_t kSmallBytes = 896;
  if (bytes <= kSmallBytes) {
    const auto block = std::make_shared<std::byte[]>(bytes + kAlignment);
    const auto address = reinterpret_cast<std::uintptr_t>(block.get());
    return {block, block.get() + ((kAlignment - address) % kAlignment)};
  }
#endif
  // With a larger alignment, the heap would not use a freed block again, and each of a run's
  // outputs would start with page faults.
  constexpr std::align_val_t kAligned{kAlignment};
  void* memory = ::operator new(std::max<std::size_t>(bytes, 1), kAligned, std::nothrow);
  if (memory == nullptr) out_of_memory(bytes);
  // The heap maps a larger block afresh each time, and one such as a prompt's logits is used once.
  // After a pause, a virtual machine can be several times slower to supply it in huge pages.
  constexpr std::size_t kMostReusedBytes = std::size_t{32} << 20;
  if (bytes <= kMostReusedBytes) ask_for_huge_pages(memory, bytes);
  return {static_cast<std::byte*>(memory),
          [](std::byte* block) { ::operator delete(block, kAligned); }};
}

std::shared_ptr<std::byte> allocate_returnable(std::size_t bytes) {
  if (bytes < kHugePage / 16) return allocate(bytes);
#if defined(_WIN32)
  void* const memory = VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  if (memory == nullptr) out_of_memory(bytes);
  return {static_cast<std::byte*>(memory),
          [](std::byte* block) { VirtualFree(block, 0, MEM_RELEASE); }};
#else
  // The slack, which is never touched, lets the block start on a huge page.
  const std::size_t mapped = bytes >= kHugePage ? bytes + kHugePage : bytes;
  if (mapped < bytes) out_of_memory(bytes);
  void* const mapping =
      mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) out_of_memory(bytes);
  void* memory = mapping;
  std::size_t room = mapped;
  std::align(kHugePage, bytes, memory, room);
  ask_for_huge_pages(memory, bytes);
  return {static_cast<std::byte*>(memory),
          [mapping, mapped](std::byte* /*block*/) { munmap(mapping, mapped); }};
#endif
}

std::shared_ptr<std::byte> WeightPool::take(std::size_t bytes) {
  constexpr std::size_t kChunk = 8 * kHugePage;
#ifdef FERRULE_SANITIZED  // A sanitizer could not see a stray access to a neighbour.
  constexpr std::size_t kLargest = 0;
#else
  constexpr std::size_t kLargest = kHugePage;
#endif
  if (bytes >= kLargest) return allocate_returnable(bytes);
  taken_ += bytes;
  if (taken_ < 2 * kHugePage) return allocate_returnable(bytes);
  if (bytes >= left_) {
    next_ = allocate_returnable(kChunk);
    left_ = kChunk;
  }
  const std::size_t padded = (bytes + kAlignment - 1) / kAlignment * kAlignment;
  left_ -= padded;
  return std::exchange(next_, {next_, next_.get() + padded});
}

Tensor returnable_tensor(DataType type, Shape shape) {
  const std::shared_ptr<std::byte> memory =
      allocate_returnable(element_count(shape) * element_size(type));
  return Tensor::view(type, std::move(shape), memory.get(), memory);
}

}  // namespace ferrule
