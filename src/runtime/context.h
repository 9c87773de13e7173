#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ferrule/options.h"
#include "runtime/binding.h"

namespace ferrule::runtime {

using Clock = std::chrono::steady_clock;

/// Everything that a run changes: its shapes, its arena and its stream. For one run at a time, on
/// any thread. A run that throws leaves it usable.
class Context {
 public:
  /// The budget outlives the context.
  Context(std::shared_ptr<const Plan> plan, MemoryBudget& budget);

  /// Takes the graph's inputs, in order and of the declared types, and returns all its outputs.
  /// The timeout counts from `start`.
  std::vector<Tensor> run(std::span<const Tensor> inputs, const RunOptions& options,
                          Clock::time_point start);

 private:
  Binding& bind(std::size_t segment, std::span<const Tensor> slots,
                const std::function<void()>& checkpoint);

  std::shared_ptr<const Plan> plan_;
  MemoryBudget& budget_;
  std::unique_ptr<Stream> stream_;
  Workspace arena_;
  std::vector<std::optional<Binding>> bindings_;  // Per segment, from the last run.
};

}  // namespace ferrule::runtime
