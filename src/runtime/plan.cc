#include "runtime/plan.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/errors.h"
#include "graph/contents.h"
#include "graph/control.h"
#include "ops/control.h"
#include "ops/elements.h"
#include "ops/movement/concat.h"
#include "ops/products/cache.h"
#include "runtime/plain.h"
#include "runtime/residence.h"

namespace ferrule::runtime {
namespace {

using NodeSet = std::unordered_set<const Node*>;

bool is_eager(const Node& node) {
  const auto holds_text = [](const Value* x) {
    return x != nullptr && x->type == DataType::String;
  };
  return node.as<EagerOp>() != nullptr || node.as<ControlOp>() != nullptr ||
         std::ranges::any_of(node.inputs, holds_text) ||
         std::ranges::any_of(node.outputs, holds_text);
}

/// The nodes to compute when a run binds: those that read only shapes, and those that make, from
/// shapes and constants alone, something that a shape depends on.
NodeSet find_host_nodes(const std::vector<Node*>& nodes) {
  NodeSet possible;
  for (const Node* node : nodes) {
    if (is_eager(*node)) continue;
    const bool known = std::ranges::all_of(node->inputs, [&](const Value* input) {
      return input == nullptr || input->is_constant() || possible.contains(input->producer);
    });
    if (known || node->op->reads_only_shapes()) possible.insert(node);
  }
  NodeSet needed;
  for (const Node* node : nodes | std::views::reverse) {
    if (is_eager(*node)) continue;
    if (node->op->reads_only_shapes()) {
      needed.insert(node);
      continue;
    }
    for (std::size_t i = 0; i < node->inputs.size(); ++i) {
      const Value* input = node->inputs[i];
      if (input != nullptr && possible.contains(input->producer) &&
          (needed.contains(node) || node->op->shape_needs_data(i))) {
        needed.insert(input->producer);
      }
    }
  }
  return needed;
}

/// The nodes that need more than the inputs from which a decoder works out its length. Those inputs
/// grow with each token, so the other nodes get the first segment to themselves.
NodeSet find_steady_nodes(const std::vector<Node*>& nodes) {
  std::unordered_set<const Value*> growing;
  for (const Node* node : nodes | std::views::reverse) {
    const auto is_growing = [&](const Value* output) { return growing.contains(output); };
    if (node->as<ops::CacheCapacity>() != nullptr) growing.insert(node->inputs[0]);
    if (node->as<ops::CacheLayout>() != nullptr)
      growing.insert(node->inputs[ops::CacheLayout::kTotal]);
    if (std::ranges::any_of(node->outputs, is_growing))
      growing.insert(node->inputs.begin(), node->inputs.end());
  }
  if (growing.empty()) return {};
  NodeSet steady;
  const auto is_steady = [&](const Value* input) {
    if (input == nullptr || input->is_constant()) return false;
    return input->producer != nullptr ? steady.contains(input->producer) : !growing.contains(input);
  };
  for (const Node* node : nodes) {
    if (std::ranges::any_of(node->inputs, is_steady)) steady.insert(node);
  }
  return steady;
}

/// The arithmetic on integers that gives a decoder its lengths. Only the host reads those, so a
/// remote device would add nothing but a wait to each token.
NodeSet find_length_nodes(const std::vector<Node*>& nodes) {
  std::unordered_set<const Value*> lengths;
  NodeSet found;
  const auto is_length = [&](const Value* output) { return lengths.contains(output); };
  const auto is_whole = [](const Value* x) { return x == nullptr || ops::is_integer(x->type); };
  for (const Node* node : nodes | std::views::reverse) {
    if (node->as<ops::CacheLayout>() != nullptr) {
      lengths.insert(
          {node->inputs[ops::CacheLayout::kLastPositions], node->inputs[ops::CacheLayout::kTotal]});
    } else if (std::ranges::any_of(node->outputs, is_length) &&
               std::ranges::all_of(node->inputs, is_whole)) {
      found.insert(node);
      lengths.insert(node->inputs.begin(), node->inputs.end());
    }
  }
  return found;
}

/// Whether the node's shape rule takes its inputs, with `open_rank` for those whose rank is open.
bool passes_shape_rule(const Node& node, std::size_t open_rank) {
  std::vector<Fact> assumed(node.inputs.size());
  std::vector<const Fact*> inputs(node.inputs.begin(), node.inputs.end());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == nullptr || inputs[i]->shape) continue;
    assumed[i] = {inputs[i]->type, Dims(open_rank, Dim::unknown())};
    inputs[i] = &assumed[i];
  }
  try {
    infer_at_load(*node.op, inputs, node.outputs.size());
    return true;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::OutOfMemory) throw;
    return false;
  }
}

