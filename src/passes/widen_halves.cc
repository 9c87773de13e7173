#include "passes/widen_halves.h"

#include <algorithm>
#include <array>
#include <map>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/memory.h"
#include "ferrule/error.h"
#include "ops/elements.h"
#include "ops/elementwise/cast.h"
#include "ops/movement/gather.h"
#include "ops/movement/views.h"
#include "ops/products/attention.h"
#include "ops/random/random.h"

namespace ferrule::passes {
namespace {

bool has_half_type(const Value* value) {
  return value != nullptr &&
         (value->type == DataType::Float16 || value->type == DataType::BFloat16);
}

/// By name, since the attributes that choose another class mean nothing to these types.
bool is_any_cast(const Node& node) {
  return node.op->name() == "Cast" || node.op->name() == "CastLike";
}

/// A tiny change of the input can move these operators' results by a whole step, so they get the
/// rounded values that the model has.
bool is_discontinuous(const Node& node) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"Ceil", "Floor", "Hardmax", "Mod", "Round", "Shrink", "Sign",
                                       "ThresholdedRelu", "TopK", "Unique"});
  return std::ranges::count(kNames, node.op->name()) > 0;
}

/// The type that the digits of two floats come from: Undefined for constants, and Float32 for a
/// mix.
DataType common_precision(DataType a, DataType b) {
  if (a == DataType::Undefined || b == DataType::Undefined) return std::max(a, b);
  return a == b ? a : DataType::Float32;
}

/// Whether the model sees this float32 value only after it has been rounded to `type`.
bool is_only_seen_as(const Value& value, DataType type) {
  return !value.is_output() && std::ranges::all_of(value.uses, [&](const Use& use) {
    return use.node->op->reads_only_shapes() ||
           (is_any_cast(*use.node) && use.node->outputs[0]->type == type);
  });
}

/// The Casts from float32 that end a detour from halves, as converters put around an operator.
std::unordered_set<const Node*> ends_of_detours(const Graph& graph) {
  std::unordered_map<const Value*, DataType> precision;
  for (const Value* input : graph.inputs()) {
    if (ops::is_float(input->type)) precision[input] = input->type;
  }
  std::unordered_set<const Node*> ends;
  for (const Node* node : graph.nodes()) {
    const bool casts = is_any_cast(*node);
    DataType read = DataType::Undefined;
    for (const Value* input : std::span(node->inputs).first(casts ? 1 : node->inputs.size()))
      read = common_precision(read, precision[input]);
    for (const Value* output : node->outputs) {
      if (ops::is_float(output->type))
        precision[output] = has_half_type(output) && !casts ? output->type : read;
    }
    if (casts && read == node->outputs[0]->type && node->inputs[0]->type == DataType::Float32 &&
        has_half_type(node->outputs[0]) &&
        is_only_seen_as(*node->inputs[0], node->outputs[0]->type)) {
      ends.insert(node);
    }
  }
  return ends;
}

/// Attention widens its keys and values a block at a time, and only those that are in use.
bool only_attention_reads(const Value* value) {
  const Node* reader = value->only_user();
  if (reader != nullptr && reader->as<ops::Transpose>()) reader = reader->outputs[0]->only_user();
  return reader != nullptr && reader->as<ops::Attention>() != nullptr;
}

/// Whether the operator takes float32 for halves, and then gives float32 for halves.
bool has_float32_form(const Node& node) {
  std::vector<DataType> types;
  for (const Value* input : node.inputs) {
    const DataType type = input != nullptr ? input->type : DataType::Undefined;
    types.push_back(has_half_type(input) ? DataType::Float32 : type);
  }
  try {
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const Value* output = node.outputs[i];
      if (node.op->output_type(types, i) !=
          (has_half_type(output) ? DataType::Float32 : output->type))
        return false;
    }
  } catch (const Error&) {
    return false;
  }
  return true;
}

/// The float32 forms of a model's constants, by the place, type and shape of their halves. No new
/// halves are made meanwhile, so a place means one tensor.
using WideWeights = std::map<std::tuple<const void*, DataType, Shape>, Tensor>;

/// Goes through the nodes in order. A widened node is followed by a Cast back to halves, which goes
/// again once all its readers have been widened too.
class Widener {
 public:
  Widener(Graph& graph, WideWeights& weights)
      : graph_(graph), weights_(weights), ends_of_detours_(ends_of_detours(graph)) {}

  void visit(Node& node) {
    if (is_any_cast(node)) {
      visit_cast(node);
    } else if (is_worth_widening(node) && has_float32_form(node)) {
      widen(node);
    }
  }

