#include "passes/bodies.h"

#include <unordered_map>
#include <utility>

#include "ferrule/error.h"
#include "ops/control.h"

namespace ferrule::passes {
namespace {

/// Copies a body's nodes to just ahead of the node that has it.
class Inliner {
 public:
  Inliner(Graph& graph, const Node& place) : graph_(graph), place_(place) {}

  void bind(const Value* inner, Value* outer) { copies_[inner] = outer; }

  Value* copy_of(const Value* value) {
    if (value == nullptr) return nullptr;
    Value*& copy = copies_[value];
    if (copy == nullptr) copy = graph_.add_constant(value->data, value->name);
    return copy;
  }

  /// A node that is wrong, now that more is known, fails in any run that needs it.
  Node* add(Node& node) {
    std::vector<Value*> inputs;
    for (const Value* input : node.inputs) inputs.push_back(copy_of(input));
    Node& added = graph_.adopt(node, std::move(inputs), &place_);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) bind(node.outputs[i], added.outputs[i]);
    return &added;
  }

 private:
  Graph& graph_;
  const Node& place_;
  std::unordered_map<const Value*, Value*> copies_;
};

}  // namespace

std::vector<Node*> inline_branch(Graph& graph, Node& node) {
  if (node.as<ops::If>() == nullptr || node.inputs[0]->data.size() != 1) return {};
  const Graph body = std::move(node.bodies[node.inputs[0]->data.data<bool>()[0] ? 0 : 1]);
  Inliner inliner(graph, node);
  for (std::size_t i = 0; i < body.inputs().size(); ++i) {
    inliner.bind(body.inputs()[i], node.inputs[i + 1]);
  }
  std::vector<Node*> added;
  for (Node* inner : body.nodes()) added.push_back(inliner.add(*inner));
  std::vector<Value*> results;
  for (const Value* output : body.outputs()) results.push_back(inliner.copy_of(output));
  graph.replace_outputs(node, results);
  return added;
}

void optimize_bodies(Graph& graph, Node& node, const std::function<void(Graph&)>& optimize) {
  const auto* op = node.as<ControlOp>();
  if (op == nullptr) return;
  for (Graph& body : node.bodies) {
    for (std::size_t i = 1; i <= op->captures; ++i) {
      body.narrow_input(body.inputs().size() - i, *node.inputs[node.inputs.size() - i]);
    }
    optimize(body);
  }
  try {
    graph.refresh(node);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::OutOfMemory) throw;  // Any other fails the runs that need it.
  }
}

}  // namespace ferrule::passes
