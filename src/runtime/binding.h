#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "runtime/plan.h"
#include "runtime/workspace.h"

namespace ferrule::runtime {

/// A piece of memory that operands lie in.
struct Buffer {
  enum class Kind : std::uint8_t { Arena, Slot, Constant };

  Kind kind = Kind::Arena;
  std::size_t place = 0;  ///< The offset in the arena, or the slot.
  std::size_t bytes = 0;
  Tensor constant = {};
  const Resident* resident =
      nullptr;  ///< For a constant that is on a remote device, or only there.

  /// Where it is on the host.
  std::byte* address(std::byte* arena, std::span<Tensor> slots) {
    if (kind == Kind::Arena) return arena + place;
    return (kind == Kind::Slot ? slots[place] : constant).bytes().data();
  }
};

/// A kernel with the operands that it runs on.
struct Command {
  /// Sets each operand's `buffer` to `address(id)`.
  template <class Address>
  void point_operands(const Address& address) {
    auto id = buffers.begin();
    for (std::vector<Operand>* operands : {&call.inputs, &call.outputs}) {
      for (Operand& operand : *operands) {
        if (operand) operand.buffer = address(*id);
        ++id;
      }
    }
  }

  /// For errors.
  std::string describe() const;

  /// Without the times.
  StepProfile profile() const;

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
