#include "runtime/recycler.h"

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "base/memory.h"
#include "base/shape.h"

namespace ferrule::runtime {
namespace {

/// The heap keeps smaller blocks at hand.
constexpr std::size_t kLeastRecycledBytes = std::size_t{256} << 10;

/// Callers hold one run's outputs during the next, or a little longer.
constexpr int kRunsRemembered = 4;

/// A large input starts just after a page does. If an output did too, each load would wait for the
/// last store, whose address ends in the same bits.
std::shared_ptr<std::byte> allocate_mid_page(std::size_t bytes) {
  constexpr std::size_t kPage = 4096;
  const std::shared_ptr<std::byte> block = allocate(bytes + kPage);
  const auto address = reinterpret_cast<std::uintptr_t>(block.get());
  return {block, block.get() + (((kPage / 2) - address) % kPage)};
}

}  // namespace

struct Recycler::Block {
  explicit Block(std::size_t bytes) : memory(allocate_mid_page(bytes)), bytes(bytes) {}

  const std::shared_ptr<std::byte> memory;
  const std::size_t bytes;
  std::atomic<bool> is_lent = false;
  int runs_since_lent = 0;
};

Tensor Recycler::make(DataType type, const Shape& shape) {
  const std::size_t bytes = element_count(shape) * element_size(type);
  if (bytes < kLeastRecycledBytes) return Tensor::uninitialized(type, shape);
  const std::shared_ptr<Block> block = find_or_add(bytes);
  block->is_lent = true;
  block->runs_since_lent = 0;
  const std::shared_ptr<const void> loan(block->memory.get(),
                                         [block](const void* /*data*/) { block->is_lent = false; });
  return Tensor::view(type, shape, loan.get(), loan);
}

std::shared_ptr<Recycler::Block> Recycler::find_or_add(std::size_t bytes) {
  const auto found = std::ranges::find_if(blocks_, [&](const auto& block) {
    return !block->is_lent && block->bytes >= bytes && block->bytes - bytes <= bytes / 8;
  });
  if (found != blocks_.end()) return *found;
  std::erase_if(blocks_, [](const auto& block) { return !block->is_lent; });
  return blocks_.emplace_back(std::make_shared<Block>(bytes));
}

void Recycler::end_run() noexcept {
  for (const auto& block : blocks_) ++block->runs_since_lent;
  std::erase_if(blocks_,
                [](const auto& block) { return block->runs_since_lent > kRunsRemembered; });
}

}  // namespace ferrule::runtime
