// Chains grow backwards from the node that gives their result.
#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <unordered_map>

#include "ferrule/error.h"
#include "ops/elements.h"
#include "ops/elementwise/fused.h"
#include "ops/guards.h"
#include "ops/products/fused.h"
#include "passes/match.h"
#include "passes/optimize.h"

namespace ferrule::passes {
namespace {

constexpr std::size_t kLongestChain = 16;

bool may_divide_by_zero(const Node& node) {
  const bool divides =
      is(&node, Function::Div) || is(&node, Function::Mod) || is(&node, Function::FMod);
  return divides && ops::is_integer(node.outputs[0]->type) &&
         scalar(node.inputs[1]).value_or(0) == 0;
}

/// A node stays alone if shapes depend on it, or if an error would have to name it.
bool may_join(const Node& node, Target target) {
  if (!node.as<ops::Elementwise>() && !node.as<ops::Cast>()) return false;
  const Value& output = *node.outputs[0];
  if (!output.shape || output.contents || output.data || may_divide_by_zero(node)) return false;
  if (is(&node, Function::Clip) && !has_only_constants({node.inputs[1], node.inputs[2]}))
    return false;
  return target == Target::Cpu || !ops::needs_denormals(node);
}

/// On a GPU it costs less to compute a little arithmetic twice than to launch it once.
bool is_worth_repeating(const Node& node, Target target) {
  using enum Function;
  constexpr std::array kCheap = {Add, Sub, Mul, Neg, Abs, Min, Max, Clamp, Clip};
  constexpr std::size_t kMaxUses = 3;
  const Value* value = node.outputs[0];
  const auto may_repeat = [&](const Use& use) {
    return may_join(*use.node, target) && same_shape(value, use.node->outputs[0]);
  };
  return target == Target::Gpu && !value->is_output() && value->uses.size() <= kMaxUses &&
         std::ranges::any_of(kCheap, [&](Function function) { return is(&node, function); }) &&
         std::ranges::all_of(value->uses, may_repeat);
}

/// Nodes of one shape. Nothing else reads their values but the last one's, and those that the other
/// readers can compute for themselves.
class Chain {
 public:
  using Positions = std::unordered_map<const Node*, std::size_t>;

  /// Whether a GPU's limits hold at each step, or are applied at the end.
  enum class Growth : std::uint8_t { Strict, Hopeful };

  static Chain longest(Node& last, const Positions& positions, Target target) {
    Chain strict(last, positions, target, Growth::Strict);
    if (target == Target::Cpu) return strict;
    // A chain that has too many inputs may have fewer once it holds their producers.
    Chain hopeful(last, positions, target, Growth::Hopeful);
    while (hopeful.nodes.size() > strict.nodes.size() && !hopeful.suits_gpus()) {
      hopeful.nodes.erase(hopeful.nodes.begin());
    }
    return hopeful.nodes.size() > strict.nodes.size() ? hopeful : strict;
  }

  Chain(Node& last, const Positions& positions, Target target, Growth growth) : nodes{&last} {
    // By the time that a node is taken from here, all its readers have been decided.
    std::map<std::size_t, const Node*, std::greater<>> candidates;
    for (const Node* newest = &last; nodes.size() < kLongestChain;) {
      for (const Value* input : newest != nullptr ? newest->inputs : std::vector<Value*>()) {
        const auto found = positions.find(input != nullptr ? input->producer : nullptr);
        if (found != positions.end()) candidates.emplace(found->second, found->first);
      }
      if (candidates.empty()) break;
      newest = candidates.extract(candidates.begin()).mapped();
      if (!take(*newest, target, growth)) newest = nullptr;
    }
  }

  bool holds_all_readers_of(const Value& value) const {
    return !value.is_output() && std::ranges::all_of(value.uses, [&](const Use& use) {
      return std::ranges::count(nodes, use.node) > 0;
    });
  }

  std::vector<const Node*> nodes;  ///< In order.

 private:
  bool suits_gpus() const {
    const std::optional<ops::Translation> found = ops::translate(nodes);
    return found &&
           (ops::suits_gpus(found->program) || ops::suits_gpus_in_integers(found->program));
  }

