#include "onnx/build_graph.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "onnx/lowering.h"
#include "onnx/opsets.h"
#include "onnx/order.h"
#include "ops/table.h"

namespace ferrule::onnx {
namespace {

/// Every dynamic axis gets a symbol of its own: models give one name to unrelated axes.
std::optional<Dims> declared_dims(const TensorInfo& info) {
  if (!info.shape) return std::nullopt;
  Dims dims;
  for (const Dimension& axis : *info.shape) dims.push_back(axis.size ? *axis.size : Dim::unknown());
  return dims;
}

Tensor constant_value(const ops::Attributes& attributes) {
  if (const auto tensor = attributes.find<Tensor>("value")) return *tensor;
  if (const auto x = attributes.find<float>("value_float")) return Tensor::from<float>({}, {*x});
  if (const auto x = attributes.find<int64_t>("value_int")) return Tensor::from<int64_t>({}, {*x});
  if (const auto list = attributes.find<std::vector<float>>("value_floats")) {
    return Tensor::from({std::ssize(*list)}, *list);
  }
  if (const auto list = attributes.find<std::vector<int64_t>>("value_ints")) {
    return Tensor::from({std::ssize(*list)}, *list);
  }
  if (attributes.values.empty()) invalid("it has no value");
  unsupported("\"{}\" is not supported", attributes.values.begin()->first);
}

void drop_omitted_tail(std::vector<std::string>& names) {
  while (!names.empty() && names.back().empty()) names.pop_back();
}

class Builder {
 public:
  Builder(ModelProto& model, TensorReader& reader) : model_(model), reader_(reader) {}

  Graph build() && {
    if (!model_.sparse_initializers.empty()) {
      unsupported("weight \"{}\" is sparse, which is not supported; save it as a dense tensor",
                  model_.sparse_initializers[0]);
    }
    if (model_.info.outputs.empty()) invalid("the graph has no outputs");
    // Some exporters write a weight twice. The last one counts.
    for (const TensorProto& weight : model_.initializers) names_[weight.name] = {.weight = &weight};
    for (const TensorInfo& input : model_.info.inputs) {
      in_context([&] { return format("input \"{}\"", input.name); }, [&] { add_input(input); });
    }
    for (NodeProto* node : running_order(model_.nodes)) add_node(*node);
    for (const TensorInfo& output : model_.info.outputs) {
      in_context([] { return "the graph's outputs"; },
                 [&] { graph_.add_output(look_up(output.name)); });
    }
    graph_.prune();
    return std::move(graph_);
  }

 private:
  /// What a name stands for. A weight has no value until it is first needed.
  struct Meaning {
    Value* value = nullptr;
    const TensorProto* weight = nullptr;
  };

  void add_input(const TensorInfo& input) {
    expect_supported(input.type);
    define(input.name, graph_.add_input(input.name, input.type, declared_dims(input)));
  }

  void add_node(NodeProto& node) {
    const auto where = [&] { return format("node \"{}\" ({})", node.name, node.type); };
    Draft draft = in_context(where, [&] { return make_draft(node); });
    std::vector<Value*> outputs;
    if (draft.type == "Constant") {
      outputs = {
          graph_.add_constant(in_context(where, [&] { return constant_value(draft.attributes); }))};
    } else if (const Lowering* lowering = find_lowering(draft.type)) {
      drop_omitted_tail(node.outputs);
      outputs = in_context(where, [&] { return lower(*lowering, draft, node.outputs.size()); });
    } else {
      OpPtr op =
          in_context(where, [&] { return ops::find_operator(draft.type)(draft.attributes); });
      // An omitted output of a Split still takes its share.
      if (op->arity().max_outputs != Arity::kVariadic) drop_omitted_tail(node.outputs);
      outputs =
          graph_.add_node(node.name, std::move(op), draft.inputs, node.outputs.size()).outputs;
    }
    in_context(where, [&] { name_outputs(node, outputs); });
  }

  Values lower(const Lowering& lowering, const Draft& draft, std::size_t count) {
    if (draft.inputs.size() > lowering.max_inputs) {
      invalid("expected at most {} inputs, got {}", lowering.max_inputs, draft.inputs.size());
    }
    Composer composer(draft, graph_);
    Values outputs = lowering.lower(composer);
    outputs.resize(std::min(outputs.size(), count));
    for (Value*& output : outputs) {
      // An input that is passed on keeps its own name.
      if (std::ranges::count(draft.inputs, output) != 0) output = composer("Identity", {output});
    }
    return outputs;
  }

  Draft make_draft(NodeProto& node) {
    Draft draft{node.name, node.type, {.opset = node.opset}};
    for (AttributeProto& attribute : node.attributes) {
      draft.attributes.values[attribute.name] = take_value(attribute);
    }
    drop_omitted_tail(node.inputs);
    for (const std::string& name : node.inputs) {
      draft.inputs.push_back(name.empty() ? nullptr : look_up(name));
    }
    if (!draft.type.starts_with("com.microsoft.")) make_current(draft, graph_);
    return draft;
  }

  ops::Attribute take_value(AttributeProto& attribute) {
    if (!attribute.reference.empty()) {
      invalid("attribute \"{}\" is a reference outside a function", attribute.name);
    }
    if (attribute.value) return *std::move(attribute.value);
    if (attribute.tensor) return reader_.read(*attribute.tensor);
    unsupported("attribute \"{}\" is a graph, a type or a sparse tensor, which is not supported",
                attribute.name);
  }

  void name_outputs(const NodeProto& node, const std::vector<Value*>& outputs) {
    if (outputs.size() != node.outputs.size()) {
      invalid("expected {} outputs, got {}", outputs.size(), node.outputs.size());
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      outputs[i]->name = node.outputs[i];
      if (!node.outputs[i].empty()) define(node.outputs[i], outputs[i]);
    }
  }

  void define(const std::string& name, Value* value) {
    if (!names_.try_emplace(name, Meaning{value}).second) invalid("\"{}\" is defined twice", name);
  }

  Value* look_up(const std::string& name) {
    const auto found = names_.find(name);
    if (found == names_.end()) invalid("\"{}\" is no input, weight or output of a node", name);
    Meaning& meaning = found->second;
    if (meaning.value == nullptr) {
      Tensor tensor = in_context([&] { return format("weight \"{}\"", name); },
                                 [&] { return reader_.read(*meaning.weight); });
      meaning.value = graph_.add_constant(std::move(tensor), name);
    }
    return meaning.value;
  }

  ModelProto& model_;
  TensorReader& reader_;
  Graph graph_;
  std::unordered_map<std::string_view, Meaning> names_;  // The keys lie in `model_`.
};

}  // namespace

Graph build_graph(ModelProto& model, TensorReader& reader) {
  return Builder(model, reader).build();
}

}  // namespace ferrule::onnx
