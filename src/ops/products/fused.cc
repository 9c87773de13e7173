#include "ops/products/fused.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/spans.h"
#include "graph/evaluate.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/fused.h"
#include "ops/products/matmul.h"
#include "ops/reductions/softmax.h"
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

/// The axes ahead of the last two.
std::span<const Dim> batch_axes(const Dims& dims) {
  return std::span(dims).first(dims.size() - std::min<std::size_t>(dims.size(), 2));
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

void Linear::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_float32(inputs);
  const Dims& weights = inputs[1]->dims();
  if (weights.size() != 2) invalid("expected weights of rank 2, got {}", to_string(weights));
  const Dim depth = weights[transposed ? 1 : 0];
  const Dim width = weights[transposed ? 0 : 1];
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

void Linear::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  Shape shape = inputs[0].shape();
  const int64_t rows = element_count(std::span(shape).first(shape.size() - 1));
  const Tensor matrix = inputs[0].reshaped({rows, shape.back()});
  const Tensor product = evaluate(Gemm(1, 1, false, transposed), {matrix, inputs[1], inputs[2]})[0];
  shape.back() = product.shape().back();
  copy_result(apply_epilogue(epilogue, product.reshaped(shape), inputs[3]), outputs[0]);
}

void FusedAttention::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_float32(inputs);
  const Dims& q = inputs[0]->dims();
  const Dims& keys = inputs[1]->dims();
  const Dims& values = inputs[2]->dims();
  if (q.size() < 2 || keys.size() < 2 || values.size() < 2 ||
      differs(q.back(), keys[keys.size() - 2]) || differs(keys.back(), values[values.size() - 2])) {
    invalid("expected [..., L, D], [..., D, S] and [..., S, E], got {}, {} and {}", to_string(q),
            to_string(keys), to_string(values));
  }
  const Dims scores = {q[q.size() - 2], keys.back()};
  Dims shape = broadcast(broadcast(batch_axes(q), batch_axes(keys)), batch_axes(values));
  if (inputs[3] != nullptr) {
    const Dims& mask = inputs[3]->dims();
    for (std::size_t back = 1; back <= std::min<std::size_t>(mask.size(), 2); ++back) {
      const Dim size = mask[mask.size() - back];
      if (differs(size, 1) && differs(size, scores[2 - back])) {
        invalid("the mask {} does not broadcast to {}", to_string(mask), to_string(scores));
      }
    }
    shape = broadcast(shape, batch_axes(mask));
  }
  shape.push_back(scores[0]);
  shape.push_back(values.back());
  outputs[0].shape = std::move(shape);
}

void FusedAttention::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  Tensor scores = evaluate(MatMul(), {inputs[0], inputs[1]})[0];
  for (float& score : scores.data<float>()) score *= scale;
  if (inputs[3]) scores = plus(scores, inputs[3]);
  Tensor probabilities = evaluate(Softmax(-1), {scores})[0];
  if (zero_nans) {
    std::ranges::replace_if(
        probabilities.data<float>(), [](float p) { return std::isnan(p); }, 0.0F);
  }
  copy_result(evaluate(MatMul(), {probabilities, inputs[2]})[0], outputs[0]);
}

}  // namespace ferrule::ops
