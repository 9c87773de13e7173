#include "gpu/value_pool.h"

#include <algorithm>
#include <utility>

#include "gpu/transfer.h"

namespace ferrule::gpu {

ValuePool::ValuePool(Driver& driver, runtime::MemoryBudget& budget, Forget forget)
    : driver_(driver),
      forget_(std::move(forget)),
      is_limited_(budget.is_limited()),
      charge_(budget) {}

std::shared_ptr<const runtime::Resident> ValuePool::lend(std::size_t bytes) {
  bytes = padded(bytes);
  auto too_small = blocks_.end();
  for (auto block = blocks_.begin(); block != blocks_.end(); ++block) {
    if (block->place.use_count() > 1) continue;
    if (block->bytes < bytes) {
      too_small = block;
      continue;
    }
    if (bytes >= block->bytes / 2) block->runs_since_needed = 0;
    return block->place;
  }
  // So there are never more blocks than were in use at one time.
  if (too_small != blocks_.end()) {
    // What has grown once will grow again, as a loop's state does, and allocating is slow.
    const std::size_t roomy = padded(too_small->bytes + (too_small->bytes / 2));
    if (!is_limited_ && roomy <= driver_.limits().allocation_bytes) bytes = std::max(bytes, roomy);
    release(too_small);
  }
  charge_.add(bytes);
  try {
    auto place = std::make_shared<const runtime::Resident>(
        runtime::Resident{allocate_on(driver_, Memory::Kind::Device, bytes)});
    blocks_.insert(std::ranges::upper_bound(blocks_, bytes, {}, &Block::bytes), {place, bytes});
    return place;
  } catch (...) {
    charge_.remove(bytes);
    throw;
  }
}

void ValuePool::end_run() noexcept {
  for (auto block = blocks_.begin(); block != blocks_.end();) {
    block = ++block->runs_since_needed > runtime::kIdleRuns ? release(block) : block + 1;
  }
}

ValuePool::Blocks::iterator ValuePool::release(Blocks::iterator block) noexcept {
  forget_(*block->place);
  charge_.remove(block->bytes);
  return blocks_.erase(block);
}

}  // namespace ferrule::gpu
