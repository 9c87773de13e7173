#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "runtime/plan.h"
#include "runtime/workspace.h"

namespace ferrule::runtime {

/// A piece of memory that operands lie in.
struct Buffer {
  enum class Kind : std::uint8_t { Arena, Slot, Constant };

  Kind kind = Kind::Arena;
  std::size_t place = 0;  ///< The offset in the arena, or the slot.
  std::size_t bytes = 0;  ///< In the arena.
  Tensor constant = {};
};

/// A kernel with the operands that it runs on.
struct Command {
  const Step* step;  ///< Null for a copy to one of the segment's outputs.
  const Kernel* kernel;
  Call call;
  std::vector<std::size_t> buffers;  ///< For each input, then each output.
};

/// A segment with its sizes, layouts and memory settled for one set of input shapes. It points into
/// the plan, and belongs to one Context.
struct Binding {
  /// Takes time in proportion to the steps. It packs nothing and runs only the Host steps. Before
  /// each of those it calls `checkpoint`, which may throw, and their results count against
  /// `budget`.
  static Binding bind(const Plan& plan, const Segment& segment, std::span<const Tensor> slots,
                      MemoryBudget& budget, const std::function<void()>& checkpoint);

  /// Whether `bind` would give the same again.
  bool suits(const Segment& segment, std::span<const Tensor> slots) const;

  struct Input {
    Shape shape;
    Tensor elements;  ///< A copy, if they decide shapes and are few.
  };
  struct Output {
    DataType type;
    Shape shape;
  };

  Charge host_results;
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  std::vector<Buffer> buffers;
  std::vector<Command> commands;
  std::size_t arena_bytes = 0;
};

}  // namespace ferrule::runtime
