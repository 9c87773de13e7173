#include "ops/quantized/fused.h"

#include <algorithm>

#include "base/spans.h"
#include "graph/evaluate.h"
#include "ops/elements.h"
#include "ops/elementwise/cast.h"
#include "ops/movement/views.h"
#include "ops/products/matmul.h"
#include "ops/quantized/quantized.h"
#include "ops/windows/pool.h"

// Each plain kernel here runs the operators that it stands for, one after the other.
namespace ferrule::ops {

DataType QuantizedProduct::output_type(InputTypes inputs, std::size_t /*index*/) const {
  if (inputs[kOutputZero] != DataType::Undefined) return inputs[kOutputZero];
  return inputs[kWeightScale] != DataType::Undefined ? DataType::Float32 : DataType::Int32;
}

void QuantizedProduct::infer(InputFacts inputs, OutputFacts outputs) const {
  const Fact x{DataType::Float32, inputs[kX]->shape};
  const Fact weights{DataType::Float32, inputs[kWeights]->shape};
  const std::array<const Fact*, 4> as_floats{&x, &weights, inputs[kBias], inputs[kResidual]};
  if (conv) {
    FusedConv(*conv, epilogue).infer(as_floats, outputs);
  } else {
    Linear(transposed, epilogue).infer(as_floats, outputs);
  }
}

void QuantizedProduct::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  std::vector<Tensor> operands{inputs[kX], inputs[kWeights], along(inputs[kZero], 0),
                               along(inputs[kWeightZero], 0)};
  if (transposed) operands[1] = evaluate(Transpose({1, 0}), {operands[1]})[0];
  Tensor y = conv ? evaluate(ConvInteger(*conv), operands)[0]
                  : evaluate(*make_mat_mul_integer({}), operands)[0];
  if (inputs[kWeightScale]) {
    const std::size_t inner = conv ? y.shape().size() - 2 : 0;
    const Elementwise multiply(Function::Mul);
    const Elementwise add(Function::Add);
    Tensor scale = along(inputs[kWeightScale], inner);
    if (inputs[kScale]) scale = evaluate(multiply, {along(inputs[kScale], 0), scale})[0];
    y = evaluate(multiply, {evaluate(Cast(DataType::Float32), {y})[0], scale})[0];
    if (inputs[kBias]) y = evaluate(add, {y, along(inputs[kBias], inner)})[0];
    y = apply_epilogue(epilogue, y, inputs[kResidual]);
  }
  if (inputs[kOutputScale]) {
    y = evaluate(QuantizeLinear(), {y, inputs[kOutputScale], inputs[kOutputZero]})[0];
  }
  if (inputs[kTable]) y = evaluate(LookUp(), {y, inputs[kTable]})[0];
  copy_range(y.bytes(), outputs[0].bytes().begin());
}

void QuantizedMatMul::infer(InputFacts inputs, OutputFacts outputs) const {
  MatMul().infer(inputs.first(2), outputs);
}

void QuantizedMatMul::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  const auto centred = [&](Input x, Input zero) {
    const Cast widen(DataType::Int64);
    const Tensor wide = evaluate(widen, {inputs[x]})[0];
    if (!inputs[zero]) return wide;
    return evaluate(Elementwise(Function::Sub),
                    {wide, evaluate(widen, {along(inputs[zero], 0)})[0]})[0];
  };
  Tensor y = evaluate(MatMul(), {centred(kA, kAZero), centred(kB, kBZero)})[0];
  y = evaluate(Cast(outputs[0].type()), {y})[0];
  if (inputs[kScale]) y = evaluate(Elementwise(Function::Mul), {y, along(inputs[kScale], 0)})[0];
  copy_range(y.bytes(), outputs[0].bytes().begin());
}

void QuantizedBinary::infer(InputFacts inputs, OutputFacts outputs) const {
  outputs[0].shape = broadcast(inputs[0]->dims(), inputs[3]->dims());
}

void QuantizedBinary::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  const auto operand = [&](std::size_t i) {
    if (!inputs[i + 1]) return inputs[i];
    return evaluate(DequantizeLinear(), {inputs[i], inputs[i + 1], inputs[i + 2]})[0];
  };
  Tensor y = evaluate(Elementwise(function), {operand(0), operand(3)})[0];
  y = evaluate(Elementwise(activation), {y})[0];
  if (inputs[6]) y = evaluate(QuantizeLinear(), {y, inputs[6], inputs[7]})[0];
  copy_range(y.bytes(), outputs[0].bytes().begin());
}

void QuantizedAverage::infer(InputFacts inputs, OutputFacts outputs) const {
  GlobalAveragePool().infer(inputs.first(1), outputs);
}

void QuantizedAverage::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  GlobalAveragePool().compute(evaluate(DequantizeLinear(), {inputs.begin(), inputs.end()}), outputs,
                              {});
}

void LookUp::infer(InputFacts inputs, OutputFacts outputs) const {
  outputs[0].shape = inputs[0]->shape;
}

void LookUp::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  const auto table = inputs[1].bytes();
  std::ranges::transform(inputs[0].bytes(), outputs[0].bytes().begin(),
                         [&](std::byte x) { return table[std::to_integer<std::size_t>(x)]; });
}

void QuantizedLookUp::infer(InputFacts inputs, OutputFacts outputs) const {
  outputs[0].shape = inputs[0]->shape;
}

void QuantizedLookUp::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  const Tensor bytes = evaluate(QuantizeLinear(), {inputs[0], inputs[1], inputs[2]})[0];
  const std::span<const float> table = inputs[3].data<float>();
  std::ranges::transform(bytes.bytes(), outputs[0].data<float>().begin(),
                         [&](std::byte index) { return table[std::to_integer<int>(index)]; });
}

}  // namespace ferrule::ops
