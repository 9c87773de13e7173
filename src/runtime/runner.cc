#include "runtime/runner.h"

#include <utility>

#include "ferrule/error.h"

namespace ferrule::runtime {

struct Runner::Spare {
  Spare(std::shared_ptr<const Plan> plan, MemoryBudget& budget, std::optional<std::uint64_t> seed)
      : context(std::move(plan), budget, seed) {}

  Context context;
  std::uint64_t last_run = 0;
};

Runner::Runner(std::shared_ptr<const Plan> plan, std::size_t memory_limit,
               std::optional<std::uint64_t> seed)
    : plan_(std::move(plan)), budget_(std::make_shared<MemoryBudget>(memory_limit)), seed_(seed) {}

Runner::Runner(std::shared_ptr<const Plan> plan, const Runner& sibling)
    : plan_(std::move(plan)), budget_(sibling.budget_), seed_(sibling.seed_) {}

Runner::~Runner() = default;

std::vector<Tensor> Runner::run(std::span<const Tensor> inputs, const RunOptions& options,
                                const Places& places) {
  const Clock::time_point start = Clock::now();
  const bool has_run_before = runs_.load(std::memory_order_relaxed) > 0;
  try {
    return run_once(inputs, options, start, places);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::OutOfMemory || !has_run_before) throw;
    // Memory that earlier runs left behind must not be the reason that a run fails.
    trim();
    if (places.updates_inputs) throw;
  }
  return run_once(inputs, options, start, places);
}

std::vector<Tensor> Runner::run_once(std::span<const Tensor> inputs, const RunOptions& options,
                                     Clock::time_point start, const Places& places) {
  std::unique_ptr<Spare> spare = borrow();  // A run that throws frees it, but for the case below.
  std::vector<Tensor> outputs;
  try {
    outputs = spare->context.run(inputs, options, start, places);
  } catch (const Error& error) {
    // The device may still be at work. The next run waits for that, where a new context would pile
    // more work and more memory on top.
    const bool stopped =
        error.code() == ErrorCode::Cancelled || error.code() == ErrorCode::TimedOut;
    if (stopped && plan_->device->is_remote()) {
      spare->last_run = ++runs_;
      spares_.give_back(std::move(spare));
    }
    throw;
  }
  const std::uint64_t run = spare->last_run = ++runs_;
  spares_.give_back(std::move(spare));
  if (run % kIdleRuns == 0) free_unused_since(run - kIdleRuns);
  return outputs;
}

void Runner::trim() noexcept { free_unused_since(UINT64_MAX); }

std::unique_ptr<Runner::Spare> Runner::borrow() {
  std::unique_ptr<Spare> spare = spares_.take();
  return spare ? std::move(spare) : std::make_unique<Spare>(plan_, *budget_, seed_);
}

void Runner::free_unused_since(std::uint64_t run) noexcept {
  spares_.keep_if([run](const Spare& spare) { return spare.last_run > run; });
}

}  // namespace ferrule::runtime
