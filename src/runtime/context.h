#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/binding.h"
#include "runtime/caller.h"
#include "runtime/recycler.h"

namespace ferrule::runtime {

/// What the last run of a plan has left for the next.
struct Frame {
  std::vector<std::shared_ptr<Binding>> bindings;  ///< Per segment.
  std::vector<Frame> bodies;
};

/// Where a run's inputs and outputs lie, if not in tensors of their own.
struct Places {
  const Residents* residents = nullptr;  ///< Only for a remote device.

  /// If given, it is asked before a kernel computes an output, by its place among the graph's. It
  /// gives memory that outlives that output, or null to leave it to the run.
  std::function<std::byte*(std::size_t output, DataType type, const Shape& shape)> lend_for_output;

  /// Whether it lends the memory of an input. Such a run cannot start again.
  bool updates_inputs = false;
};

/// Everything that a run changes: its shapes, its arena and its stream. For one run at a time, on
/// any thread. A run that throws leaves it usable.
class Context {
 public:
  /// The budget outlives the context. `seed` is that of SessionOptions.
  Context(std::shared_ptr<const Plan> plan, MemoryBudget& budget,
          std::optional<std::uint64_t> seed = {});

  /// Takes the graph's inputs, in order and of the declared types, and returns all its outputs.
  /// The timeout counts from `start`.
  std::vector<Tensor> run(std::span<const Tensor> inputs, const RunOptions& options,
                          Clock::time_point start, const Places& places = {});

 private:
  std::shared_ptr<const Plan> plan_;
  MemoryBudget& budget_;
  std::optional<std::uint64_t> seed_;
  std::unique_ptr<Stream> stream_;
  RemoteStream* remote_;  // The same, if it is one.
  Workspace arena_;       // Bodies run between segments, so they use it too.
  Recycler recycler_;
  Frame frame_;
};

}  // namespace ferrule::runtime