 private:
  void visit_cast(Node& node) {
    Value* x = node.inputs[0];
    Value* y = node.outputs[0];
    const bool is_byte =
        x->type == DataType::UInt8 || x->type == DataType::Int8 || x->type == DataType::Bool;
    if (ends_of_detours_.contains(&node)) {
      wide_[y] = x;
    } else if (has_half_type(x) && y->type == DataType::Float32) {
      graph_.replace(y, wide(x, node));
    } else if (has_half_type(y) && (is_byte || x->type == y->type)) {
      wide_[y] = is_byte ? cast(x, DataType::Float32, node) : wide(x, node);  // Nothing is rounded.
    }
  }

  bool is_worth_widening(const Node& node) const {
    // A Dropout is nearly always off, and then goes.
    const bool is_eager = node.as<EagerOp>() && !node.as<ops::Dropout>();
    if (!node.bodies.empty() || is_eager || node.op->updates_first_input() ||
        is_discontinuous(node) || std::ranges::none_of(node.inputs, has_half_type))
      return false;
    const bool has_wide_input = std::ranges::any_of(
        node.inputs, [&](const Value* input) { return find_wide(input) != nullptr; });
    if (node.op->reads_only_shapes()) return has_wide_input;
    if (std::ranges::none_of(node.outputs, has_half_type)) return false;
    // It is cheaper to widen a few rows than their table, and to copy halves straight to an output.
    const bool is_last =
        std::ranges::all_of(node.outputs, [](const Value* output) { return output->uses.empty(); });
    const bool views_cache =
        node.as<ViewOp>() && std::ranges::all_of(node.outputs, only_attention_reads);
    return has_wide_input ||
           !(node.as<ops::Gather>() || views_cache || (node.op->moves(0) && is_last));
  }

  void widen(Node& node) {
    std::vector<Value*> inputs;
    for (Value* input : node.inputs)
      inputs.push_back(has_half_type(input) ? wide(input, node) : input);
    std::vector<Value*> results =
        graph_.add_node(node.name, node.op, std::move(inputs), node.outputs.size(), &node).outputs;
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Value* old = node.outputs[i];
      results[i]->name = old->name;
      if (!has_half_type(old) || (old->uses.empty() && !old->is_output())) continue;
      Value* narrow = cast(results[i], old->type, node);
      wide_[narrow] = std::exchange(results[i], narrow);
    }
    graph_.replace_outputs(node, results);
  }

  /// Null if there is none, or if the graph has dropped it as unused.
  Value* find_wide(const Value* half) const {
    const auto found = wide_.find(half);
    if (found == wide_.end()) return nullptr;
    const Value* value = found->second;
    const bool is_alive =
        value->producer != nullptr ? !value->producer->is_removed() : value->is_constant();
    return is_alive ? found->second : nullptr;
  }

  Value* wide(Value* half, const Node& reader) {
    if (Value* known = find_wide(half)) return known;
    if (!half->is_constant()) return wide_[half] = cast(half, DataType::Float32, reader);
    Tensor& weights = weights_[{half->data.bytes().data(), half->type, half->data.shape()}];
    if (!weights) {
      weights = returnable_tensor(DataType::Float32, half->data.shape());
      ops::convert(half->data, weights);
    }
    return wide_[half] = graph_.add_constant(weights, half->name);
  }

  Value* cast(Value* value, DataType type, const Node& before) {
    return graph_.add_node(before.name, std::make_shared<ops::Cast>(type), {value}, 1, &before)
        .outputs[0];
  }

  Graph& graph_;
  WideWeights& weights_;
  const std::unordered_set<const Node*> ends_of_detours_;
  std::unordered_map<const Value*, Value*> wide_;  ///< The float32 value that stands for a half.
};

void widen_within(Graph& graph, WideWeights& weights, const Cancellation& cancelled) {
  const std::vector<Node*> nodes = graph.nodes();
  for (Node* node : nodes) {
    for (Graph& body : node->bodies) widen_within(body, weights, cancelled);
  }
  const auto reads_halves = [](const Node* node) {
    return std::ranges::any_of(node->inputs, has_half_type);
  };
  if (std::ranges::none_of(nodes, reads_halves)) return;
  graph.prune();
  Widener widener(graph, weights);
  for (Node* node : nodes) {
    stop_if(cancelled);
    if (!node->is_removed()) widener.visit(*node);
  }
  graph.prune();
}

}  // namespace

void widen_halves(Graph& graph, const Cancellation& cancelled) {
  WideWeights weights;
  widen_within(graph, weights, cancelled);
}

}  // namespace ferrule::passes
