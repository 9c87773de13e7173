// Interprets element-wise programs, a block of elements at a time.
#include <algorithm>
#include <span>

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

/// `a * b + c`, or a difference in that or in the other order. It rounds twice, as two loops would.
template <Function kFunction, bool kProductFirst>
HWY_FLATTEN bool multiply_and_combine(const Task& task) {
  for_whole_vectors<float, float, float>(Floats(), task, [](const auto& at) HWY_ATTR {
    const Vector product = load(at.a) * load(at.b);
    const Vector c = load(at.c);
    store(kFunction == Function::Add ? product + c : (kProductFirst ? product - c : c - product),
          at.out);
  });
  return true;
}

using Instructions = std::span<const Program::Instruction>;

/// Whether these instructions read what the slot now holds.
bool reads(Instructions instructions, std::uint8_t slot) {
  for (const Program::Instruction& instruction : instructions) {
    if (std::ranges::count(instruction.operands, slot) > 0) return true;
    if (instruction.result == slot) break;
  }
  return false;
}

/// Whether they start with a product of floats that only a sum or a difference takes. That is the
/// commonest pair, and each loop of it alone would leave memory idle half of the time.
bool start_with_pair(Instructions left) {
  if (left.size() < 2 || left[0].operation.function != Function::Mul ||
      left[0].type != DataType::Float32)
    return false;
  const Function second = left[1].operation.function;
  const std::uint8_t product = left[0].result;
  return (second == Function::Add || second == Function::Sub) &&
         (left[1].operands[0] == product) != (left[1].operands[1] == product) &&
         std::ranges::count(left[0].operands, left[1].result) == 0 &&
         !reads(left.subspan(2), product);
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
  for (Instructions left = program.instructions; !left.empty(); left = left.subspan(1)) {
    const auto [a, b, c] = left[0].operands;
    Task task{
        rows, columns, slots[a], slots[b], slots[c], slots[left[0].result], left[0].operation};
    Loop loop = nullptr;
    if (start_with_pair(left)) {
      const bool is_first = left[1].operands[0] == left[0].result;
      left = left.subspan(1);
      task.c = slots[left[0].operands[is_first ? 1 : 0]];
      task.out = slots[left[0].result];
      loop = is_first ? multiply_and_combine<Function::Sub, true>
                      : multiply_and_combine<Function::Sub, false>;
      if (left[0].operation.function == Function::Add)
        loop = multiply_and_combine<Function::Add, true>;
    } else {
      loop = loop_of(left[0].operation.function, left[0].type, left[0].result_type);
    }
    if (!loop(task)) return false;
  }
  return true;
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
