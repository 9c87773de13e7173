#include <algorithm>
#include <limits>
#include <map>
#include <mutex>
#include <new>

#include "ort/card.h"
#include "ort/memory.h"
#include "ort/session.h"
#include "ort/status.h"

namespace ferrule::ort {
namespace {

constexpr std::align_val_t kBlockAlignment{64};
constexpr size_t kLargestBlock = std::numeric_limits<std::ptrdiff_t>::max();

void* allocate_on_host(OrtAllocator* /*self*/, size_t size) noexcept {
  if (size == 0 || size > kLargestBlock) return nullptr;
  return ::operator new(size, kBlockAlignment, std::nothrow);
}

void free_on_host(OrtAllocator* /*self*/, void* block) noexcept {
  ::operator delete(block, kBlockAlignment);
}

const OrtMemoryInfo* host_memory(const OrtAllocator* /*self*/) noexcept { return &kHostMemory; }

constexpr OrtAllocator kHostAllocator = {kApiVersion, allocate_on_host, free_on_host, host_memory,
                                         allocate_on_host};

/// What CreateAllocator makes. It needs no session, and copies can free each other's blocks.
class OwnAllocator : public OrtAllocator {
 public:
  explicit OwnAllocator(const OrtMemoryInfo& memory)
      : OrtAllocator(kHostAllocator), memory_(memory) {
    Info = info;
    if (memory.place != Place::Card) return;
    blocks_ = std::make_shared<Blocks>();
    Alloc = Reserve = allocate_block;
    Free = free_block;
  }

  /// Null if `allocator` is another kind.
  static OwnAllocator* from(OrtAllocator* allocator) {
    return allocator->Info == info ? static_cast<OwnAllocator*>(allocator) : nullptr;
  }

 private:
  struct Blocks {
    std::mutex mutex;
    std::map<void*, std::shared_ptr<void>> owners;
  };

  static const OrtMemoryInfo* info(const OrtAllocator* self) noexcept {
    return &static_cast<const OwnAllocator*>(self)->memory_;
  }

  static void* allocate_block(OrtAllocator* self, size_t size) noexcept {
    try {
      const std::shared_ptr<void> block = allocate_in(*info(self), size);
      Blocks& blocks = *from(self)->blocks_;
      const std::scoped_lock lock(blocks.mutex);
      if (block) blocks.owners.emplace(block.get(), block);
      return block.get();
    } catch (...) {
      return nullptr;
    }
  }

  static void free_block(OrtAllocator* self, void* block) noexcept {
    Blocks& blocks = *from(self)->blocks_;
    const std::scoped_lock lock(blocks.mutex);
    blocks.owners.erase(block);
  }

  OrtMemoryInfo memory_;
  std::shared_ptr<Blocks> blocks_;  ///< Those on the card.
};

void* checked_block(void* block, size_t size) {
  if (block == nullptr && size != 0) {
    throw Error(ErrorCode::OutOfMemory, joined("cannot allocate ", size, " bytes"));
  }
  return block;
}

}  // namespace

const OrtMemoryInfo& memory_of(const OrtAllocator& allocator) {
  const OrtMemoryInfo* memory = allocator.Info != nullptr ? allocator.Info(&allocator) : nullptr;
  if (memory == nullptr) invalid("the allocator has no memory info");
  return *memory;
}

std::shared_ptr<void> allocate_in(const OrtMemoryInfo& memory, size_t size) {
  if (memory.place == Place::Foreign)
    unsupported("ferrule has no \"", memory.name.data(), "\" memory");
  if (memory.place == Place::Card) return allocate_on_card(memory.id, size);
  if (size == 0 || size > kLargestBlock) return {checked_block(nullptr, size), [](void*) {}};
  // The engine's own memory has huge pages, which spare a run most of its page faults.
  const auto owner = std::make_shared<Tensor>(
      Tensor::uninitialized(DataType::UInt8, {static_cast<int64_t>(size)}));
  return {owner, owner->bytes().data()};
}

std::shared_ptr<void> allocate_from(OrtAllocator& allocator, size_t size) {
  if (&allocator == &kHostAllocator || OwnAllocator::from(&allocator) != nullptr)
    return allocate_in(memory_of(allocator), size);
  if (size == 0) return nullptr;
  if (allocator.Free == nullptr) invalid("the allocator lacks Free");
  void* block = nullptr;
  AllocatorAlloc(allocator, size, block);
  return adopt_from(allocator, block);
}

std::shared_ptr<void> adopt_from(OrtAllocator& allocator, void* block) {
  if (allocator.Free == nullptr) invalid("the allocator lacks Free");
  if (const OwnAllocator* own = OwnAllocator::from(&allocator)) {
    return {block, [copy = *own](void* block) mutable { copy.Free(&copy, block); }};
  }
  return {block, GiveBack{&allocator}};
}

void* allocate_for_client(OrtAllocator& allocator, size_t size) {
  if (allocator.Info != nullptr && memory_of(allocator).place != Place::Host) {
    invalid("expected an allocator on the host, got one of ", memory_of(allocator).name.data());
  }
  void* block = nullptr;
  if (size != 0) AllocatorAlloc(allocator, size, block);
  return block;
}

ClientArray<char> copy_text(OrtAllocator& allocator, Text text) {
  ClientArray<char> copy = client_array<char>(allocator, text.size() + 1);
  *std::ranges::copy(text, copy.get()).out = '\0';
  return copy;
}

void GetAllocatorWithDefaultOptions(OrtAllocator*& out) {
  out = const_cast<OrtAllocator*>(&kHostAllocator);
}

void GetSharedAllocator(OrtEnv& /*env*/, const OrtMemoryInfo& memory, OrtAllocator*& out) {
  out = nullptr;
  if (memory.name == kHostMemory.name) GetAllocatorWithDefaultOptions(out);
}

void CreateAllocator(const OrtSession& session, const OrtMemoryInfo& memory, OrtAllocator*& out) {
  const Device& device = session.model->provider.device;
  if (!has_memory(device, memory)) {
    invalid("a session on ", device.name(), " has no \"", memory.name.data(), "\" memory");
  }
  out = new OwnAllocator(memory);
}

void ReleaseAllocator(OrtAllocator* allocator) noexcept {
  if (allocator != nullptr) delete OwnAllocator::from(allocator);
}

void AllocatorAlloc(OrtAllocator& allocator, size_t size, void*& out) {
  if (allocator.Alloc == nullptr) invalid("the allocator lacks Alloc");
  out = checked_block(allocator.Alloc(&allocator, size), size);
}

void AllocatorFree(OrtAllocator& allocator, void* block) {
  if (allocator.Free == nullptr) invalid("the allocator lacks Free");
  allocator.Free(&allocator, block);
}

void AllocatorGetInfo(const OrtAllocator& allocator, const OrtMemoryInfo*& out) {
  out = &memory_of(allocator);
}

}  // namespace ferrule::ort