/// A device packs weights on trust, but the graph has not checked those of a node that has an input
/// of open rank, and keeps a node that folding has shown to be wrong. Such a node gets the plain
/// kernel, and its error when a run binds.
bool has_sound_constants(const Node& node) {
  constexpr auto kLikelyRanks = std::to_array<std::size_t>({4, 3, 2, 5, 1});
  return std::ranges::any_of(kLikelyRanks,
                             [&](std::size_t rank) { return passes_shape_rule(node, rank); });
}

/// A decoder's branch gives an empty constant for each cache that it does not make.
bool may_share_elements(const Plan::Output& output) {
  const std::optional<Shape> shape =
      output.fact.shape ? to_shape(output.fact.dims()) : std::nullopt;
  return output.is_shared && !(shape && std::ranges::count(*shape, 0) > 0);
}

/// Gives a remote device the constants that its steps read, and frees the large ones that the host
/// then has no use for.
void upload_constants(Segment& segment, Loader& loader) {
  constexpr std::size_t kSmallBytes = 4096;
  std::vector<bool> on_host(segment.readers.size());
  std::vector<bool> on_device(segment.readers.size());
  for (const Segment::Output& output : segment.outputs) on_host[output.value] = true;
  for (const Step& step : segment.steps | std::views::reverse) {
    for (std::size_t i = 0; i < step.inputs.size(); ++i) {
      if (!step.passes(i)) continue;
      const ValueId id = step.inputs[i];
      if (step.kind == Step::Kind::View && i == 0) {
        for (const ValueId output : step.outputs) {
          if (on_host[output]) on_host[id] = true;
          if (on_device[output]) on_device[id] = true;
        }
        continue;
      }
      const bool is_remote =
          step.kind == Step::Kind::Concat || (step.kernel && step.kernel->is_remote());
      (is_remote && !step.op->shape_needs_data(i) ? on_device : on_host)[id] = true;
    }
  }
  for (Segment::Constant& constant : segment.constants) {
    Tensor& data = constant.fact.data;
    if (!on_device[constant.value] || data.size() == 0) continue;
    constant.resident = loader.upload(data);
    if (!on_host[constant.value] && data.bytes().size() > kSmallBytes) data = {};
  }
}

/// What the builds of a graph and of its bodies share.
struct Load {
  Loader* loader;  ///< Null unless the device is remote.
  PackedWeights packed;
  const Cancellation& cancelled;
};

std::shared_ptr<const Plan> build_plan(Graph graph, std::shared_ptr<const Device> device,
                                       const DeviceOptions& options, Load& load);

class PlanBuilder {
 public:
  PlanBuilder(const Graph& graph, Plan& plan, Load& load)
      : graph_(graph),
        plan_(plan),
        load_(load),
        host_nodes_(find_host_nodes(graph.nodes())),
        steady_nodes_(find_steady_nodes(graph.nodes())),
        length_nodes_(find_length_nodes(graph.nodes())) {}

  void build() {
    add_segment(0);
    for (const Value* input : graph_.inputs()) origins_[input].slot = plan_.slot_count++;
    plan_.input_count = plan_.slot_count;
    for (Node* node : graph_.nodes()) {
      stop_if(load_.cancelled);
      if (is_eager(*node)) {
        add_eager_step(*node);
      } else {
        add_step(*node);
      }
    }
    for (const Value* output : graph_.outputs()) {
      const Origin origin = origins_[output];
      const bool has_slot = output->producer == nullptr || origin.is_eager;
      const std::size_t slot = has_slot ? slot_of(output) : add_output(output);
      const bool is_shared = has_slot && !(origin.is_fresh && output->output_slots.size() == 1);
      plan_.outputs.push_back({slot, is_shared, without_symbols(*output),
                               has_slot ? std::nullopt : input_updated_by(*output)});
    }
    for (const Value* input : graph_.inputs()) {
      const bool is_lenient = origins_[input].lenient_uses == input->uses.size();
      if (input->type == DataType::Bool && (!is_lenient || input->is_output()))
        plan_.strict_bools.push_back(origins_[input].slot);
    }
    mark_last_uses();
    if (load_.loader == nullptr) return;
    find_residence(plan_);
    for (Segment& segment : plan_.segments) {
      upload_constants(segment, *load_.loader);
      load_.loader->choose_storage(segment);
    }
  }

 private:
  static constexpr std::size_t kNone = SIZE_MAX;

