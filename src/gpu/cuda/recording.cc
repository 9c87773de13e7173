#include "gpu/cuda/recording.h"

#include <algorithm>
#include <array>
#include <set>
#include <vector>

#include "base/spans.h"
#include "gpu/cuda/dependencies.h"
#include "gpu/cuda/memory.h"
#include "gpu/cuda/programs.h"

namespace ferrule::gpu::cuda {
namespace {

/// `ArgumentsWith` of prelude.h is the kernel's side of this. The driver copies as much of it as
/// the kernel declares.
struct LaunchArguments {
  std::array<Address, kMaxArguments> origins = {};
  std::array<std::uint32_t, kMaxParameterBytes / 4> parameters = {};
};
static_assert(kMaxArguments == 8);

/// A launch, or a copy if it has no function.
struct StreamStep {
  explicit StreamStep(const Command& command) {
    if (command.program == nullptr) {
      copy.from = side_of(command.from);
      copy.to = side_of(command.to);
      copy.width = command.from.bytes;
      copy.height = copy.depth = 1;
      return;
    }
    const auto& kernel = static_cast<const LoadedKernel&>(*command.program);
    launch = {.function = kernel.function,
              .grid = {command.groups[0], command.groups[1], command.groups[2]},
              .block = {kernel.image->threads, 1, 1},
              .shared_bytes = kernel.image->shared_bytes};
    std::ranges::transform(command.arguments, arguments.origins.begin(), [](const Argument& each) {
      return allocation_of(each).address(each.origin);
    });
    copy_range(command.parameters, arguments.parameters.begin());
  }

  static CopyNode::Side side_of(const Range& range) {
    CopyNode::Side side{.pitch = range.bytes, .height = 1};
    if (allocation_of(range).is_pinned()) {
      side.type = MemoryType::Host;
      side.host = as_pointer(address_of(range));
    } else {
      side.type = MemoryType::Device;
      side.device = address_of(range);
    }
    return side;
  }

  void enqueue(const Scope& scope, CUstream_st* stream) const {
    if (launch.function != nullptr) {
      void* list[] = {const_cast<LaunchArguments*>(&arguments)};
      scope.call(&Api::cuLaunchKernel, launch.function, launch.grid[0], launch.grid[1],
                 launch.grid[2], launch.block[0], 1, 1, launch.shared_bytes, stream, list, nullptr);
    } else if (copy.from.type == MemoryType::Host) {
      scope.call(&Api::cuMemcpyHtoDAsync, copy.to.device, copy.from.host, copy.width, stream);
    } else if (copy.to.type == MemoryType::Host) {
      scope.call(&Api::cuMemcpyDtoHAsync, copy.to.host, copy.from.device, copy.width, stream);
    } else {
      scope.call(&Api::cuMemcpyDtoDAsync, copy.to.device, copy.from.device, copy.width, stream);
    }
  }

  CUgraphNode_st* add_to(const Scope& scope, CUgraph_st* graph,
                         std::span<CUgraphNode_st* const> after) {
    CUgraphNode_st* node = nullptr;
    CUgraphNode_st* const* first = after.empty() ? nullptr : after.data();
    if (launch.function != nullptr) {
      void* list[] = {&arguments};
      KernelNode described = launch;
      described.arguments = list;
      scope.call(&Api::cuGraphAddKernelNode, &node, graph, first, after.size(), &described);
    } else {
      scope.call(&Api::cuGraphAddMemcpyNode, &node, graph, first, after.size(), &copy,
                 scope.handle());
    }
    return node;
  }

  KernelNode launch;
  LaunchArguments arguments;
  CopyNode copy;
};

std::vector<Access> accesses_of(const Command& command) {
  const auto access = [](const Range& range, bool writes) {
    return Access{address_of(range), address_of(range) + range.bytes, writes};
  };
  if (command.program == nullptr) return {access(command.from, false), access(command.to, true)};
  std::vector<Access> accesses;
  for (const Argument& argument : command.arguments) {
    accesses.push_back(access(argument, accesses.size() >= command.inputs));
  }
  return accesses;
}

/// What both forms of work have: the commands' memory, and if they are timed, an event before the
/// first and after each.
class HeldWork : public Work {
 public:
  std::vector<std::chrono::nanoseconds> timestamps() const final {
    const Scope scope(*context_);
    std::vector<std::chrono::nanoseconds> times(events_.size());
    for (std::size_t i = 1; i < events_.size(); ++i) {
      float elapsed = 0;
      scope.call(&Api::cuEventElapsedTime, &elapsed, events_[i - 1].get(), events_[i].get());
      times[i] = times[i - 1] + std::chrono::duration_cast<std::chrono::nanoseconds>(
                                    std::chrono::duration<double, std::milli>(elapsed));
    }
    return times;
  }

