#include "graph/contents.h"

#include <algorithm>
#include <deque>
#include <numeric>

#include "graph/evaluate.h"

namespace ferrule {
namespace {

/// The shape of an integer tensor that is small enough to follow.
std::optional<Shape> small_shape(const Fact& fact) {
  if (!fact.shape || (fact.type != DataType::Int64 && fact.type != DataType::Int32)) return {};
  std::optional<Shape> shape = to_shape(*fact.shape);
  return shape && element_count(*shape) <= kMaxContents ? shape : std::nullopt;
}

}  // namespace

std::vector<Fact> infer_at_load(const Op& op, InputFacts inputs, std::size_t outputs) {
  constexpr std::size_t kMostShown = 1024;
  std::deque<Fact> veiled;
  std::vector<const Fact*> shown(inputs.begin(), inputs.end());
  for (std::size_t i = 0; i < shown.size(); ++i) {
    // A list of the outputs' sizes is never too long.
    if (shown[i] != nullptr && op.shape_needs_data(i) &&
        shown[i]->data.size() > std::max(kMostShown, outputs)) {
      shown[i] = &veiled.emplace_back(Fact{shown[i]->type, shown[i]->shape});
    }
  }
  return infer_outputs(op, shown, outputs);
}

// The plain kernel runs on serial numbers in place of the sizes, which shows where each one goes.
void follow_contents(const Op& op, InputFacts inputs, OutputFacts outputs) {
  for (const Fact& output : outputs) {
    if (output.contents || !small_shape(output)) return;
  }
  Dims sizes;
  std::vector<Tensor> operands(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == nullptr) continue;
    const Fact& input = *inputs[i];
    if (!op.moves(i)) {
      if (!input.data) return;
      operands[i] = input.data;
      continue;
    }
    const std::optional<Shape> shape = small_shape(input);
    if (!shape) return;
    std::vector<int64_t> serials(element_count(*shape));
    std::iota(serials.begin(), serials.end(), std::ssize(sizes));
    const Dims elements = input.elements().value_or(Dims(serials.size(), Dim::unknown()));
    sizes.insert(sizes.end(), elements.begin(), elements.end());
    operands[i] = Tensor::from(*shape, serials);
  }
  if (sizes.empty()) return;

  const std::vector<Tensor> moved = evaluate(op, std::move(operands), outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    Dims& contents = outputs[i].contents.emplace();
    for (const int64_t serial : moved[i].data<int64_t>()) contents.push_back(sizes[serial]);
  }
}

}  // namespace ferrule