  /// Where a value comes from.
  struct Origin {
    std::size_t segment = 0;
    std::size_t known_from = 0;  ///< The first segment that has its elements when it binds.
    std::size_t slot = kNone;    ///< Set once it passes between segments.
    std::size_t packed_uses = 0;
    bool is_eager = false;         ///< Whether an eager step just ahead of `segment` makes it.
    bool is_fresh = false;         ///< Whether that step gives it memory of its own.
    std::size_t lenient_uses = 0;  ///< By kernels that take any byte but zero as true.
  };

  /// A value as one segment knows it.
  struct Local {
    ValueId id;
    std::size_t input = kNone;
    std::size_t constant = kNone;
  };

  /// The graph's input that an output updates, if no step reads its elements afterwards.
  std::optional<std::size_t> input_updated_by(const Value& output) {
    const Node& update = *output.producer;
    if (!update.op->updates_first_input() || update.outputs[0] != &output) return std::nullopt;
    const Value* old = update.inputs[0];
    if (old == nullptr || old->producer != nullptr || old->is_constant() || old->is_output())
      return std::nullopt;
    const auto is_harmless = [&](const Use& use) {
      if (use.node == &update) return use.input == 0;
      const auto* eager = use.node->as<EagerOp>();
      if (eager == nullptr) return use.node->op->reads_only_shapes();
      return !eager->shares_memory() &&
             origins_[use.node->outputs[0]].segment <= origins_[&output].segment;
    };
    if (!std::ranges::all_of(old->uses, is_harmless)) return std::nullopt;
    return origins_[old].slot;
  }

  void add_segment(std::size_t index) {
    if (index < plan_.segments.size()) return;
    plan_.segments.resize(index + 1);
    locals_.resize(index + 1);
  }

