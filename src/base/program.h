#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/function.h"
#include "ferrule/tensor.h"

namespace ferrule {

/// Computes each element of a tensor from the same element of some others.
///
/// Instructions name their values by slot. Slot 0 is the output, which only the last instruction
/// writes. The inputs follow, then the constants, and then registers. No instruction writes a slot
/// that it reads.
struct Program {
  static constexpr std::size_t kMaxInputs = 7;
  static constexpr std::size_t kMaxSlots = 48;

  /// The limit for a product's epilogue.
  static constexpr std::size_t kMaxEpilogueSlots = 12;

  struct Constant {
    DataType type;
    std::array<std::byte, 8> bytes;

    bool operator==(const Constant&) const = default;
  };

  struct Instruction {
    Operation operation;
    DataType
        type;  ///< Of the operands, apart from Where's condition. Only Cast and Where take halves.
    DataType result_type;
    std::array<std::uint8_t, 3> operands;  ///< Those that the function lacks repeat the first.
    std::uint8_t result;
  };

  std::size_t first_constant() const { return 1 + inputs.size(); }
  DataType output_type() const { return instructions.back().result_type; }

  std::vector<DataType> inputs;
  std::vector<Constant> constants;
  std::vector<Instruction> instructions;  ///< Never empty.
  std::size_t slots = 0;
};

}  // namespace ferrule