 protected:
  HeldWork(Context& context, std::span<const Command> commands, Use use)
      : context_(context.shared_from_this()) {
    for (const Command& command : commands) {
      memory_.insert({command.from.memory, command.to.memory});
      for (const Argument& argument : command.arguments) memory_.insert(argument.memory);
    }
    const Scope scope(context);
    while (use == Use::Timed && events_.size() <= commands.size()) {
      events_.push_back(scope.make_event(0));
    }
  }

  /// Null if the work is not timed.
  CUevent_st* event_before(std::size_t command) const {
    return events_.empty() ? nullptr : events_[command].get();
  }

 private:
  const std::shared_ptr<Context> context_;
  std::set<std::shared_ptr<Memory>> memory_;
  std::vector<std::shared_ptr<CUevent_st>> events_;
};

/// Steps that go to the stream one by one.
class StepList final : public HeldWork {
 public:
  StepList(Context& context, std::span<const Command> commands, Use use)
      : HeldWork(context, commands, use), steps_(commands.begin(), commands.end()) {}

  void enqueue(const Scope& scope, CUstream_st* stream) const override {
    for (std::size_t i = 0; i <= steps_.size(); ++i) {
      if (CUevent_st* event = event_before(i)) scope.call(&Api::cuEventRecord, event, stream);
      if (i < steps_.size()) steps_[i].enqueue(scope, stream);
    }
  }

 private:
  const std::vector<StreamStep> steps_;
};

class StepGraph final : public HeldWork {
 public:
  StepGraph(Context& context, std::span<const Command> commands, Use use)
      : HeldWork(context, commands, use) {
    const Scope scope(context);
    CUgraph_st* handle = nullptr;
    scope.call(&Api::cuGraphCreate, &handle, 0);
    const auto graph = scope.own(Resource::Kind::Graph, handle);
    use == Use::Timed ? add_in_turn(scope, handle, commands)
                      : add_overlapping(scope, handle, commands);
    CUgraphExec_st* executable = nullptr;
    scope.call(&Api::cuGraphInstantiateWithFlags, &executable, handle, 0);
    executable_ = scope.own(Resource::Kind::GraphExec, executable);
  }

  void enqueue(const Scope& scope, CUstream_st* stream) const override {
    scope.call(&Api::cuGraphLaunch, executable_.get(), stream);
  }

 private:
  static void add_overlapping(const Scope& scope, CUgraph_st* graph,
                              std::span<const Command> commands) {
    std::vector<std::vector<Access>> accesses(commands.size());
    std::ranges::transform(commands, accesses.begin(), accesses_of);
    std::vector<CUgraphNode_st*> nodes;
    const auto awaits_inputs = [&](std::size_t step) {
      const auto* kernel = static_cast<const LoadedKernel*>(commands[step].program);
      return kernel != nullptr && kernel->image->awaits_inputs() &&
             scope.api().version >= kDriverForEarlyEdges;
    };
    for (const std::vector<std::size_t>& dependencies : find_dependencies(accesses)) {
      const std::size_t step = nodes.size();
      // The latest of them comes first.
      const bool starts_early =
          !dependencies.empty() && awaits_inputs(step) && awaits_inputs(dependencies[0]);
      std::vector<CUgraphNode_st*> after;
      for (const std::size_t each : std::span(dependencies).subspan(starts_early ? 1 : 0)) {
        after.push_back(nodes[each]);
      }
      nodes.push_back(StreamStep(commands[step]).add_to(scope, graph, after));
      if (!starts_early) continue;
      const EarlyEdge edge;
      scope.call(&Api::cuGraphAddDependencies_v2, graph, &nodes[dependencies[0]], &nodes[step],
                 &edge, 1);
    }
  }

  void add_in_turn(const Scope& scope, CUgraph_st* graph, std::span<const Command> commands) const {
    CUgraphNode_st* stamp = nullptr;
    scope.call(&Api::cuGraphAddEventRecordNode, &stamp, graph, nullptr, 0, event_before(0));
    for (std::size_t i = 0; i < commands.size(); ++i) {
      CUgraphNode_st* const step = StreamStep(commands[i]).add_to(scope, graph, {&stamp, 1});
      scope.call(&Api::cuGraphAddEventRecordNode, &stamp, graph, &step, 1, event_before(i + 1));
    }
  }

  std::shared_ptr<CUgraphExec_st> executable_;
};

/// A node copies rows, which must be shorter than 2 GiB. And it may hold on to the allocations that
/// it was made with, whereas a borrowed address can be freed and come back as another.
bool fits_a_node(const Command& command) {
  return command.program != nullptr ||
         (command.from.bytes < std::size_t{1} << 31 && !allocation_of(command.from).is_borrowed() &&
          !allocation_of(command.to).is_borrowed());
}

}  // namespace

std::shared_ptr<Work> Work::make(Context& context, std::span<const Command> commands, Use use) {
  if (use != Use::Once && std::ranges::all_of(commands, fits_a_node)) {
    return std::make_shared<StepGraph>(context, commands, use);
  }
  return std::make_shared<StepList>(context, commands, use);
}

}  // namespace ferrule::gpu::cuda
