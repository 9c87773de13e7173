#include "graph/evaluate.h"

#include <algorithm>

#include "base/errors.h"

namespace ferrule {

TensorFacts::TensorFacts(Inputs tensors) : facts_(tensors.size()), pointers_(tensors.size()) {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i]) continue;
    facts_[i] = Fact::of(tensors[i]);
    pointers_[i] = &facts_[i];
  }
}

std::vector<Fact> infer_outputs(const Op& op, InputFacts inputs, std::size_t outputs) {
  std::vector<DataType> types(inputs.size());
  bool ranks_known = true;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == nullptr) continue;
    types[i] = inputs[i]->type;
    if (is_container(types[i]) && dynamic_cast<const EagerOp*>(&op) == nullptr) {
      invalid("input {}: expected a tensor, got {}", i, describe(types[i]));
    }
    ranks_known = ranks_known && inputs[i]->shape;
  }
  std::vector<Fact> facts(outputs);
  for (std::size_t i = 0; i < outputs; ++i) {
    facts[i].type = op.output_type(types, i);
    if (is_container(facts[i].type)) facts[i].shape = Dims{Dim::unknown()};
  }
  if (ranks_known) op.infer(inputs, facts);
  return facts;
}

Shape bound_shape(const Fact& fact) {
  std::optional<Shape> shape = fact.shape ? to_shape(*fact.shape) : std::nullopt;
  if (!shape) fail(ErrorCode::Failed, "the shape rule left a size open");
  element_count(*shape);
  return *std::move(shape);
}

std::vector<Tensor> evaluate(const Op& op, InputFacts inputs, std::size_t outputs,
                             const Workers& workers) {
  const std::vector<Fact> facts = infer_outputs(op, inputs, outputs);
  std::vector<Tensor> results;
  results.reserve(outputs);
  if (op.reads_only_shapes()) {
    for (const Fact& fact : facts) {
      results.push_back(Tensor::from(bound_shape(fact), fact.integers().value_or(Shape{})));
    }
    return results;
  }
  std::vector<Tensor> tensors(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] != nullptr) tensors[i] = inputs[i]->data;
  }
  if (const auto* eager = dynamic_cast<const EagerOp*>(&op))
    return eager->run(tensors, outputs, workers);
  for (const Fact& fact : facts) {
    results.push_back(Tensor::uninitialized(fact.type, bound_shape(fact)));
  }
  if (std::ranges::any_of(results, &Tensor::size)) op.compute(tensors, results, workers);
  for (Tensor& result : results) {
    if (result.type() == DataType::String) result = result.clone();
  }
  return results;
}

std::vector<Tensor> evaluate(const Op& op, std::vector<Tensor> inputs, std::size_t outputs,
                             const Workers& workers) {
  const std::size_t max_inputs = op.arity().max_inputs;
  if (max_inputs != Arity::kVariadic && inputs.size() < max_inputs) inputs.resize(max_inputs);
  return evaluate(op, TensorFacts(inputs), outputs, workers);
}

}  // namespace ferrule
