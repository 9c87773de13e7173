#include "passes/half_factors.h"

#include <algorithm>
#include <array>
#include <span>
#include <string_view>
#include <unordered_set>

#include "passes/match.h"

namespace ferrule::passes {
namespace {

/// Whether it is a product, or a pass may make a dense one of it.
bool has_factors(const Node& node) {
  if (node.op->name() == "BatchNormalization") {
    // With more channels it is depthwise, which is never rounded.
    const Value* scale = node.inputs[1];
    return !scale->shape || scale->rank() == 0 || !differs(scale->dims()[0], 1);
  }
  constexpr auto kNames = std::to_array<std::string_view>(
      {"Conv", "ConvTranspose", "Gemm", "MatMul", "QLinearConv", "QLinearMatMul"});
  return std::ranges::count(kNames, node.op->name()) > 0;
}

/// What the products so far allow.
struct FactorSurvey {
  void visit(const Graph& graph) {
    for (const Node* node : graph.nodes()) {
      for (const Graph& body : node->bodies) visit(body);
      follow(*node);
      if (!has_factors(*node)) continue;
      if (node->inputs[0]->type != DataType::Float16) {
        allowed.products = false;
        allowed.layers &= node->op->name() == "MatMul" && fed.contains(node->inputs[1]);
        continue;
      }
      has_halves = true;
      if (node->op->name() == "MatMul" && !node->inputs[1]->is_constant()) {
        allowed.products &= !scaled.contains(node->inputs[0]) && !scaled.contains(node->inputs[1]);
      }
    }
  }

  void follow(const Node& node) {
    // CastLike reads only the type of its second input.
    const std::span read(node.inputs.data(),
                         node.op->name() == "CastLike" ? 1 : node.inputs.size());
    const auto reads = [&](const std::unordered_set<const Value*>& values) {
      return std::ranges::any_of(read, [&](const Value* each) { return values.contains(each); });
    };
    if (node.bodies.empty() && !node.op->reads_only_shapes() && reads(fed)) {
      fed.insert(node.outputs.begin(), node.outputs.end());
    }

    const bool scales = is(&node, Function::Mul) || is(&node, Function::Div);
    const bool is_cast = node.op->name().starts_with("Cast");
    const bool moves = !read.empty() && node.op->moves(0) && scaled.contains(read[0]);
    const bool rescales = scales && !(fed.contains(read[0]) && fed.contains(read[1]));
    if ((scales && node.outputs[0]->type != DataType::Float16) || moves ||
        ((is_cast || rescales) && reads(scaled))) {
      scaled.insert(node.outputs.begin(), node.outputs.end());
    }
  }

  /// Values that depend on the elements of the model's inputs, and so never become weights.
  std::unordered_set<const Value*> fed;

  /// Those that may be a float32 that was scaled into the range of float16, and perhaps scaled
  /// again there. Attention takes the scales out of its factors, and would round the float32.
  std::unordered_set<const Value*> scaled;

  HalfFactors allowed{true, true};
  bool has_halves = false;
};

}  // namespace

HalfFactors find_half_factors(const Graph& graph) {
  FactorSurvey survey{{graph.inputs().begin(), graph.inputs().end()}};
  survey.visit(graph);
  return survey.has_halves ? survey.allowed : HalfFactors{};
}

}  // namespace ferrule::passes
