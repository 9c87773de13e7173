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

/// `a * b + c`, or a difference in that or in the other order. With `kHasTwo`, `c * d` stands for
/// `c`. It rounds after each step, as separate loops would.
template <Function kFunction, bool kProductFirst, bool kHasTwo>
HWY_FLATTEN bool multiply_and_combine(const Task& task) {
  for_whole_vectors<float, float, float>(Floats(), task, [](const auto& at) HWY_ATTR {
    const Vector product = load(at.a) * load(at.b);
    const Vector c = kHasTwo ? load(at.c) * load(at.d) : load(at.c);
    store(kFunction == Function::Add ? product + c : (kProductFirst ? product - c : c - product),
          at.out);
  });
  return true;
}

/// `a * b + c`, between the operation's bounds.
HWY_FLATTEN bool scale_and_clamp(const Task& task) {
  const Vector low = splat(task.operation.alpha);
  const Vector high = splat(task.operation.beta);
  for_whole_vectors<float, float, float>(Floats(), task, [&](const auto& at) HWY_ATTR {
    store(activation_of<Function::Clamp>((load(at.a) * load(at.b)) + load(at.c), low, high),
          at.out);
  });
  return true;
}

template <bool kHasTwo>
Loop sum_of_products(Function function, bool is_product_first) {
  if (function == Function::Add) return multiply_and_combine<Function::Add, true, kHasTwo>;
  return is_product_first ? multiply_and_combine<Function::Sub, true, kHasTwo>
                          : multiply_and_combine<Function::Sub, false, kHasTwo>;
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
  for (Instructions left = program.instructions; !left.empty();) {
    const Instructions run = left.first(steps_in_one_loop(left));
    left = left.subspan(run.size());
    const Program::Instruction& first = run.front();
    const Program::Instruction& last = run.back();
    const auto [a, b, c] = first.operands;
    Task task{rows,     columns,  slots[a],           slots[b],
              slots[c], slots[c], slots[last.result], first.operation};
    const bool is_first = last.operands[0] == first.result;
    Loop loop = nullptr;
    if (run.size() == 1) {
      loop = loop_of(first.operation.function, first.type, first.result_type);
    } else if (last.operation.function == Function::Clamp) {
      task.c = slots[run[1].operands[run[1].operands[0] == first.result ? 1 : 0]];
      task.operation = last.operation;
      loop = scale_and_clamp;
    } else if (run.size() == 2) {
      task.c = slots[last.operands[is_first ? 1 : 0]];
      loop = sum_of_products<false>(last.operation.function, is_first);
    } else {
      task.c = slots[run[1].operands[0]];
      task.d = slots[run[1].operands[1]];
      loop = sum_of_products<true>(last.operation.function, is_first);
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
