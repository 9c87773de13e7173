// Interprets element-wise programs, a block of elements at a time.
#include <algorithm>

#include "cpu/simd/elementwise.h"
#include "cpu/simd/moves.h"
#include "cpu/simd/targets.h"
// clang-format off
#define HWY_TARGET_INCLUDE "cpu/simd/elementwise.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/instructions-inl.h"
#include "cpu/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ferrule::cpu::simd::HWY_NAMESPACE {

const MoveRoutines& move_routines();

namespace {

Loop loop_of(Function function, DataType type, DataType result_type) {
  if (function == Function::Cast) return cast_loop(type, result_type);
  const Loop loop = arithmetic_loop(function, type);
  return loop != nullptr ? loop : function_loop(function, type);
}

HWY_FLATTEN void apply(Function function, int64_t length, const float* a, const float* b,
                       float* out) {
  const auto each = [&](const auto& of) HWY_ATTR {
    for_vectors(length, [&](int64_t i, int64_t n)
                            HWY_ATTR { store(of(load(a + i, n), load(b + i, n)), out + i, n); });
  };
  if (function == Function::Add) return each([](Vector x, Vector y) HWY_ATTR { return x + y; });
  if (function == Function::Sub) return each([](Vector x, Vector y) HWY_ATTR { return x - y; });
  if (function == Function::Mul) return each([](Vector x, Vector y) HWY_ATTR { return x * y; });
  if (function == Function::Max)
    return each([](Vector x, Vector y) HWY_ATTR { return larger(x, y); });
  each([](Vector x, Vector /*y*/) HWY_ATTR { return hn::Abs(x); });
}

}  // namespace

void fill_constants(const Program& program, Slots& slots) {
  Slot* slot = &slots[program.first_constant()];
  for (const Program::Constant& constant : program.constants) {
    const auto size = static_cast<int64_t>(element_size(constant.type));
    move_routines().copy(size, 1, kVectorBytes / size, {constant.bytes.data(), 0, 0},
                         {slot->data, 0, 1});
    *slot = {slot->data, 0, 0};
    ++slot;
  }
}

bool run_program(const Program& program, int64_t rows, int64_t columns, const Slots& slots) {
  return std::ranges::all_of(program.instructions, [&](const Program::Instruction& instruction) {
    const auto [a, b, c] = instruction.operands;
    const Loop loop =
        loop_of(instruction.operation.function, instruction.type, instruction.result_type);
    return loop({rows, columns, slots[a], slots[b], slots[c], slots[instruction.result],
                 instruction.operation});
  });
}

const ElementwiseRoutines& elementwise_routines() {
  static constexpr ElementwiseRoutines kTable{.fill_constants = fill_constants,
                                              .run = run_program,
                                              .apply = apply,
                                              .apply_epilogue = apply_epilogue};
  return kTable;
}

}  // namespace ferrule::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
