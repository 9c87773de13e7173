#include "onnx/build_graph.h"

#include <algorithm>
#include <optional>
#include <string_view>
#include <type_traits>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <variant>

#include "graph/declared.h"
#include "onnx/control_flow.h"
#include "onnx/import.h"
#include "onnx/late_lowering.h"
#include "onnx/lowering.h"
#include "onnx/old_operators.h"
#include "onnx/opsets.h"
#include "onnx/order.h"
#include "onnx/problems.h"
#include "onnx/types.h"
#include "ops/custom.h"
#include "ops/table.h"

namespace ferrule::onnx {
namespace {

/// The attribute's type says what it holds, whatever its name is.
Tensor constant_value(const ops::Attributes& attributes) {
  if (attributes.values.empty()) invalid("it has no value");
  const auto to_tensor = []<class T>(const T& value) -> Tensor {
    if constexpr (std::is_same_v<T, Tensor>) {
      return value;
    } else if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
      return Tensor::from<T>({}, {value});
    } else {
      return Tensor::from({std::ssize(value)}, value);
    }
  };
  const auto named = attributes.values.lower_bound("value");
  return std::visit(to_tensor,
                    (named != attributes.values.end() ? named : attributes.values.begin())->second);
}

using Names = std::span<const std::string>;

Names without_omitted_tail(Names names) {
  while (!names.empty() && names.back().empty()) names = names.first(names.size() - 1);
  return names;
}

const GraphProto* find_body(const NodeProto& node, std::string_view attribute) {
  const auto found = std::ranges::find(node.attributes, attribute, &AttributeProto::name);
  return found != node.attributes.end() ? found->graph.get() : nullptr;
}

const Lowering* lowering_of(const Draft& node) {
  const Lowering* old = find_old_form(node);
  return old != nullptr ? old : find_lowering(node.type);
}

/// What a graph says about its values, and which of them it reads.
class Usage {
 public:
  Usage(const GraphProto& graph, Source& source) {
    for (const Extent annotation : graph.annotations)
      declare(parse_value_info({source, annotation}));
    for (const TensorInfo& output : graph.outputs) {
      declare(output);
      read_.insert(output.name);
    }
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
      read_.insert(node->inputs.begin(), node->inputs.end());
      for (const std::string_view name : captured_names(*node)) read_.insert(name);
      // An inlined function gives its results through these.
      if (node->type != "Identity" || node->inputs.size() != 1 || node->outputs.size() != 1)
        continue;
      const auto result = declared_.find(node->outputs[0]);
      if (result != declared_.end()) declared_.try_emplace(node->inputs[0], result->second);
    }
  }

  TensorInfo declaration_of(const std::string& name) const {
    const auto found = declared_.find(name);
    if (found == declared_.end()) return {name};
    return {name, found->second.type, found->second.shape};
  }

  bool is_read(std::string_view name) const { return !name.empty() && read_.contains(name); }

 private:
  void declare(const TensorInfo& info) {
    if (info.type != DataType::Undefined) declared_[info.name] = info;
  }

  std::unordered_map<std::string, TensorInfo> declared_;
  std::unordered_set<std::string_view> read_;  // They lie in the model.
};

/// Adds the nodes of one GraphProto to a Graph, and knows what its names stand for.
class Builder {
 public:
  Builder(const GraphProto& proto, TensorReader& reader, const CustomOperators& custom,
          Graph& graph, bool trusts_shapes)
      : proto_(proto),
        reader_(reader),
        custom_(custom),
        graph_(graph),
        trusts_shapes_(trusts_shapes) {
    if (proto.outputs.empty()) invalid("the graph has no outputs");
    // Some exporters write a weight twice. The last one counts.
    for (const TensorProto& weight : proto.initializers) names_[weight.name] = {.weight = &weight};
  }

  void add_declared_input(const TensorInfo& input) {
    in_context([&] { return format("input \"{}\"", input.name); },
               [&] {
                 expect_supported(item_type(item_type(item_type(input.type))));
                 define(input.name, graph_.add_input(input.name, input.type, declared_dims(input)));
               });
  }

  /// Returns the outputs.
  Values add_nodes() {
    for (const NodeProto* node : running_order(proto_.nodes)) add_node(*node);
    Values outputs;
    for (const TensorInfo& output : proto_.outputs) outputs.push_back(look_up(output));
    return outputs;
  }

  void finish() {
    for (Value* output : add_nodes()) graph_.add_output(output);
    graph_.prune();
  }

