// A byte has 256 values, so any function of one is a table, which the plain kernels fill.
#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/spans.h"
#include "graph/evaluate.h"
#include "ops/elementwise/cast.h"
#include "ops/quantized/fused.h"
#include "ops/quantized/quantized.h"
#include "ops/windows/resize.h"
#include "passes/match.h"
#include "passes/rewrites.h"

namespace ferrule::passes {
namespace {

using ops::LookUp;

Tensor every_byte(DataType type) {
  Tensor bytes(type, {LookUp::kEntries});
  for (int64_t i = 0; i < LookUp::kEntries; ++i) bytes.bytes()[i] = static_cast<std::byte>(i);
  return bytes;
}

/// Whether each element of the output follows from the same element of each input.
bool is_element_wise(const Node& node) {
  if (node.as<ops::Scaling>()) {
    return ops::is_single(node.inputs[1]) && ops::is_single(node.inputs[2]) &&
           has_only_constants({node.inputs[1], node.inputs[2]});
  }
  if (is(&node, Function::Clip)) return has_only_constants({node.inputs[1], node.inputs[2]});
  return node.as<ops::Elementwise>() || node.as<ops::Mean>() || node.as<ops::Cast>() ||
         node.as<LookUp>();
}

/// Computes a node for each value of the one tensor of bytes that it follows from.
class Tabulation {
 public:
  /// `opens_tables` says whether to look for that tensor behind the LookUps that are met.
  Tabulation(const Node& node, bool opens_tables) : opens_tables_(opens_tables) {
    table = output_of(node);
  }

  Value* source = nullptr;
  Tensor table;  ///< None if there is no such tensor.

 private:
  static constexpr int kMaxNodes = 32;

  // NOLINTNEXTLINE(misc-no-recursion): at most kMaxNodes deep.
  Tensor output_of(const Node& node) {
    if (++nodes_ > kMaxNodes || !is_element_wise(node)) return {};
    std::vector<Tensor> operands;
    for (Value* input : node.inputs) {
      const bool is_table = node.as<LookUp>() && !operands.empty();
      operands.push_back(input == nullptr ? Tensor() : is_table ? input->data : values_of(input));
      if (input != nullptr && !operands.back()) return {};
    }
    return evaluate(*node.op, std::move(operands))[0];
  }

  // NOLINTNEXTLINE(misc-no-recursion)
  Tensor values_of(Value* value) {
    if (value->is_constant()) return value->data.size() == 1 ? value->data.reshaped({}) : Tensor();
    if (const auto found = known_.find(value); found != known_.end()) return found->second;
    Tensor values;
    if (!ops::is_byte(value->type) || (opens_tables_ && made_by<LookUp>(value))) {
      if (value->producer != nullptr) values = output_of(*value->producer);
    } else if (source == nullptr) {
      source = value;
      values = every_byte(value->type);
    }
    return known_[value] = values;
  }

  bool opens_tables_;
  int nodes_ = 0;
  std::unordered_map<const Value*, Tensor> known_;
};

/// One instruction on bytes is quicker than a table.
bool is_one_instruction(const Node& node, const Value* source) {
  const auto is_it = [&](Function function) { return is(&node, function); };
  using enum Function;
  return std::ranges::any_of(std::array{Not, And, Or, Xor, Add, Sub}, is_it) &&
         std::ranges::count(node.inputs, source) > 0;
}

bool enlarges(const Node& resize) {
  const Value* scales = resize.inputs[2];
  return is_float_constant(scales) && scales->data.size() > 0 &&
         std::ranges::min(scales->data.data<float>()) >= 1;
}

bool apply_table(Patch patch, Value* x, const Tensor& table) {
  if (table.type() == x->type && same_bytes(table.bytes(), every_byte(x->type).bytes())) {
    return patch.apply(x);
  }
  return patch.apply(patch.add(LookUp(), {x, patch.constant(table)}));
}

}  // namespace

bool tabulate(Graph& graph, Node& node) {
  if (!ops::is_byte(node.outputs[0]->type)) return false;
  // The nearest source is best: one that is farther may then have no other reader.
  for (const bool opens_tables : {false, true}) {
    const Tabulation found(node, opens_tables);
    if (!found.table || found.source == nullptr || !same_shape(found.source, node.outputs[0])) {
      continue;
    }
    return !is_one_instruction(node, found.source) &&
           apply_table(Patch(graph, node), found.source, found.table);
  }
  return false;
}

bool tabulate_floats(Graph& graph, Node& node) {
  if (!node.as<ops::DequantizeLinear>() || !ops::is_per_tensor_bytes(node) ||
      !is_element_wise(node))
    return false;
  const Node* look_up = made_by<LookUp>(node.inputs[0]);
  Value* bytes = input(look_up != nullptr ? look_up : &node);
  const Node* source = made_by<ops::QuantizeLinear>(bytes);
  if (source == nullptr || !ops::is_per_tensor_bytes(*source)) return false;
  const Tensor table =
      evaluate(*node.op, {look_up != nullptr ? input(look_up, 1)->data : every_byte(bytes->type),
                          node.inputs[1]->data,
                          node.inputs[2] != nullptr ? node.inputs[2]->data : Tensor()})[0];
  Patch patch(graph, node, source);
  Value* zero = input(source, 2);
  if (zero == nullptr) zero = patch.constant(Tensor(bytes->type, {}));
  return patch.apply(patch.add(ops::QuantizedLookUp(),
                               {input(source), input(source, 1), zero, patch.constant(table)}));
}

bool hoist_table(Graph& graph, Node& node) {
  if (!node.as<LookUp>()) return false;
  if (const Node* resize = made_by<ops::Resize>(exclusive(node.inputs[0]))) {
    if (!only_selects(*resize) || !enlarges(*resize)) return false;
    Patch patch(graph, node, resize);
    std::vector<Value*> inputs = resize->inputs;
    inputs[0] = patch.add(node.op, {inputs[0], node.inputs[1]});
    return patch.apply(patch.add(resize->op, inputs));
  }
  const Node* first = made_by<LookUp>(exclusive(node.inputs[0]));
  if (first == nullptr) return false;
  return apply_table(Patch(graph, node, first), input(first),
                     evaluate(LookUp(), {input(first, 1)->data, node.inputs[1]->data})[0]);
}

}  // namespace ferrule::passes
