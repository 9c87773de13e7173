#include "onnx/late_lowering.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "graph/evaluate.h"
#include "graph/graph.h"

namespace ferrule::onnx {
namespace {

class LateLowering final : public EagerOp {
 public:
  LateLowering(const Lowering& lowering, const Draft& node) : lowering_(lowering), node_(node) {
    // These refer to the graph that is being built.
    std::ranges::fill(node_.inputs, nullptr);
    node_.apply_body = {};
  }

  std::string_view name() const override { return node_.type; }
  Arity arity() const override { return {1, node_.inputs.size(), Arity::kVariadic}; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    return inputs[lowering_.typed_like];
  }

  std::vector<Tensor> run(Inputs inputs, std::size_t outputs,
                          const Workers& /*workers*/) const override {
    Graph graph;
    Draft node = node_;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i]) node.inputs[i] = graph.add_constant(inputs[i]);
    }
    Composer composer(node, graph);
    const Values all = lowering_.lower(composer);
    if (all.size() < outputs) invalid("expected {} outputs, got {}", all.size(), outputs);
    for (std::size_t i = 0; i < outputs; ++i) graph.add_output(all[i]);
    graph.prune();

    for (const Node* part : graph.nodes()) {
      const std::vector<const Fact*> facts(part->inputs.begin(), part->inputs.end());
      const std::vector<Tensor> results = evaluate(*part->op, facts, part->outputs.size());
      for (std::size_t i = 0; i < results.size(); ++i)
        static_cast<Fact&>(*part->outputs[i]) = Fact::of(results[i]);
    }
    std::vector<Tensor> results;
    for (const Value* output : graph.outputs()) results.push_back(output->data);
    for (const Tensor& result : results) {
      if (result.type() != inputs[lowering_.typed_like].type())
        invalid("expected inputs of one type");
    }
    return results;
  }

 private:
  const Lowering& lowering_;
  Draft node_;
};

}  // namespace

OpPtr make_late_lowering(const Lowering& lowering, const Draft& node) {
  return std::make_shared<LateLowering>(lowering, node);
}

}  // namespace ferrule::onnx