  std::vector<BuildProblem> survey() {
    Problems problems;
    Value* const unknown = graph_.add_input({}, DataType::Float32, std::nullopt);
    const auto is_unknown = [&](std::string_view name) {
      const auto found = names_.find(name);
      return !name.empty() && found != names_.end() && found->second.value == unknown;
    };
    for (const TensorInfo& input : proto_.inputs) {
      if (!problems.passes(nullptr, [&] { add_declared_input(input); }))
        names_[input.name] = {unknown};
    }
    for (const NodeProto* node : running_order(proto_.nodes)) {
      const bool has_known_inputs = std::ranges::none_of(node->inputs, is_unknown) &&
                                    std::ranges::none_of(captured_names(*node), is_unknown);
      const auto check = [&] { has_known_inputs ? add_node(*node) : check_attributes(*node); };
      if (problems.knows_operators(*node, custom_) && problems.passes(node, check) &&
          has_known_inputs)
        continue;
      for (const std::string& name : node->outputs) names_[name] = {unknown};
    }
    for (const TensorInfo& output : proto_.outputs)
      problems.passes(nullptr, [&] { look_up(output); });
    return std::move(problems.all);
  }

 private:
  /// What a name stands for. A weight has no value until it is first needed.
  struct Meaning {
    Value* value = nullptr;
    const TensorProto* weight = nullptr;
  };
  struct Capture {
    std::string_view name;
    Value* value;
  };

  void add_node(const NodeProto& node) {
    stop_if(reader_.cancelled());
    const auto where = [&] { return format("node \"{}\" ({})", node.name, node.type); };
    const Draft draft = in_context(where, [&] { return make_draft(node); });
    Names names = without_omitted_tail(node.outputs);
    if (names.empty() && !node.outputs.empty()) return;
    Values outputs;
    if (const CustomOperator* custom = node.is_added ? nullptr : custom_.find(node.type)) {
      OpPtr op = in_context(where, [&] { return make_custom(*custom, node, draft); });
      outputs = graph_.add_node(node.name, std::move(op), draft.inputs, names.size()).outputs;
    } else if (draft.type == "Constant") {
      outputs = {
          graph_.add_constant(in_context(where, [&] { return constant_value(draft.attributes); }))};
    } else if (draft.type == "Identity" && draft.inputs.size() == 1 &&
               is_container(draft.inputs[0]->type)) {
      outputs = draft.inputs;
    } else if (std::ranges::count(kControlOperators, draft.type) != 0) {
      if (!draft.type.starts_with("com.microsoft.")) names = node.outputs;
      ControlNode made = in_context(where, [&] { return make_control(node, draft); });
      outputs = graph_
                    .add_node(node.name, std::move(made.op), std::move(made.inputs), names.size(),
                              nullptr, std::move(made.bodies))
                    .outputs;
    } else if (const Lowering* lowering = in_context(where, [&] { return lowering_of(draft); })) {
      outputs = in_context(where, [&] { return lower(*lowering, draft, names.size()); });
    } else {
      OpPtr op =
          in_context(where, [&] { return ops::find_operator(draft.type)(draft.attributes); });
      // An omitted output of a Split still takes its share.
      if (op->arity().max_outputs == Arity::kVariadic) names = node.outputs;
      outputs = graph_.add_node(node.name, std::move(op), draft.inputs, names.size()).outputs;
    }
    in_context(where, [&] { name_outputs(names, outputs); });
  }

  OpPtr make_custom(const CustomOperator& custom, const NodeProto& node, const Draft& draft) {
    if (!usage_) usage_.emplace(proto_, reader_.source());
    CustomNode seen{
        .name = node.name, .version = node.opset, .attributes = draft.attributes.values};
    if (const std::size_t dot = node.type.rfind('.'); dot != std::string::npos) {
      const auto imported = custom_.opsets.find(node.type.substr(0, dot));
      seen.version = imported != custom_.opsets.end() ? imported->second : 1;
    }
    for (std::size_t i = 0; i < draft.inputs.size(); ++i) {
      const Value* input = draft.inputs[i];
      TensorInfo& info = seen.inputs.emplace_back(TensorInfo{node.inputs[i]});
      seen.weights.push_back(input != nullptr ? input->data : Tensor());
      if (input == nullptr) continue;
      info.type = input->type;
      complete_shape(info, *input);
    }
    std::vector<bool> is_read;
    for (const std::string& name : Names(node.outputs).first(draft.outputs)) {
      DataType type = seen.declared_outputs.emplace_back(usage_->declaration_of(name)).type;
      if (type == DataType::Undefined && !seen.inputs.empty()) type = seen.inputs[0].type;
      seen.outputs.push_back({name, type});
      is_read.push_back(usage_->is_read(name));
    }
    return ops::make_custom(custom, std::move(seen), std::move(is_read));
  }

