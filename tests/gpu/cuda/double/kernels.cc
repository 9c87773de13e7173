// Modules, launches and graphs. A module is real code from NVRTC, which is checked to suit the card
// and to have the function. What runs is the same source, compiled for the host.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "gpu/cuda/double/state.h"

namespace cuda_double {
namespace {

constexpr std::string_view kElfMagic = "\177ELF";

struct ElfHeader {
  std::uint8_t magic[8], abi_version, padding[7];
  std::uint16_t type, machine;
  std::uint32_t version;
  std::uint64_t entry, program_table, section_table;
  std::uint32_t flags;
};

CUresult read_cubin(const char* start, std::string_view& image) {
  constexpr int kCudaMachine = 190;
  ElfHeader header;
  std::memcpy(&header, start, sizeof header);
  if (header.machine != kCudaMachine) return CUDA_ERROR_INVALID_IMAGE;
  const unsigned shift = header.abi_version >= 8 ? 8 : 0;
  const int architecture = static_cast<int>((header.flags >> shift) & 0xFF);
  const int card = current()->architecture;
  require(architecture <= card && architecture / 10 == card / 10, "a cubin for another card");
  image = {start, header.section_table};
  return CUDA_SUCCESS;
}

CUresult read_ptx(std::string_view text) {
  const auto number_after = [&](std::string_view word) {
    require(text.find(word) != text.npos, "an image that is neither a cubin nor PTX");
    return std::atoi(text.data() + text.find(word) + word.size());
  };
  require(number_after(".target sm_") <= current()->architecture, "PTX for a later card");
  // PTX 8.7 came with CUDA 12.8, and so on.
  const int needed = 12010 + (10 * number_after(".version 8."));
  return state().version >= needed ? CUDA_SUCCESS : CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
}

const emulator::Kernel* host_kernel(const char* name) {
  const char* const asked = std::getenv("CUDA_DOUBLE_SM");
  const emulator::Kernel* older =
      asked != nullptr ? emulator::find(name, std::atoi(asked)) : nullptr;
  return older != nullptr ? older : emulator::find(name, 90);
}

void run_kernel(const emulator::Kernel& kernel, emulator::Dimensions grid, const void* arguments,
                const emulator::Bounds* bounds) {
  current()->sticky = std::exchange(current()->next_kernel, CUDA_SUCCESS);
  if (current()->sticky != CUDA_SUCCESS) return;
  emulator::run(kernel, grid, arguments, bounds);
  ++state().counts["kernels"];
}

CUresult add_node(CUgraphNode* handle, Graph& graph, const CUgraphNode* after, std::size_t count,
                  Node node) {
  std::vector<std::size_t> dependencies;
  for (std::size_t i = 0; i < count; ++i) {
    const auto found = std::ranges::lower_bound(graph.handles, after[i]);
    require(found != graph.handles.end() && *found == after[i], "a node of another graph");
    require(std::count(after, after + count, after[i]) == 1, "a dependency is listed twice");
    dependencies.push_back(found - graph.handles.begin());
  }
  node();
  graph.nodes.push_back(std::move(node));
  graph.dependencies.push_back(std::move(dependencies));
  *handle = graph.handles.emplace_back(reinterpret_cast<CUgraphNode>(next_handle()));
  return CUDA_SUCCESS;
}

/// Always the last node that may run, so that a missing edge gives a wrong answer.
std::vector<Node> in_awkward_order(const Graph& graph) {
  std::vector<Node> order;
  std::vector<bool> has_run(graph.nodes.size());
  const auto may_run = [&](std::size_t node) {
    return !has_run[node] && std::ranges::all_of(graph.dependencies[node],
                                                 [&](std::size_t each) { return has_run[each]; });
  };
  while (order.size() < graph.nodes.size()) {
    std::size_t node = graph.nodes.size() - 1;
    while (!may_run(node)) --node;
    has_run[node] = true;
    order.push_back(graph.nodes[node]);
  }
  return order;
}

}  // namespace

Node launch_node(const CUDA_KERNEL_NODE_PARAMS& launch) {
  const emulator::Kernel& kernel = *state().functions[launch.func].kernel;
  emulator::Dimensions grid = {launch.gridDimX, launch.gridDimY, launch.gridDimZ};
  require(grid.x >= 1 && grid.y >= 1 && grid.z >= 1 && grid.x <= kMostBlocksAcross &&
              grid.y <= kMostBlocksDown && grid.z <= kMostBlocksDown,
          "a grid outside the card's limits");
  require(launch.blockDimX == kernel.threads && launch.blockDimY == 1 && launch.blockDimZ == 1,
          "a block of another size than the kernel's");
  require(launch.sharedMemBytes >= *kernel.dynamic_shared_bytes &&
              launch.sharedMemBytes <= state().functions[launch.func].allowed_shared_bytes,
          "less shared memory than the kernel uses, or more than it was allowed");
  require(launch.extra == nullptr && launch.kern == nullptr,
          "a way to launch that the double does not know");
  if (state().functions[launch.func].is_wrong) grid.x /= 2;
  std::vector<CUdeviceptr> given(kernel.argument_bytes / sizeof(CUdeviceptr));
  std::memcpy(given.data(), launch.kernelParams[0], kernel.argument_bytes);

  return [&kernel, grid, given, function = launch.func] {
    Operation operation{.module = state().functions[function].module};
    std::vector<CUdeviceptr> arguments = given;
    std::array<emulator::Bounds, emulator::kSlots> bounds = {};
    for (int slot = 0; slot < emulator::kSlots; ++slot) {
      if (given[slot] == 0) continue;
      arguments[slot] =
          reinterpret_cast<CUdeviceptr>(device_bytes(given[slot], 0, operation.allocations));
      const Allocation& allocation = allocation_at(given[slot])->second;
      bounds[slot] = {allocation.bytes.get(), allocation.bytes.get() + allocation.size};
    }
    operation.run = [=, &kernel] { run_kernel(kernel, grid, arguments.data(), bounds.data()); };
    return operation;
  };
}

}  // namespace cuda_double