  std::size_t earliest_segment(const Node& node) {
    std::size_t segment = steady_nodes_.contains(&node) ? 1 : 0;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const Origin& origin = origins_[node.inputs[i]];
      segment =
          std::max(segment, node.op->shape_needs_data(i) ? origin.known_from : origin.segment);
    }
    return segment;
  }

  Step::Kind kind_of(const Node& node) const {
    if (host_nodes_.contains(&node)) return Step::Kind::Host;
    if (node.as<ViewOp>() != nullptr) return Step::Kind::View;
    return node.as<ops::Concat>() != nullptr ? Step::Kind::Concat : Step::Kind::Kernel;
  }

  KernelPtr lower(const Node& node) {
    const bool may_be_remote = load_.loader != nullptr && !length_nodes_.contains(&node);
    KernelPtr kernel = may_be_remote ? load_.loader->lower(node) : nullptr;
    return kernel ? std::move(kernel) : plan_.device->lower(node, plan_.options, load_.packed);
  }

  KernelPtr kernel_for(const Node& node) {
    KernelPtr kernel;
    if (has_sound_constants(node)) {
      kernel = in_context([&] { return node.describe(); }, [&] { return lower(node); });
    }
    return kernel ? std::move(kernel) : plain_kernel(node.op);
  }

  void add_step(Node& node) {
    const std::size_t index = earliest_segment(node);
    add_segment(index);
    Step step{kind_of(node), node.name, node.op};
    const bool is_host = step.kind == Step::Kind::Host;
    if (step.kind == Step::Kind::Kernel) step.kernel = kernel_for(node);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      Value* input = node.inputs[i];
      if (input == nullptr) {
        step.inputs.push_back(kOmitted);
        continue;
      }
      const bool packed = step.kernel && step.kernel->has_packed(i);
      const bool decides_shapes =
          node.op->shape_needs_data(i) || (is_host && !node.op->reads_only_shapes());
      step.inputs.push_back(read(input, index, packed, decides_shapes));
      if (step.kernel && step.kernel->takes_any_truth()) ++origins_[input].lenient_uses;
      if (packed && ++origins_[input].packed_uses == input->uses.size() && !input->is_output()) {
        input->data = {};
      }
    }
    for (const Value* output : node.outputs) {
      origins_[output] = {index, is_host ? index : index + 1};
      step.outputs.push_back(add_value(output, index).id);
    }
    plan_.segments[index].steps.push_back(std::move(step));
  }

  void add_eager_step(Node& node) {
    EagerStep step{node.name, node.op};
    std::size_t index = 0;
    for (const Value* input : node.inputs) {
      step.inputs.push_back(input != nullptr ? slot_of(input) : kOmitted);
      index = std::max(index, origins_[input].segment - (origins_[input].is_eager ? 1 : 0));
    }
    const auto* eager = node.as<EagerOp>();
    const bool is_fresh = node.bodies.empty() && (eager == nullptr || !eager->shares_memory());
    for (const Value* output : node.outputs) {
      origins_[output] = {index + 1, index + 1, plan_.slot_count, 0, true, is_fresh};
      step.outputs.push_back(plan_.slot_count++);
    }
    step.first_body = plan_.body_count;
    plan_.body_count += node.bodies.size();
    for (Graph& body : node.bodies) {
      step.bodies.push_back(in_context(
          [&] { return node.describe(); },
          [&] { return build_plan(std::move(body), plan_.device, plan_.options, load_); }));
    }
    for (std::size_t i = 0; node.as<ops::If>() != nullptr && i < node.outputs.size(); ++i) {
      origins_[node.outputs[i]].is_fresh = std::ranges::none_of(
          step.bodies, [&](const auto& branch) { return may_share_elements(branch->outputs[i]); });
    }
    plan_.segments[index].eager_steps.push_back(std::move(step));
  }

  /// The slot in which a value passes out of its segment.
  std::size_t slot_of(const Value* value) {
    if (origins_[value].slot != kNone) return origins_[value].slot;
    if (!value->is_constant()) return origins_[value].slot = add_output(value);
    plan_.constants.emplace_back(plan_.slot_count, value->data);
    return origins_[value].slot = plan_.slot_count++;
  }

  Local& add_value(const Value* value, std::size_t segment) {
    std::vector<std::size_t>& readers = plan_.segments[segment].readers;
    readers.push_back(0);
    return locals_[segment][value] = {readers.size() - 1};
  }

  /// Makes a constant, or a value from outside the segment, one of its own.
  Local& bring_in(const Value* value, std::size_t index) {
    Segment& segment = plan_.segments[index];
    Local& local = add_value(value, index);
    if (value->is_constant()) {
      local.constant = segment.constants.size();
      segment.constants.push_back({local.id, {value->type, value->shape}});
      return local;
    }
    const std::size_t slot = slot_of(value);
    local.input = segment.inputs.size();
    segment.inputs.push_back({local.id, slot});
    return local;
  }

  ValueId read(const Value* value, std::size_t index, bool packed, bool decides_shapes) {
    const auto found = locals_[index].find(value);
    const Local& local = found != locals_[index].end() ? found->second : bring_in(value, index);
    Segment& segment = plan_.segments[index];
    if (local.constant != kNone && !packed) {
      segment.constants[local.constant].fact.data = value->data;
    }
    if (local.input != kNone && decides_shapes) segment.inputs[local.input].decides_shapes = true;
    ++segment.readers[local.id];
    return local.id;
  }

  /// Has the value's segment put it in a new slot.
  std::size_t add_output(const Value* value) {
    const std::size_t index = origins_[value].segment;
    const ValueId id = read(value, index, false, false);
    plan_.segments[index].outputs.push_back({id, plan_.slot_count});
    return plan_.slot_count++;
  }

  void mark_last_uses() {
    std::unordered_set<std::size_t> read_later{kOmitted};
    for (const Plan::Output& output : plan_.outputs) read_later.insert(output.slot);
    const auto mark = [&](std::size_t slot, std::vector<std::size_t>& finishes) {
      if (read_later.insert(slot).second) finishes.push_back(slot);
    };
    for (Segment& segment : plan_.segments | std::views::reverse) {
      for (EagerStep& step : segment.eager_steps | std::views::reverse) {
        for (const std::size_t slot : step.outputs) mark(slot, step.finishes);
        for (const std::size_t slot : step.inputs) mark(slot, step.finishes);
      }
      for (const Segment::Input& input : segment.inputs) mark(input.slot, segment.finishes);
    }
  }

  const Graph& graph_;
  Plan& plan_;
  Load& load_;
  const NodeSet host_nodes_;
  const NodeSet steady_nodes_;
  const NodeSet length_nodes_;
  std::unordered_map<const Value*, Origin> origins_;
  std::vector<std::unordered_map<const Value*, Local>> locals_;
};

std::shared_ptr<const Plan> build_plan(Graph graph, std::shared_ptr<const Device> device,
                                       const DeviceOptions& options, Load& load) {
  auto plan = std::make_shared<Plan>();
  plan->device = std::move(device);
  plan->options = options;
  plan->copier = plan->device->copier();
  graph.prune();
  PlanBuilder(graph, *plan, load).build();
  return plan;
}

}  // namespace

std::string Step::describe() const { return format("node \"{}\" ({})", name, op->name()); }

std::shared_ptr<const Plan> Plan::build(Graph graph, std::shared_ptr<const Device> device,
                                        const DeviceOptions& options, PackedStore* store,
                                        const Cancellation& cancelled) {
  const std::shared_ptr<Loader> loader = device->open_loader(options);
  Load load{loader.get(), {.store = store}, cancelled};
  auto plan = build_plan(std::move(graph), std::move(device), options, load);
  if (loader) loader->finish();
  return plan;
}

}  // namespace ferrule::runtime
