#include "gpu/cuda/emulator.h"

#if defined(_WIN32)
#include <windows.h>
#else
#include <ucontext.h>
#endif

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>
#include <vector>

#include "gpu/cuda/double/pages.h"

namespace emulator {

Position position;

namespace {

constexpr unsigned kMostThreads = 1024;
constexpr Size kStackBytes = 128 << 10;

void serve();

// A Place is where a thread or a fiber has stopped. `start_fiber` passes control to a new one.
#if defined(_WIN32)

using Place = void*;

void pass_control(Place& from, Place& to) {
  from = GetCurrentFiber();
  SwitchToFiber(to);
}

void start_fiber(Place& from) {
  Place fiber = CreateFiberEx(0, kStackBytes, 0, [](void*) { serve(); }, nullptr);
  if (fiber == nullptr) fault("the emulator has no memory for a stack");
  pass_control(from, fiber);
}

/// Only a fiber may start one.
struct AsFiber {
  AsFiber() { ConvertThreadToFiber(nullptr); }
  ~AsFiber() { ConvertFiberToThread(); }
};

#else

using Place = void* [5];

// The compiler's own jumps make no system call, as swapcontext does, and no sanitizer follows them.
[[gnu::noinline]] void jump(Place to) { __builtin_longjmp(to, 1); }

[[gnu::noinline]] void pass_control(Place from, Place to) {
  if (__builtin_setjmp(from) == 0) jump(to);
}

[[gnu::noinline]] void start_fiber(Place from) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_size = kStackBytes;
  context.uc_stack.ss_sp = cuda_double::map_pages(kStackBytes);
  if (context.uc_stack.ss_sp == nullptr) fault("the emulator has no memory for a stack");
  makecontext(&context, serve, 0);
  if (__builtin_setjmp(from) == 0) setcontext(&context);
}

struct AsFiber {};

#endif

struct Fiber {
  enum class Status { Ready, AtWarp, AtBlock, Ended };

  Place resume;
  bool has_stack;
  Status status;
  unsigned exchanges;
  bool has_scratch;
  alignas(16) char scratch[kScratchBytes];
};
using Status = Fiber::Status;

struct Machine {
  const Kernel* kernel;
  const void* arguments;
  Place scheduler;
  Fiber fibers[kMostThreads];

  // A lane that has read one exchange may write the next before the others have read. A warp runs
  // until it reaches a barrier, so all warps can use the same two buffers.
  alignas(16) char exchanged[2][kWarp * kMostExchanged];
} machine;

std::vector<Kernel>& all_kernels() {
  static auto* const kernels = new std::vector<Kernel>;
  return *kernels;
}

Fiber& current_fiber() { return machine.fibers[position.thread.x]; }

void suspend(Status status) {
  current_fiber().status = status;
  pass_control(current_fiber().resume, machine.scheduler);
}

void serve() {
  for (;;) {
    machine.kernel->run_thread(machine.arguments);
    suspend(Status::Ended);
  }
}

/// The items in turn, forwards in even blocks and backwards in odd ones, so that a missing barrier
/// gives a wrong answer whichever way the data flow.
unsigned in_turn(unsigned index, unsigned count) {
  return (position.block.x + position.block.y) % 2 == 0 ? index : count - 1 - index;
}

/// Whether they all wait as `status` says, and if so lets them go. It is a fault if only some do.
bool release(std::span<Fiber> fibers, Status status, const char* otherwise) {
  const auto waiting = std::ranges::count(fibers, status, &Fiber::status);
  if (waiting == 0) return false;
  if (waiting != std::ssize(fibers)) fault(otherwise);
  for (Fiber& fiber : fibers) fiber.status = Status::Ready;
  return true;
}

void run_warp(unsigned first, unsigned lanes) {
  do {
    for (unsigned i = 0; i < lanes; ++i) {
      position.thread.x = first + in_turn(i, lanes);
      if (current_fiber().has_stack) {
        pass_control(machine.scheduler, current_fiber().resume);
      } else {
        current_fiber().has_stack = true;
        start_fiber(machine.scheduler);
      }
    }
  } while (release({machine.fibers + first, lanes}, Status::AtWarp,
                   "only some lanes reached an instruction of the whole warp"));
}

void run_block(const Kernel& kernel) {
  for (const Shared* array = *kernel.shared; array != nullptr; array = array->next) {
    std::memset(array->start, 0xFF, array->bytes);  // NaN, to show a read before the first write.
  }
  const std::span fibers(machine.fibers, kernel.threads);
  for (Fiber& fiber : fibers) {
    fiber.exchanges = 0;
    fiber.has_scratch = false;
  }
  const unsigned warps = (kernel.threads + kWarp - 1) / kWarp;
  do {
    for (unsigned i = 0; i < warps; ++i) {
      const unsigned first = in_turn(i, warps) * kWarp;
      run_warp(first, std::min<unsigned>(kWarp, kernel.threads - first));
    }
  } while (release(fibers, Status::AtBlock, "only some threads reached a barrier"));
}

}  // namespace

bool enlist(const Kernel& kernel) {
  all_kernels().push_back(kernel);
  return true;
}

const Kernel* find(const char* name, int architecture) {
  const Kernel* best = nullptr;
  for (const Kernel& kernel : all_kernels()) {
    if (std::strcmp(kernel.name, name) != 0 || kernel.architecture > architecture) continue;
    if (best == nullptr || kernel.architecture > best->architecture) best = &kernel;
  }
  return best;
}

void run(const Kernel& kernel, Dimensions grid, const void* arguments, const Bounds* bounds) {
  [[maybe_unused]] const AsFiber scheduler;
  machine.kernel = &kernel;
  machine.arguments = arguments;
  position = {.grid = grid, .bounds = bounds};
  for (unsigned z = 0; z < grid.z; ++z) {
    for (unsigned y = 0; y < grid.y; ++y) {
      for (unsigned x = 0; x < grid.x; ++x) {
        position.block = {x, y, z};
        run_block(kernel);
      }
    }
  }
  machine.kernel = nullptr;
}

void fault(const char* what) {
  std::fprintf(stderr, "CUDA double: %s\n", what);
  if (machine.kernel != nullptr) {
    std::fprintf(stderr, "  in %s, block (%u, %u, %u), thread %u\n", machine.kernel->name,
                 position.block.x, position.block.y, position.block.z, position.thread.x);
  }
  std::abort();
}

void meet_block() { suspend(Status::AtBlock); }

const void* exchange(const void* mine, Size bytes) {
  char* const all = machine.exchanged[current_fiber().exchanges++ % 2];
  std::memcpy(all + (lane() * bytes), mine, bytes);
  suspend(Status::AtWarp);
  return all;
}

void* thread_scratch() {
  Fiber& fiber = current_fiber();
  if (!fiber.has_scratch) std::memset(fiber.scratch, 0, kScratchBytes);
  fiber.has_scratch = true;
  return fiber.scratch;
}

}  // namespace emulator