using namespace cuda_double;

CUresult cuModuleLoadData(CUmodule* module, const void* data) {
  ENTER(kSpoilsCaptures);
  const auto* const start = static_cast<const char*>(data);
  std::string_view image = start;
  const CUresult result = image.starts_with(kElfMagic) ? read_cubin(start, image) : read_ptx(image);
  if (result != CUDA_SUCCESS) return result;
  ++state().counts[image.starts_with(kElfMagic) ? "cubins" : "PTX images"];
  *module = state().modules.add({current(), image});
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  ENTER(0);
  const std::string_view image = state().modules[module].image;
  const std::string entry = std::string(name) + (image.starts_with(kElfMagic) ? '\0' : '(');
  if (image.find(entry) == image.npos) return CUDA_ERROR_NOT_FOUND;
  require(host_kernel(name) != nullptr, "a kernel that the double was not built with");
  const char* const wrong = std::getenv("CUDA_DOUBLE_WRONG_KERNEL");
  const bool is_wrong = wrong != nullptr && name == "ferrule_" + std::string(wrong);
  *function = state().functions.add({current(), module, host_kernel(name), is_wrong});
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  ENTER(0);
  require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
          "an attribute that the double does not know");
  if (value > most_shared_bytes(*current())) return CUDA_ERROR_INVALID_VALUE;
  state().functions[function].allowed_shared_bytes = value;
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
  ENTER(kSpoilsCaptures | kNeverFails);
  require(!is_in_flight([&](const Operation& each) { return each.module == module; }),
          "the module is in use by work in flight");
  state().modules.remove(module);
  std::erase_if(state().functions, [&](const auto& each) { return each.second.module == module; });
  return current()->sticky;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void** arguments, void** extra) {
  ENTER(0);
  enqueue(stream, launch_node({function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared,
                               arguments, extra})());
  return CUDA_SUCCESS;
}

CUresult cuGraphCreate(CUgraph* graph, unsigned flags) {
  ENTER(0);
  require(flags == 0, "flags must be 0");
  *graph = state().graphs.add({current()});
  return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
                              std::size_t count, const CUDA_KERNEL_NODE_PARAMS* launch) {
  ENTER(0);
  return add_node(node, state().graphs[graph], after, count, launch_node(*launch));
}

CUresult cuGraphAddMemcpyNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
                              std::size_t count, const CUDA_MEMCPY3D* copy, CUcontext context) {
  ENTER(0);
  require(context == current(), "a node for another context than the current one");
  const std::size_t bytes = copy->WidthInBytes;
  require(copy->Height == 1 && copy->Depth == 1 && copy->srcXInBytes + copy->dstXInBytes == 0 &&
              copy->srcPitch >= bytes && copy->dstPitch >= bytes,
          "a copy that is not one whole row");
  const auto end = [](CUmemorytype type, CUdeviceptr device, const void* host) {
    require(type == CU_MEMORYTYPE_HOST || type == CU_MEMORYTYPE_DEVICE, "no kind of memory");
    return type == CU_MEMORYTYPE_HOST ? End{.host = host} : End{.device = device};
  };
  const End to = end(copy->dstMemoryType, copy->dstDevice, copy->dstHost);
  const End from = end(copy->srcMemoryType, copy->srcDevice, copy->srcHost);
  return add_node(node, state().graphs[graph], after, count,
                  [=] { return copy_operation(to, from, bytes); });
}

CUresult cuGraphAddEventRecordNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
                                   std::size_t count, CUevent event) {
  ENTER(0);
  return add_node(node, state().graphs[graph], after, count, [event] {
    state().events[event].time = -1;
    return Operation{[event] { state().events[event].time = ++state().counts["milliseconds"]; }};
  });
}

CUresult cuGraphAddDependencies_v2(CUgraph handle, const CUgraphNode* from, const CUgraphNode* to,
                                   const CUgraphEdgeData* /*edge*/, std::size_t count) {
  ENTER(0);
  Graph& graph = state().graphs[handle];
  const auto index_of = [&](CUgraphNode node) {
    const auto found = std::ranges::lower_bound(graph.handles, node);
    require(found != graph.handles.end() && *found == node, "a node of another graph");
    return static_cast<std::size_t>(found - graph.handles.begin());
  };
  require(count == 1 && index_of(*from) < index_of(*to), "edges that the double does not know");
  std::vector<std::size_t>& dependencies = graph.dependencies[index_of(*to)];
  require(std::ranges::count(dependencies, index_of(*from)) == 0, "a dependency is listed twice");
  dependencies.push_back(index_of(*from));
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                     unsigned long long flags) {
  ENTER(kSpoilsCaptures);
  require(flags == 0, "flags that the double does not know");
  *executable = state().executables.add({current(), in_awkward_order(state().graphs[graph])});
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  ENTER(0);
  for (const Node& node : state().executables[executable].nodes) enqueue(stream, node());
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  ENTER(kNeverFails);
  state().executables.remove(executable);
  return current()->sticky;
}

CUresult cuGraphDestroy(CUgraph graph) {
  ENTER(kNeverFails);
  state().graphs.remove(graph);
  return current()->sticky;
}