  bool take(const Node& node, Target target, Growth growth) {
    if (!may_join(node, target) ||
        !(holds_all_readers_of(*node.outputs[0]) || is_worth_repeating(node, target)) ||
        !same_shape(node.outputs[0], nodes.back()->outputs[0])) {
      return false;
    }
    nodes.insert(nodes.begin(), &node);
    const bool is_limited = target == Target::Gpu && growth == Growth::Strict;
    if (is_limited ? suits_gpus() : ops::translate(nodes).has_value()) return true;
    nodes.erase(nodes.begin());
    return false;
  }
};

/// Makes the chain the last part of the epilogue of the product that gives `result`.
bool become_epilogue(Graph& graph, Node& last, const Chain& chain, Value* result) {
  constexpr std::size_t kResidual = 3;
  const Node* product = result->producer;
  const auto* conv = product != nullptr ? product->as<ops::FusedConv>() : nullptr;
  const auto* linear = product != nullptr ? product->as<ops::Linear>() : nullptr;
  if ((conv == nullptr && linear == nullptr) || !chain.holds_all_readers_of(*result) ||
      !same_shape(result, last.outputs[0]) ||
      std::ranges::any_of(chain.nodes,
                          [](const Node* node) { return ops::needs_denormals(*node); })) {
    return false;
  }
  std::optional<ops::Translation> found = ops::translate(chain.nodes, result);
  const auto is_narrow = [](const Program::Instruction& instruction) {
    return element_size(instruction.result_type) <= sizeof(float);
  };
  if (!found || found->inputs.size() > 2 || found->program.slots > Program::kMaxEpilogueSlots ||
      found->program.output_type() != DataType::Float32 ||
      !std::ranges::all_of(found->program.instructions, is_narrow)) {
    return false;
  }
  std::vector<Value*> inputs = product->inputs;
  if (found->inputs.size() == 2) {
    Value* other = found->inputs[1];
    if (inputs[kResidual] != nullptr || other->type != DataType::Float32 ||
        !fits_as_residual(conv != nullptr, result, other)) {
      return false;
    }
    inputs[kResidual] = other;
  }
  ops::Epilogue epilogue = conv != nullptr ? conv->epilogue : linear->epilogue;
  if (epilogue.program) return false;
  epilogue.program = std::make_shared<Program>(std::move(found->program));
  Patch patch(graph, last, product);
  return patch.apply(conv != nullptr ? patch.add(ops::FusedConv(conv->conv, epilogue), inputs)
                                     : patch.add(linear->with(epilogue), inputs));
}

void fuse(Graph& graph, Node& last, const Chain& chain, Target target) {
  std::optional<ops::Translation> found = ops::translate(chain.nodes);
  if (!found || found->inputs.empty()) return;
  const auto joins = [&](Value* input) { return become_epilogue(graph, last, chain, input); };
  if ((target == Target::Cpu && std::ranges::any_of(found->inputs, joins)) ||
      chain.nodes.size() == 1)
    return;
  Patch patch(graph, last);
  const std::size_t rank = last.outputs[0]->rank();
  patch.apply(patch.add(ops::FusedElementwise(std::move(found->program), rank), found->inputs));
}

}  // namespace

// NOLINTNEXTLINE(misc-no-recursion): the importer limits how deep bodies nest.
void fuse_elementwise(Graph& graph, Target target, const Cancellation& cancelled) {
  const std::vector<Node*> nodes = graph.nodes();
  Chain::Positions positions;
  for (const Node* node : nodes) positions.emplace(node, positions.size());
  for (Node* last : nodes | std::views::reverse) {
    stop_if(cancelled);
    for (Graph& body : last->bodies) fuse_elementwise(body, target, cancelled);
    if (last->is_removed() || !may_join(*last, target)) continue;
    try {
      fuse(graph, *last, Chain::longest(*last, positions, target), target);
    } catch (const Error& error) {
      // A node that is wrong stays, and fails the runs that need it.
      if (error.code() != ErrorCode::InvalidArgument) throw;
    }
  }
}

}  // namespace ferrule::passes
