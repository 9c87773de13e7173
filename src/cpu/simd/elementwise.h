#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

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

using Instructions = std::span<const Program::Instruction>;

/// Whether these instructions read what the slot now holds.
inline bool reads(Instructions instructions, std::uint8_t slot) {
  for (const Program::Instruction& instruction : instructions) {
    if (std::ranges::count(instruction.operands, slot) > 0) return true;
    if (instruction.result == slot) break;
  }
  return false;
}

/// How many of the first instructions one loop carries out. It takes a sum or a difference together
/// with the one or two products of floats that only it reads, and `a * b + c` with a Clamp too.
/// Those are the commonest neighbours, and each loop alone would leave memory idle half the time.
inline std::size_t steps_in_one_loop(Instructions left) {
  std::size_t count = 0;
  while (count < 2 && count < left.size() && left[count].operation.function == Function::Mul &&
         left[count].type == DataType::Float32) {
    ++count;
  }
  if (count == 0 || count == left.size()) return 1;
  const Program::Instruction& sum = left[count];
  if (sum.operation.function != Function::Add && sum.operation.function != Function::Sub) return 1;
  if (count == 2 && (left[0].result == left[1].result || reads(left.subspan(1, 1), left[0].result)))
    return 1;
  for (const Program::Instruction& product : left.first(count)) {
    if ((sum.operands[0] == product.result) == (sum.operands[1] == product.result) ||
        std::ranges::count(product.operands, sum.result) > 0 ||
        reads(left.subspan(count + 1), product.result)) {
      return 1;
    }
  }
  const bool clamps =
      count == 1 && sum.operation.function == Function::Add && left.size() > 2 &&
      left[2].operation.function == Function::Clamp && left[2].operands[0] == sum.result &&
      !reads(left.subspan(3), sum.result) && !reads(left.first(1), left[2].result) &&
      (left[2].result == left[0].result || !reads(left.subspan(1, 1), left[2].result));
  return count + (clamps ? 2 : 1);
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
