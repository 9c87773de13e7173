#include "graph/graph.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/errors.h"
#include "graph/contents.h"
#include "graph/control.h"
#include "graph/evaluate.h"

namespace ferrule {
namespace {

bool is_unused(const Value* value) { return value->uses.empty() && !value->is_output(); }

void check_arity(const Arity& arity, const std::vector<Value*>& inputs, std::size_t outputs) {
  if (inputs.size() > arity.max_inputs) {
    invalid("expected at most {} inputs, got {}", arity.max_inputs, inputs.size());
  }
  const bool variadic = arity.max_inputs == Arity::kVariadic;
  const std::size_t required = std::max(arity.required_inputs, variadic ? inputs.size() : 0);
  for (std::size_t i = 0; i < required; ++i) {
    if (i >= inputs.size() || inputs[i] == nullptr) invalid("input {} is missing", i);
  }
  if (outputs == 0) invalid("it has no output");
  if (outputs > arity.max_outputs) {
    invalid("expected at most {} outputs, got {}", arity.max_outputs, outputs);
  }
}

void check_limits(const Fact& fact) {
  if (!fact.shape) return;
  Shape smallest;
  for (const Dim& dim : *fact.shape) smallest.push_back(dim.is_constant() ? dim.value() : 1);
  element_count(smallest);
}

/// Contents that turn out to be all constants become data.
void settle_contents(Fact& fact) {
  if (!fact.contents) return;
  const std::optional<Shape> values = to_shape(*fact.contents);
  if (!values) return;
  fact.data = fact.type == DataType::Int64
                  ? Tensor::from(bound_shape(fact), *values)
                  : Tensor::from(bound_shape(fact),
                                 std::vector<std::int32_t>(values->begin(), values->end()));
  fact.contents.reset();
}

std::vector<Fact> output_facts(const Node& node, InputFacts inputs) {
  const auto* control = node.as<ControlOp>();
  if (control == nullptr) return infer_at_load(*node.op, inputs, node.outputs.size());
  std::vector<Fact> facts = control->results(inputs, node.bodies);
  if (facts.size() != node.outputs.size()) {
    invalid("expected {} outputs, got {}", facts.size(), node.outputs.size());
  }
  return facts;
}

}  // namespace

Fact without_symbols(const Fact& fact) {
  Fact plain{fact.type, fact.shape};
  if (!plain.shape) return plain;
  for (Dim& dim : *plain.shape) {
    if (!dim.is_constant()) dim = Dim::unknown();
  }
  return plain;
}

std::string Node::describe() const { return format("node \"{}\" ({})", name, op->name()); }

Value* Graph::add_input(std::string name, DataType type, std::optional<Dims> shape) {
  Value& value = values_.emplace_back();
  value.name = std::move(name);
  value.type = type;
  value.shape = is_container(type) ? Dims{Dim::unknown()} : std::move(shape);
  check_limits(value);
  name_unknowns(value);
  return inputs_.emplace_back(&value);
}

Value* Graph::add_constant(Tensor tensor, std::string name) {
  Value& value = values_.emplace_back();
  value.name = std::move(name);
  value.type = tensor.type();
  value.shape = to_dims(tensor.shape());
  value.data = std::move(tensor);
  return &value;
}

void Graph::add_output(Value* value) {
  value->output_slots.push_back(outputs_.size());
  outputs_.push_back(value);
}

void Graph::narrow_input(std::size_t index, const Fact& known) {
  Value* input = inputs_[index];
  if (known.data) {
    replace(input, add_constant(known.data, input->name));
  } else if (known.shape) {
    input->shape = without_symbols(known).shape;
    name_unknowns(*input);
  }
}

Node& Graph::add_node(std::string name, OpPtr op, std::vector<Value*> inputs, std::size_t outputs,
                      const Node* before) {
  return add_node(std::move(name), std::move(op), std::move(inputs), outputs, before, {});
}

Node& Graph::add_node(std::string name, OpPtr op, std::vector<Value*> inputs, std::size_t outputs,
                      const Node* before, std::vector<Graph> bodies) {
  Node& node = nodes_.emplace_back();
  node.bodies = std::move(bodies);
  node.name = std::move(name);
  node.op = std::move(op);
  const Arity arity = node.op->arity();
  in_context([&] { return node.describe(); }, [&] { check_arity(arity, inputs, outputs); });
  node.inputs = std::move(inputs);
  if (arity.max_inputs != Arity::kVariadic) node.inputs.resize(arity.max_inputs);
  add_outputs(node, outputs);
  try {
    refresh(node);
  } catch (...) {
    node.op = nullptr;
    throw;
  }
  link(node, before);
  return node;
}

Node& Graph::adopt(Node& stranger, std::vector<Value*> inputs, const Node* before) {
  Node& node = nodes_.emplace_back();
  node.name = stranger.name;
  node.op = stranger.op;
  node.bodies = std::move(stranger.bodies);
  node.inputs = std::move(inputs);
  add_outputs(node, stranger.outputs.size());
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    static_cast<Fact&>(*node.outputs[i]) = without_symbols(*stranger.outputs[i]);
    name_unknowns(*node.outputs[i]);
  }
  link(node, before);
  return node;
}

