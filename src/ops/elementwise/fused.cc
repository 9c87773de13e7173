#include "ops/elementwise/fused.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "ops/elements.h"
#include "ops/elementwise/elementwise.h"
#include "ops/loops.h"

namespace ferrule::ops {
namespace {

bool fits_gpus(const Program& program) {
  return program.inputs.size() <= kMaxGpuInputs && program.slots <= kMaxGpuSlots &&
         program.instructions.size() <= kMaxGpuInstructions;
}

}  // namespace

DataType FusedElementwise::output_type(InputTypes inputs, std::size_t /*index*/) const {
  if (!std::ranges::equal(inputs, program.inputs)) invalid("the inputs have changed their types");
  return program.output_type();
}

void FusedElementwise::infer(InputFacts inputs, OutputFacts outputs) const {
  outputs[0].shape = broadcast(broadcast_all(inputs), Dims(least_rank, 1));
}

void FusedElementwise::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  compute_plainly(program, inputs, outputs[0]);
}

void compute_plainly(const Program& program, Inputs inputs, Tensor& y) {
  std::vector<Tensor> slots{y};
  slots.insert(slots.end(), inputs.begin(), inputs.end());
  for (const Program::Constant& constant : program.constants) {
    Tensor& scalar = slots.emplace_back(constant.type, Shape{});
    std::copy_n(constant.bytes.begin(), scalar.bytes().size(), scalar.bytes().begin());
  }
  slots.resize(program.slots);
  for (const Program::Instruction& instruction : program.instructions) {
    const Function function = instruction.operation.function;
    std::vector<Tensor> operands;
    for (const std::size_t slot : std::span(instruction.operands).first(operand_count(function))) {
      operands.push_back(slots[slot]);
    }
    // Functions of one operand do not broadcast it. A bound of Clip has one element anyway.
    const Shape& own = operands[0].shape();
    operands[0] = arrange(
        operands[0], Strided::dense(operands[0].size() == 1 ? Shape{} : own).broadcast(y.shape()));
    Tensor& result = slots[instruction.result];
    if (instruction.result != 0) result = Tensor::uninitialized(instruction.result_type, y.shape());
    if (function == Function::Cast) {
      convert(operands[0], result);
    } else {
      compute_plainly(instruction.operation, operands, result);
    }
  }
}

double number_in(const Program::Constant& constant) {
  Tensor one(constant.type, Shape{});
  std::copy_n(constant.bytes.begin(), one.bytes().size(), one.bytes().begin());
  return scalar<double>(one);
}

bool suits_gpus(const Program& program) {
  using enum Function;
  constexpr std::array kMissing = {Expm1,  Log1p, Tan,   Asin,  Acos,           Atan,
                                   Sinh,   Cosh,  Asinh, Acosh, Atanh,          Celu,
                                   Shrink, IsInf, Mod,   FMod,  ThresholdedRelu};
  // It holds every value as a float32, and rounds only the output to another type.
  const auto is_exact = [](DataType type) {
    return type == DataType::Float32 || type == DataType::Bool;
  };
  const auto suits = [&](const Program::Instruction& instruction) {
    const Function function = instruction.operation.function;
    const DataType type = instruction.type;
    const bool moves = function == Cast || function == Where;
    const bool is_readable = type == DataType::Float16 || type == DataType::UInt8 ||
                             type == DataType::Int8 || type == DataType::Int32 ||
                             type == DataType::Int64;
    return std::ranges::count(kMissing, function) == 0 &&
           (is_exact(type) || (moves && is_readable)) &&
           (is_exact(instruction.result_type) ||
            (instruction.result == 0 && instruction.result_type == DataType::Float16));
  };
  return fits_gpus(program) && std::ranges::all_of(program.instructions, suits);
}

bool suits_gpus_in_integers(const Program& program) {
  using enum Function;
  constexpr std::array kKnown = {Add,         Sub,   Mul, Div, Mod, FMod, Min, Max, Equal, Less,
                                 LessOrEqual, Where, Neg, Abs, Not, And,  Or,  Xor, Cast};
  // It holds every value as an int64, and gets its constants as floats.
  const auto is_exact = [](DataType type) {
    return type == DataType::Int64 || type == DataType::Bool;
  };
  const auto suits = [&](const Program::Instruction& instruction) {
    return std::ranges::count(kKnown, instruction.operation.function) > 0 &&
           is_exact(instruction.type) && is_exact(instruction.result_type);
  };
  const auto is_small = [](const Program::Constant& constant) {
    return std::abs(number_in(constant)) <= 0x1p24;
  };
  return fits_gpus(program) && std::ranges::all_of(program.instructions, suits) &&
         std::ranges::all_of(program.constants, is_small);
}

}  // namespace ferrule::ops
