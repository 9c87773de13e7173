#pragma once

#include <cstddef>
#include <deque>
#include <list>
#include <string>
#include <vector>

#include "graph/op.h"

namespace ferrule {

class Graph;
struct Node;

/// One input of one node.
struct Use {
  Node* node;
  std::size_t input;
};

/// A tensor in a graph: an input, a constant or a node's output. Only Graph changes its links.
struct Value : Fact {
  std::string name;
  Node* producer = nullptr;
  std::vector<Use> uses;
  std::vector<std::size_t> output_slots;  ///< Which of the graph's outputs it is.

  bool is_constant() const { return producer == nullptr && data; }
  bool is_output() const { return !output_slots.empty(); }

  /// The node that reads it, if it is read exactly once and is not an output of the graph.
  Node* only_user() const { return uses.size() == 1 && !is_output() ? uses[0].node : nullptr; }
};

/// An operator applied to values. Only Graph changes its links.
struct Node {
  std::string name;
  OpPtr op;
  std::vector<Value*> inputs;  ///< As the operator's Arity has them; null where omitted.
  std::vector<Value*> outputs;
  std::vector<Graph> bodies;  ///< Those of a ControlOp.

  /// The operator, if it is a `T`. A removed node has none.
  template <class T>
  const T* as() const {
    return dynamic_cast<const T*>(op.get());
  }

  bool is_removed() const { return op == nullptr; }

  /// For errors, such as `node "/head/Conv" (Conv)`.
  std::string describe() const;

 private:
  friend class Graph;
  std::list<Node*>::iterator place_;
  std::vector<std::size_t> use_slots_;  // Per input, its index in that value's `uses`.
};

/// A model while it is compiled. Its nodes are always in an order in which they can run, and each
/// value always has the facts that follow from its producer. Pointers to nodes and values stay
/// valid as long as the graph. For one thread at a time.
class Graph {
 public:
  Graph() = default;
  Graph(Graph&&) = default;
  Graph& operator=(Graph&&) = default;

  /// Each unknown size becomes a symbol of its own.
  Value* add_input(std::string name, DataType type, std::optional<Dims> shape);
  Value* add_constant(Tensor tensor, std::string name = {});
  void add_output(Value* value);

  /// Tells an input what has become known about it: its elements, or its rank and constant sizes.
  /// The nodes must then be refreshed, in order.
  void narrow_input(std::size_t index, const Fact& known);

  /// Adds a node at the end, or just ahead of `before`, and infers its outputs. Throws, naming the
  /// node, if the operator does not take these inputs.
  Node& add_node(std::string name, OpPtr op, std::vector<Value*> inputs, std::size_t outputs = 1,
                 const Node* before = nullptr);
  Node& add_node(std::string name, OpPtr op, std::vector<Value*> inputs, std::size_t outputs,
                 const Node* before, std::vector<Graph> bodies);

  /// Adds a node of another graph, with its facts and its bodies, just ahead of `before`. It must
  /// then be refreshed.
  Node& adopt(Node& stranger, std::vector<Value*> inputs, const Node* before);

  /// Makes everything that read `old` read `with`, which must hold the same tensor, come before
  /// those readers and not depend on `old`. Whatever is then unused is removed.
  void replace(Value* old, Value* with);

  /// The same for all of a node's outputs at once.
  void replace_outputs(Node& node, const std::vector<Value*>& with);

  /// Replaces the one output of `node` with a new node in the same place, and returns that.
  Node& rewrite(Node& node, OpPtr op, std::vector<Value*> inputs);

  /// Infers a node's outputs again, after more has become known about its inputs. The nodes after
  /// it must then be refreshed too, in order, since its symbols change.
  void refresh(Node& node);

  /// Removes the nodes and frees the constants that no output needs.
  void prune();

  /// The nodes in order. It is a copy, so a pass may change the graph while it goes through them,
  /// and skips those that have been removed.
  std::vector<Node*> nodes() const { return {order_.begin(), order_.end()}; }
  const std::vector<Value*>& inputs() const { return inputs_; }
  const std::vector<Value*>& outputs() const { return outputs_; }

 private:
  void add_outputs(Node& node, std::size_t count);
  void link(Node& node, const Node* before);
  void redirect(Value* old, Value* with);
  void name_unknowns(Fact& fact);
  void remove_if_unused(Value* start);

  std::deque<Node> nodes_;
  std::deque<Value> values_;
  std::list<Node*> order_;
  std::vector<Value*> inputs_;
  std::vector<Value*> outputs_;
  int64_t symbols_ = 0;
};

/// What a fact says that holds in another graph too, where its symbols mean nothing.
Fact without_symbols(const Fact& fact);

/// One line per node, for people.
std::string to_string(const Graph& graph);

}  // namespace ferrule