  void check_attributes(const NodeProto& node) {
    if (custom_.find(node.type) != nullptr) return;
    Draft draft;
    try {
      draft = make_draft(node);
    } catch (const Error&) {
      return;  // The unknown inputs may be to blame.
    }
    if (const ops::Factory make = ops::find_operator(draft.type)) make(draft.attributes);
  }

  Values lower(const Lowering& lowering, const Draft& draft, std::size_t count) {
    if (draft.inputs.size() > lowering.max_inputs) {
      invalid("expected at most {} inputs, got {}", lowering.max_inputs, draft.inputs.size());
    }
    Composer composer(draft, graph_);
    Values outputs;
    try {
      outputs = lowering.lower(composer);
    } catch (const LeftOpen&) {
      return composer.add(make_late_lowering(lowering, draft), draft.inputs, count);
    }
    outputs.resize(std::min(outputs.size(), count));
    for (Value*& output : outputs) {
      // An input that is passed on keeps its own name.
      if (std::ranges::count(draft.inputs, output) != 0) output = composer("Identity", {output});
    }
    return outputs;
  }

  std::vector<Capture> captures_of(const NodeProto& node) {
    std::vector<Capture> captures;
    for (const std::string_view name : captured_names(node))
      captures.push_back({name, look_up(name)});
    return captures;
  }

