#include "ops/products/fused.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/spans.h"
#include "graph/evaluate.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/fused.h"
#include "ops/products/matmul.h"
#include "ops/rules.h"

// Each plain kernel here runs the operators that it stands for, one after the other.
namespace ferrule::ops {
namespace {

void expect_float32(InputFacts inputs) {
  for (const Fact* input : inputs) {
    if (input != nullptr && input->type != DataType::Float32) {
      invalid("expected float32, got {}", type_name(input->type));
    }
  }
}

Tensor plus(const Tensor& a, const Tensor& b) {
  return evaluate(Elementwise(Function::Add), {a, b})[0];
}

void copy_result(const Tensor& result, Tensor& output) {
  copy_range(result.data<float>(), output.data<float>().begin());
}

}  // namespace

Tensor apply_epilogue(const Epilogue& epilogue, const Tensor& product, const Tensor& residual) {
  const auto activate = [](const Activation& activation, const Tensor& x) {
    return activation != Activation{} ? evaluate(Elementwise(activation), {x})[0] : x;
  };
  std::vector<Tensor> inputs{activate(epilogue.before, product)};
  if (epilogue.program && epilogue.program->inputs.size() == 2) {
    inputs.push_back(residual);
  } else if (residual) {
    inputs[0] = activate(epilogue.after, plus(inputs[0], residual));
  }
  return epilogue.program ? evaluate(FusedElementwise(*epilogue.program, 0), inputs)[0] : inputs[0];
}

void FusedConv::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_float32(inputs);
  conv.infer(inputs.first(3), outputs);
  expect_shape(inputs[3], outputs[0].dims(), "residual");
}

void FusedConv::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  const Tensor product = evaluate(conv, {inputs[0], inputs[1], inputs[2]})[0];
  copy_result(apply_epilogue(epilogue, product, inputs[3]), outputs[0]);
}

std::pair<Dim, Dim> Linear::sizes(const Fact& weights) const {
  if (packing) return {packing->depth, packing->columns};
  return {weights.dims()[transposed ? 1 : 0], weights.dims()[transposed ? 0 : 1]};
}

void Linear::infer(InputFacts inputs, OutputFacts outputs) const {
  const Fact weights = packing
                           ? packing->unpacked(inputs[1], inputs[kScalesInput], inputs[kZerosInput])
                           : *inputs[1];
  expect_float32(std::array{inputs[0], &weights, inputs[2], inputs[3]});
  if (weights.rank() != 2) invalid("expected weights of rank 2, got {}", to_string(weights.dims()));
  const auto [depth, width] = sizes(weights);
  const auto expect_last = [](const char* what, const Dims& dims, const Dim& size) {
    if (dims.empty() || differs(dims.back(), size)) {
      invalid("expected {} whose last axis is {}, got {}", what, to_string(size), to_string(dims));
    }
  };
  Dims shape = inputs[0]->dims();
  expect_last("an input", shape, depth);
  shape.back() = width;
  if (const Fact* bias = inputs[2]) {
    if (bias->rank() != 1) invalid("expected a bias of rank 1, got {}", to_string(bias->dims()));
    expect_last("a bias", bias->dims(), width);
  }
  if (const Fact* residual = inputs[3]) {
    expect_last("a residual", residual->dims(), width);
    shape = broadcast(shape, residual->dims());
  }
  outputs[0].shape = std::move(shape);
}

void Linear::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  const Tensor weights = packing ? packing->unpacked(inputs, workers) : inputs[1];
  Shape shape = inputs[0].shape();
  const int64_t rows = element_count(std::span(shape).first(shape.size() - 1));
  const Tensor matrix = inputs[0].reshaped({rows, shape.back()});
  const Tensor product = evaluate(Gemm(1, 1, false, transposed), {matrix, weights, inputs[2]})[0];
  shape.back() = product.shape().back();
  copy_result(apply_epilogue(epilogue, product.reshaped(shape), inputs[3]), outputs[0]);
}

}  // namespace ferrule::ops
