#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "base/program.h"
#include "cpu/simd/operands.h"

// The loops of element-wise programs and of epilogues.
namespace ferrule::cpu::simd {

/// The size of the widest vectors.
inline constexpr int64_t kVectorBytes = 64;

/// Where one slot of a program has its rows of consecutive elements.
struct Slot {
  std::byte* data;
  int64_t row_bytes;

  /// 1, or 0 for a row that is one value, of which it then holds `least_columns` copies.
  int64_t step;
};
using Slots = std::array<Slot, Program::kMaxSlots>;

/// The shortest rows that a program takes, so that no loop needs a partial vector.
inline int64_t least_columns(const Program& program) {
  std::size_t narrowest = 8;
  for (const Program::Instruction& instruction : program.instructions) {
    narrowest = std::min(
        narrowest, std::max(element_size(instruction.type), element_size(instruction.result_type)));
  }
  return kVectorBytes / static_cast<int64_t>(narrowest);
}

struct ElementwiseRoutines {
  /// Makes the slots of the program's constants hold them. Each points to kVectorBytes of memory.
  void (*fill_constants)(const Program& program, Slots& slots);

  /// The output overlaps no other slot. False if an integer is divided by zero.
  bool (*run)(const Program& program, int64_t rows, int64_t columns, const Slots& slots);

  /// Add, Sub, Mul, Max or Abs, for the short rows within other kernels. `out` may be an operand.
  void (*apply)(Function function, int64_t length, const float* a, const float* b, float* out);

  /// `out` may be `in`.
  void (*apply_epilogue)(int64_t rows, int64_t columns, Source in, const Epilogue& epilogue,
                         Sink out);
};

}  // namespace ferrule::cpu::simd