void Graph::add_outputs(Node& node, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    node.outputs.emplace_back(&values_.emplace_back())->producer = &node;
  }
}

void Graph::link(Node& node, const Node* before) {
  node.use_slots_.resize(node.inputs.size());
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] == nullptr) continue;
    node.use_slots_[i] = node.inputs[i]->uses.size();
    node.inputs[i]->uses.push_back({&node, i});
  }
  node.place_ = order_.insert(before != nullptr ? before->place_ : order_.end(), &node);
}

void Graph::refresh(Node& node) {
  const std::vector<const Fact*> inputs(node.inputs.begin(), node.inputs.end());
  in_context([&] { return node.describe(); },
             [&] {
               std::vector<Fact> facts = output_facts(node, inputs);
               std::ranges::for_each(facts, check_limits);
               follow_contents(*node.op, inputs, facts);
               for (std::size_t i = 0; i < facts.size(); ++i) {
                 settle_contents(facts[i]);
                 name_unknowns(facts[i]);
                 static_cast<Fact&>(*node.outputs[i]) = std::move(facts[i]);
               }
             });
}

void Graph::replace(Value* old, Value* with) {
  if (old == with) return;
  if (with->producer != nullptr && is_unused(with)) {
    // The readers' facts are in terms of the old symbols.
    static_cast<Fact&>(*with) = static_cast<const Fact&>(*old);
    with->name = old->name;
  }
  redirect(old, with);
  remove_if_unused(old);
}

void Graph::replace_outputs(Node& node, const std::vector<Value*>& with) {
  for (std::size_t i = 0; i < with.size(); ++i) redirect(node.outputs[i], with[i]);
  remove_if_unused(node.outputs[0]);
}

void Graph::redirect(Value* old, Value* with) {
  for (const Use use : std::exchange(old->uses, {})) {
    use.node->inputs[use.input] = with;
    use.node->use_slots_[use.input] = with->uses.size();
    with->uses.push_back(use);
  }
  for (const std::size_t slot : std::exchange(old->output_slots, {})) {
    outputs_[slot] = with;
    with->output_slots.push_back(slot);
  }
}

Node& Graph::rewrite(Node& node, OpPtr op, std::vector<Value*> inputs) {
  Node& added = add_node(node.name, std::move(op), std::move(inputs), 1, &node);
  replace(node.outputs[0], added.outputs[0]);
  return added;
}

void Graph::prune() {
  for (Value& value : values_) remove_if_unused(&value);
}

void Graph::name_unknowns(Fact& fact) {
  if (!fact.shape) return;
  for (Dim& dim : *fact.shape) {
    if (dim.is_unknown()) dim = Dim::symbol(++symbols_);
  }
}

void Graph::remove_if_unused(Value* start) {
  std::vector<Value*> pending{start};
  while (!pending.empty()) {
    Value* value = pending.back();
    pending.pop_back();
    if (!is_unused(value)) continue;
    Node* node = value->producer;
    if (node == nullptr) value->data = {};
    if (node == nullptr || node->is_removed() || !std::ranges::all_of(node->outputs, is_unused)) {
      continue;
    }
    for (std::size_t i = 0; i < node->inputs.size(); ++i) {
      if (node->inputs[i] == nullptr) continue;
      std::vector<Use>& uses = node->inputs[i]->uses;
      const Use last = uses.back();
      uses[node->use_slots_[i]] = last;
      last.node->use_slots_[last.input] = node->use_slots_[i];
      uses.pop_back();
      pending.push_back(node->inputs[i]);
    }
    order_.erase(node->place_);
    node->op = nullptr;
    node->bodies.clear();
  }
}

std::string to_string(const Graph& graph) {
  std::unordered_map<const Value*, std::size_t> numbers;
  const auto list = [&](const std::vector<Value*>& values) {
    std::string text;
    for (const Value* value : values) {
      if (!text.empty()) text += ", ";
      if (value == nullptr) {
        text += "-";
        continue;
      }
      const std::size_t number = numbers.try_emplace(value, numbers.size()).first->second;
      text += value->is_constant() ? "const" : format("%{}", number);
      text += value->shape ? to_string(*value->shape) : "[...]";
    }
    return text;
  };
  std::string text = format("inputs {}\n", list(graph.inputs()));
  for (const Node* node : graph.nodes()) {
    const std::string inputs = list(node->inputs);
    text += format("{} = {}({})  {}\n", list(node->outputs), node->op->name(), inputs, node->name);
  }
  return text + format("outputs {}\n", list(graph.outputs()));
}

}  // namespace ferrule
