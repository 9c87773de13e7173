#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/spares.h"
#include "runtime/context.h"

namespace ferrule::runtime {

/// Runs a plan for any number of threads at once, lending each a Context. It takes no lock, so
/// neither a stalled thread nor a fork can block a caller.
class Runner {
 public:
  /// A `memory_limit` of 0 means none. `seed` is that of SessionOptions.
  Runner(std::shared_ptr<const Plan> plan, std::size_t memory_limit,
         std::optional<std::uint64_t> seed = {});

  /// For another plan of the same session, whose runs count against the same limit.
  Runner(std::shared_ptr<const Plan> plan, const Runner& sibling);

  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner();

  /// Takes the graph's inputs, in order and of the declared types, and returns all its outputs.
  /// A run that lacks memory starts again, and so may ask twice where an output goes.
  std::vector<Tensor> run(std::span<const Tensor> inputs, const RunOptions& options,
                          const Places& places = {});

  const Plan& plan() const { return *plan_; }
  bool is_limited() const { return budget_->is_limited(); }

  /// Frees the contexts that no run is using.
  void trim() noexcept;

 private:
  struct Spare;

  std::vector<Tensor> run_once(std::span<const Tensor> inputs, const RunOptions& options,
                               Clock::time_point start, const Places& places);
  std::unique_ptr<Spare> borrow();
  void free_unused_since(std::uint64_t run) noexcept;

  std::shared_ptr<const Plan> plan_;
  std::shared_ptr<MemoryBudget> budget_;
  std::optional<std::uint64_t> seed_;
  std::atomic<std::uint64_t> runs_ = 0;
  Spares<Spare> spares_;
};

}  // namespace ferrule::runtime
