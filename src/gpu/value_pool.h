#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "gpu/driver.h"
#include "runtime/remote.h"
#include "runtime/workspace.h"

namespace ferrule::gpu {

/// A context's device memory for the values that pass between segments. Once it has grown, runs
/// that ask for the same sizes in the same order get the same places, so their recordings repeat.
/// For one thread at a time, which also holds all that it has lent.
class ValuePool {
 public:
  /// Told of memory that is about to go, so that whatever else holds it can let go too.
  using Forget = std::function<void(const runtime::Resident&)>;

  /// The driver and the budget outlive it.
  ValuePool(Driver& driver, runtime::MemoryBudget& budget, Forget forget);

  /// Room for so many bytes, but not 0, for as long as the result is held.
  std::shared_ptr<const runtime::Resident> lend(std::size_t bytes);

  /// Frees the blocks of which recent runs have each needed less than half. None is lent.
  void end_run() noexcept;

 private:
  struct Block {
    std::shared_ptr<const runtime::Resident> place;
    std::size_t bytes = 0;
    int runs_since_needed = 0;
  };
  using Blocks = std::vector<Block>;

  Blocks::iterator release(Blocks::iterator block) noexcept;

  Driver& driver_;
  const Forget forget_;
  const bool is_limited_;
  runtime::Charge charge_;
  Blocks blocks_;  // The smallest come first.
};

}  // namespace ferrule::gpu
