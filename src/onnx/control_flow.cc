#include "onnx/control_flow.h"

#include <algorithm>
#include <utility>

#include "graph/declared.h"
#include "onnx/generation.h"
#include "ops/control.h"
#include "ops/rules.h"

namespace ferrule::onnx {
namespace {

class ControlMaker {
 public:
  ControlMaker(const Draft& draft, std::size_t captures, bool trusts_shapes, const BuildBody& build,
               Graph& graph)
      : draft_(draft),
        captures_(captures),
        trusts_shapes_(trusts_shapes),
        build_(build),
        graph_(graph),
        node_{.inputs = draft.inputs} {}

  ControlNode make() && {
    if (draft_.type == "If") {
      make_if();
    } else if (draft_.type == "Loop") {
      make_loop();
    } else if (draft_.type == "Scan") {
      make_scan();
    } else {
      make_sequence_map();
    }
    return std::move(node_);
  }

 private:
  void expect_inputs(std::size_t least) const {
    for (std::size_t i = 0; i < std::max(least, node_.inputs.size()); ++i) {
      if (i >= node_.inputs.size() || node_.inputs[i] == nullptr) invalid("input {} is missing", i);
    }
  }

  void default_input(std::size_t index, Tensor value) {
    if (node_.inputs.size() <= index) node_.inputs.resize(index + 1);
    if (node_.inputs[index] == nullptr) node_.inputs[index] = graph_.add_constant(std::move(value));
  }

  /// A state's sizes may change from step to step, but its rank seldom does.
  Fact state(const Value* first) const {
    if (!trusts_shapes_ || !first->shape) return {first->type};
    return {first->type, ops::unknown_dims(first->rank())};
  }

  /// The body's states, from output `first_output` on, must keep the ranks that it was built for.
  void add_body(std::span<const Fact> inputs, std::span<const Fact> states,
                std::size_t first_output) {
    const Graph& body = node_.bodies.emplace_back(build_("body", inputs));
    for (std::size_t i = 0; i < states.size() && first_output + i < body.outputs().size(); ++i) {
      const Value* next = body.outputs()[first_output + i];
      if (states[i].shape && (!next->shape || next->rank() != states[i].rank())) {
        unsupported("the rank of a state may change");
      }
    }
  }

  /// The body's outputs from `first` on. The sizes that it declares fill in those that are open.
  ops::ExpectedItems expected_items(std::size_t first) const {
    ops::ExpectedItems items;
    const std::vector<Value*>& outputs = node_.bodies[0].outputs();
    for (std::size_t i = first; i < outputs.size(); ++i) {
      std::optional<Dims>& shape = items.emplace_back(without_symbols(*outputs[i])).shape;
      const std::optional<Dims> declared = declared_dims(draft_.declared_outputs.at("body")[i]);
      if (!shape) shape = declared;
      if (!shape || !declared || shape->size() != declared->size()) continue;
      std::ranges::transform(*declared, *shape, shape->begin(), ops::merge);
    }
    return items;
  }

  void make_if() {
    if (node_.inputs.size() > 1) invalid("expected one input, got {}", node_.inputs.size());
    expect_inputs(1);
    node_.op = std::make_shared<ops::If>(captures_);
    for (const char* branch : {"then_branch", "else_branch"})
      node_.bodies.push_back(build_(branch, {}));
  }

  void make_loop() {
    default_input(0, Tensor::from<int64_t>({}, {INT64_MAX}));
    default_input(1, Tensor::from_range({}, std::array{true}));
    expect_inputs(2);
    std::vector<Fact> inputs{{DataType::Int64, Dims{}}, {DataType::Bool, Dims{}}};
    for (const Value* first : std::span(node_.inputs).subspan(2)) inputs.push_back(state(first));
    add_body(inputs, std::span(inputs).subspan(2), 1);
    node_.op = ops::make_loop(captures_, expected_items(inputs.size() - 1));
  }

  std::vector<ops::ScanAxis> scan_axes(std::string_view axes_name, std::string_view directions_name,
                                       std::size_t least) const {
    const Shape axes = draft_.attributes.get(axes_name, Shape{});
    const Shape directions = draft_.attributes.get(directions_name, Shape{});
    std::vector<ops::ScanAxis> ways(std::max({least, axes.size(), directions.size()}));
    for (std::size_t i = 0; i < axes.size(); ++i) ways[i].axis = axes[i];
    for (std::size_t i = 0; i < directions.size(); ++i) ways[i].backwards = directions[i] != 0;
    return ways;
  }

  /// What is left of a tensor at one position of an axis.
  Fact item(const Value* list, int64_t axis) const {
    if (!trusts_shapes_ || !list->shape) return {list->type};
    Dims dims = without_symbols(*list).dims();
    dims.erase(dims.begin() + static_cast<std::ptrdiff_t>(resolve_axis(axis, dims.size())));
    return {list->type, dims};
  }

  void make_scan() {
    const bool is_batched = draft_.attributes.opset < 9;
    if (is_batched) default_input(0, Tensor(DataType::Int64, {0}));
    const auto count =
        static_cast<std::size_t>(ops::bounded(draft_.attributes, "num_scan_inputs", 1));
    const std::size_t skipped = is_batched ? 1 : 0;
    expect_inputs(skipped + count);
    const std::vector<ops::ScanAxis> lists =
        scan_axes("scan_input_axes", is_batched ? "directions" : "scan_input_directions", count);
    if (lists.size() > count) invalid("it has axes or directions for more than {} inputs", count);
    const std::span<Value* const> operands = std::span(node_.inputs).subspan(skipped);
    const std::size_t states = operands.size() - count;
    std::vector<Fact> inputs;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (is_container(operands[i]->type))
        invalid("it cannot scan {}", describe(operands[i]->type));
      inputs.push_back(is_batched   ? Fact{operands[i]->type}
                       : i < states ? state(operands[i])
                                    : item(operands[i], lists[i - states].axis));
    }
    add_body(inputs, std::span(inputs).first(states), 0);
    node_.op = is_batched
                   ? ops::make_batched_scan(captures_, lists, expected_items(states))
                   : ops::make_scan(captures_, lists,
                                    scan_axes("scan_output_axes", "scan_output_directions", 0),
                                    expected_items(states));
  }

  void make_sequence_map() {
    expect_inputs(1);
    node_.op = ops::make_sequence_map(captures_);
    std::vector<Fact> inputs;
    for (const Value* input : node_.inputs) {
      inputs.push_back(is_sequence(input->type) ? Fact{item_type(input->type)} : state(input));
    }
    add_body(inputs, {}, 0);
  }

  const Draft& draft_;
  std::size_t captures_;
  bool trusts_shapes_;
  const BuildBody& build_;
  Graph& graph_;
  ControlNode node_;
};

}  // namespace

ControlNode make_control_node(const Draft& draft, std::size_t captures, bool trusts_shapes,
                              const BuildBody& build, Graph& graph) {
  if (draft.type.starts_with("com.microsoft."))
    return make_generation_node(draft, captures, build, graph);
  return ControlMaker(draft, captures, trusts_shapes, build, graph).make();
}

}  // namespace ferrule::onnx
