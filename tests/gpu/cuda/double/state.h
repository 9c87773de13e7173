#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gpu/cuda/emulator.h"

/// A card, and so its primary context.
struct CUctx_st {
  int architecture = 0;
  int retained = 0;
  CUresult sticky = CUDA_SUCCESS;
  CUresult next_kernel = CUDA_SUCCESS;
  CUstream legacy = nullptr;
};

namespace cuda_double {

inline constexpr std::size_t kCardBytes = std::size_t{1} << 30;
inline constexpr unsigned kMostBlocksAcross = 0x7FFFFFFF;
inline constexpr unsigned kMostBlocksDown = 65535;

[[noreturn]] void violation(std::string_view what);

inline void require(bool holds, std::string_view otherwise) {
  if (!holds) violation(otherwise);
}

/// Something that waits its turn in a stream.
struct Operation {
  std::function<void()> run;
  std::vector<CUdeviceptr> allocations = {};
  CUmodule module = nullptr;
};

/// Makes a node's operation anew for each launch, and so checks it anew.
using Node = std::function<Operation()>;

struct Allocation {
  CUcontext context;
  std::size_t size;
  bool is_pinned;
  std::shared_ptr<char> bytes;
};

struct Stream {
  CUcontext context;
  bool is_blocking;
  bool is_capturing = false;
  bool was_asked = false;  ///< The first query of new work finds it not ready.
  std::deque<Operation> pending = {};
};

struct Event {
  CUcontext context;
  bool has_clock;
  CUstream waits_in = nullptr;
  long time = -1;
};

struct Module {
  CUcontext context;
  std::string_view image;
};

struct Function {
  CUcontext context;
  CUmodule module;
  const emulator::Kernel* kernel;
  bool is_wrong;
  unsigned allowed_shared_bytes = 48 << 10;
};

inline int most_shared_bytes(const CUctx_st& card) {
  return (card.architecture < 80 ? 64 : card.architecture / 10 == 9 ? 227 : 99) << 10;
}

struct Graph {
  CUcontext context;
  std::vector<Node> nodes = {};
  std::vector<CUgraphNode> handles = {};
  std::vector<std::vector<std::size_t>> dependencies = {};
};

/// Handles are numbers that are never used twice.
std::uintptr_t next_handle();

/// The context that is current on this thread. It is a violation to have none.
CUcontext current();

template <class Handle, class Object>
struct Table : std::map<Handle, Object> {
  Handle add(Object object) {
    return this->emplace(reinterpret_cast<Handle>(next_handle()), std::move(object)).first->first;
  }

  Object& operator[](Handle handle) {
    const auto found = this->find(handle);
    require(found != this->end(), "a handle that is not, or no longer, valid");
    require(found->second.context == current(), "a handle of another context than the current one");
    return found->second;
  }

  void remove(Handle handle) {
    (*this)[handle];
    this->erase(handle);
  }
};

struct State {
  int version = 12080;
  std::array<CUctx_st, 2> cards = {{{.architecture = 86}, {.architecture = 90}}};
  bool is_initialised = false;
  bool is_shut_down = false;
  bool is_held = false;
  int global_captures = 0;

  struct {
    std::string function;
    int passes = 0;
    CUresult result = CUDA_SUCCESS;
  } failure;
  std::map<std::string, long, std::less<>> counts;

  std::map<CUdeviceptr, Allocation> allocations;
  Table<CUstream, Stream> streams;
  Table<CUevent, Event> events;
  Table<CUmodule, Module> modules;
  Table<CUfunction, Function> functions;
  Table<CUgraph, Graph> graphs;
  Table<CUgraphExec, Graph> executables;
};

/// Only for use within a Call.
State& state();

/// What a function asks of its caller.
enum Rules : unsigned {
  kBeforeInit = 1,
  kNoContext = 2,
  kNeverFails = 4,  ///< No failure is injected, and it works in a context that is lost.
  kSpoilsCaptures = 8,
};

/// One call of the driver's. Calls take turns.
class Call {
 public:
  Call(std::string_view function, unsigned rules);

  /// What the call must fail with, if anything.
  CUresult refusal = CUDA_SUCCESS;

 private:
  std::unique_lock<std::mutex> lock_;
};

#define ENTER(rules)                               \
  const cuda_double::Call call(__func__, (rules)); \
  if (call.refusal != CUDA_SUCCESS) return call.refusal

/// The allocation that the address lies in, and where that starts; or null.
std::pair<const CUdeviceptr, Allocation>* allocation_at(CUdeviceptr address);

/// Where these bytes of the current card's memory really are. Their allocation is added to `used`.
char* device_bytes(CUdeviceptr address, std::size_t bytes, std::vector<CUdeviceptr>& used);

/// For a copy: an address on the card, or else a pointer on the host.
struct End {
  CUdeviceptr device = 0;
  const void* host = nullptr;
};
Operation copy_operation(End to, End from, std::size_t bytes);

Node launch_node(const CUDA_KERNEL_NODE_PARAMS& launch);

void enqueue(CUstream stream, Operation operation);
CUresult finish(CUstream stream);
bool is_in_flight(const std::function<bool(const Operation&)>& matches);

}  // namespace cuda_double
