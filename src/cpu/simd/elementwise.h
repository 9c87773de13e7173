#pragma once

#include <array>
#include <cstddef>

#include "base/program.h"
#include "cpu/simd/operands.h"

// The loops of element-wise programs and of epilogues.
namespace ferrule::cpu::simd {

/// An instruction takes no fewer elements than this, so that its loop has no ragged end.
inline constexpr int64_t kLeastElements = 64;

/// Where each slot of a program has its elements.
using Slots = std::array<std::byte*, Program::kMaxSlots>;

struct ElementwiseRoutines {
  /// Gives the slot of each of the program's constants `count` copies of it.
  void (*fill_constants)(const Program& program, int64_t count, const Slots& slots);

  /// Computes `count` elements, at least kLeastElements. False if an integer is divided by zero.
  bool (*run)(const Program& program, int64_t count, const Slots& slots);

  /// Add, Sub, Mul, Max or Abs, for the short rows within other kernels. `out` may be an operand.
  void (*apply)(Function function, int64_t length, const float* a, const float* b, float* out);

  /// `out` may be `in`.
  void (*apply_epilogue)(int64_t rows, int64_t columns, Source in, const Epilogue& epilogue,
                         Sink out);
};

}  // namespace ferrule::cpu::simd