  /// A branch that is never taken may be wrong for the shapes around it, and a loop may change the
  /// rank of a state. Such bodies are built again, for any shapes.
  ControlNode make_control(const NodeProto& node, const Draft& draft) {
    const std::vector<Capture> captures = captures_of(node);
    Values passed;
    for (const Capture& capture : captures) {
      if (!capture.value->data) passed.push_back(capture.value);
    }
    const auto attempt = [&](bool trusts_shapes) {
      const auto build = [&](std::string_view attribute, std::span<const Fact> inputs) {
        const GraphProto* body = find_body(node, attribute);
        if (body == nullptr) invalid("attribute \"{}\" is missing", attribute);
        return in_context([&] { return std::string(attribute); },
                          [&] { return build_body(*body, inputs, captures, trusts_shapes); });
      };
      ControlNode made = make_control_node(draft, passed.size(), trusts_shapes, build, graph_);
      made.inputs.insert(made.inputs.end(), passed.begin(), passed.end());
      return made;
    };
    try {
      if (trusts_shapes_) return attempt(true);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::OutOfMemory) throw;
    }
    return attempt(false);
  }

  /// Constants are copied in, so that the body's kernels can pack them.
  Graph build_body(const GraphProto& proto, std::span<const Fact> inputs,
                   std::span<const Capture> captures, bool trusts_shapes) {
    if (proto.inputs.size() != inputs.size()) {
      invalid("expected a graph of {} inputs, got {}", inputs.size(), proto.inputs.size());
    }
    Graph body;
    Builder builder(proto, reader_, custom_, body, trusts_shapes);
    for (std::size_t i = 0; i < inputs.size(); ++i)
      builder.add_formal_input(proto.inputs[i], inputs[i]);
    for (const auto& [name, value] : captures) {
      const std::optional<Dims> shape =
          trusts_shapes ? without_symbols(*value).shape : std::nullopt;
      builder.captures_[name] = value->data ? body.add_constant(value->data, value->name)
                                            : body.add_input(value->name, value->type, shape);
    }
    builder.finish();
    return body;
  }

  /// Exporters declare a Loop's index and condition as scalars, or as lists of one.
  void add_formal_input(const TensorInfo& declared, const Fact& fact) {
    Value* value = graph_.add_input(declared.name, fact.type, fact.shape);
    if (is_loop_counter(fact) && declared.shape && declared.shape->size() == 1) {
      const Draft draft{declared.name};
      value = Composer(draft, graph_).unsqueeze(value, {0});
    }
    define(declared.name, value);
  }

  bool is_loop_counter(const Fact& fact) const {
    const DataType expected = graph_.inputs().size() == 1 ? DataType::Int64 : DataType::Bool;
    return graph_.inputs().size() <= 2 && fact.type == expected && fact.shape && fact.rank() == 0;
  }

  Value* apply_body(const NodeProto& node, std::string_view attribute, Value* x) {
    const GraphProto* body = find_body(node, attribute);
    if (body == nullptr) return x;
    if (body->inputs.size() != 1 || body->outputs.size() != 1) {
      invalid("attribute \"{}\": expected a graph of one input and one output", attribute);
    }
    Builder builder(*body, reader_, custom_, graph_, trusts_shapes_);
    builder.define(body->inputs[0].name, x);
    for (const auto& [name, value] : captures_of(node)) builder.captures_[name] = value;
    return builder.add_nodes()[0];
  }

  Draft make_draft(const NodeProto& node) {
    Draft draft{node.name, node.type, {.opset = node.opset}};
    for (const AttributeProto& attribute : node.attributes) {
      if (attribute.graph) {
        draft.declared_inputs[attribute.name] = attribute.graph->inputs;
        draft.declared_outputs[attribute.name] = attribute.graph->outputs;
      }
      // Tools keep their own notes under such names.
      if (attribute.graph || attribute.name.starts_with("__")) continue;
      draft.attributes.values[attribute.name] = value_of(attribute);
    }
    draft.outputs = without_omitted_tail(node.outputs).size();
    for (const std::string& name : without_omitted_tail(node.inputs)) {
      draft.inputs.push_back(name.empty() ? nullptr : look_up(name));
    }
    draft.apply_body = [this, &node](std::string_view attribute, Value* x) {
      return apply_body(node, attribute, x);
    };
    const bool is_standard = draft.type.find('.') == std::string::npos;
    if (is_standard && custom_.find(draft.type) == nullptr) make_current(draft, graph_);
    return draft;
  }

  ops::Attribute value_of(const AttributeProto& attribute) {
    if (!attribute.reference.empty()) {
      invalid("attribute \"{}\" is a reference outside a function", attribute.name);
    }
    if (attribute.value) return *attribute.value;
    if (attribute.tensor) return reader_.read(*attribute.tensor);
    unsupported("attribute \"{}\" is a list of tensors or graphs, which is not supported",
                attribute.name);
  }

  void name_outputs(Names names, const Values& outputs) {
    if (outputs.size() != names.size()) {
      invalid("expected {} outputs, got {}", outputs.size(), names.size());
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      outputs[i]->name = names[i];
      if (!names[i].empty()) define(names[i], outputs[i]);
    }
  }

  void define(const std::string& name, Value* value) {
    if (!names_.try_emplace(name, Meaning{value}).second) invalid("\"{}\" is defined twice", name);
  }

  Value* look_up(const TensorInfo& output) {
    return in_context([] { return "the graph's outputs"; }, [&] { return look_up(output.name); });
  }

  Value* look_up(std::string_view name) {
    const auto found = names_.find(name);
    if (found == names_.end()) {
      if (const auto outer = captures_.find(name); outer != captures_.end()) return outer->second;
      invalid("\"{}\" is no input, weight or output of a node", name);
    }
    Meaning& meaning = found->second;
    if (meaning.value == nullptr) {
      Tensor tensor = in_context([&] { return format("weight \"{}\"", name); },
                                 [&] { return reader_.read(*meaning.weight); });
      meaning.value = graph_.add_constant(std::move(tensor), std::string(name));
    }
    return meaning.value;
  }

  const GraphProto& proto_;
  TensorReader& reader_;
  const CustomOperators& custom_;
  Graph& graph_;
  const bool trusts_shapes_;

  // The keys lie in the model.
  std::unordered_map<std::string_view, Meaning> names_;
  std::unordered_map<std::string_view, Value*> captures_;

  std::optional<Usage> usage_;  // Made for the first custom node.
};

}  // namespace

const CustomOperator* CustomOperators::find(std::string_view type) const {
  const auto last = std::ranges::find(all.rbegin(), all.rend(), type, &CustomOperator::type);
  return last != all.rend() ? &*last : nullptr;
}

bool is_supported(const std::string& type, const CustomOperators& custom) {
  return custom.find(type) != nullptr || ops::find_operator(type) != nullptr ||
         find_lowering(type) != nullptr || std::ranges::count(kImporterOperators, type) != 0 ||
         std::ranges::count(kControlOperators, type) != 0;
}

Graph build_graph(const GraphProto& proto, TensorReader& reader, const CustomOperators& custom) {
  Graph graph;
  Builder builder(proto, reader, custom, graph, true);
  for (const TensorInfo& input : proto.inputs) builder.add_declared_input(input);
  builder.finish();
  return graph;
}

std::vector<BuildProblem> problems_in(const GraphProto& proto, TensorReader& reader,
                                      const CustomOperators& custom) {
  Graph graph;
  return Builder(proto, reader, custom, graph, true).survey();
}

}  // namespace ferrule::onnx
