// Starting and stopping, cards and contexts, and the controls for tests.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "gpu/cuda/double/control.h"
#include "gpu/cuda/double/state.h"

namespace cuda_double {
namespace {

std::mutex turn;
std::atomic<pid_t> initialised_in = 0;
std::string_view function_called;
std::atomic<bool> is_torn_down = false;

thread_local std::array<CUcontext, 32> context_stack;
thread_local std::size_t stack_depth = 0;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUctx_st& card(CUdevice device) {
  require(device >= 0 && device < std::ssize(state().cards), "no such card");
  return state().cards[device];
}

template <class Objects>
long count_in(const Objects& objects, CUcontext context) {
  return std::ranges::count_if(objects, [&](auto& each) { return each.second.context == context; });
}

void run_at_exit() {
  if (initialised_in != getpid()) return;
  const Call call("exit", kBeforeInit | kNoContext | kNeverFails);
  State& all = state();
  if (all.is_shut_down) return;
  all.is_shut_down = true;
  require(all.is_held || !is_in_flight([](const Operation&) { return true; }),
          "work is in flight when the driver shuts down");
  if (std::getenv("CUDA_DOUBLE_EXPECT_RELEASE") != nullptr) {
    require(all.cards[0].retained + all.cards[1].retained == 0, "a context was never released");
  }
}

/// Like the destructor of a static object, it waits for nobody.
void tear_down() {
  is_torn_down = true;
  if (!std::unique_lock(turn, std::try_to_lock)) emulator::fault("an exit handler ran in a call");
}

/// A real driver makes static objects, and loads libraries, when a call first needs them.
void set_up_for(std::string_view function) {
  constexpr std::array<std::string_view, 4> kLazy = {"cuInit", "cuDevicePrimaryCtxRetain",
                                                     "cuModuleLoadData", "cuLaunchKernel"};
  if (std::ranges::count(kLazy, function) == 0) return;
  const char* const milliseconds = std::getenv("CUDA_DOUBLE_SETUP_MS");
  if (milliseconds == nullptr) return;
  std::atexit(tear_down);
  std::this_thread::sleep_for(std::chrono::milliseconds(std::atoi(milliseconds)));
}

/// For the controls, which work at any time.
constexpr unsigned kAlways = kBeforeInit | kNoContext | kNeverFails;

}  // namespace

State& state() {
  static auto* const all = new State;
  return *all;
}

std::uintptr_t next_handle() {
  static std::uintptr_t last = 0x1000;
  return last += 16;
}

void violation(std::string_view what) {
  emulator::fault((std::string(function_called) + ": " + std::string(what)).c_str());
}

CUcontext current() {
  require(stack_depth > 0, "no context is current");
  require(context_stack[stack_depth - 1]->retained > 0, "the current context has been released");
  return context_stack[stack_depth - 1];
}

Call::Call(std::string_view function, unsigned rules) {
  if (initialised_in != 0 && initialised_in != getpid()) emulator::fault("a call after a fork");
  lock_ = std::unique_lock(turn);
  function_called = function = function.substr(0, function.find("_v2"));
  State& all = state();
  require(!is_torn_down || rules == kAlways, "a call after an exit handler of the driver's");
  if (++all.counts[std::string(function)] == 1) set_up_for(function);
  if ((rules & kBeforeInit) == 0) {
    require(all.is_initialised, "a call before cuInit");
    if (all.is_shut_down) refusal = CUDA_ERROR_DEINITIALIZED;
  }
  if (refusal != CUDA_SUCCESS) return;
  if ((rules & kSpoilsCaptures) != 0 && all.global_captures > 0) {
    require(capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED, "it spoils a capture in progress");
  }
  const CUresult sticky = (rules & kNoContext) == 0 ? current()->sticky : CUDA_SUCCESS;
  if ((rules & kNeverFails) != 0) return;
  refusal = sticky;
  if ((all.failure.function == function || all.failure.function == "*") &&
      all.failure.passes-- == 0) {
    refusal = all.failure.result;
    all.failure = {};
  }
}

}  // namespace cuda_double

using namespace cuda_double;

CUresult cuInit(unsigned flags) {
  ENTER(kBeforeInit | kNoContext);
  require(flags == 0, "flags must be 0");
  if (state().is_shut_down) return CUDA_ERROR_DEINITIALIZED;
  if (initialised_in.exchange(getpid()) == 0) std::atexit(run_at_exit);
  state().is_initialised = true;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  ENTER(kBeforeInit | kNoContext);
  *version = state().version;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult result, const char** name) {
  switch (result) {
#define NAMED(each) \
  case each:        \
    *name = #each;  \
    return CUDA_SUCCESS
    NAMED(CUDA_ERROR_OUT_OF_MEMORY);
    NAMED(CUDA_ERROR_INVALID_IMAGE);
    NAMED(CUDA_ERROR_ILLEGAL_ADDRESS);
    NAMED(CUDA_ERROR_UNKNOWN);
#undef NAMED
    default:
      *name = nullptr;
      return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuGetErrorString(CUresult /*result*/, const char** text) {
  *text = "an error of the double's";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  ENTER(kNoContext);
  *count = static_cast<int>(state().cards.size());
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  ENTER(kNoContext);
  card(ordinal);
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int room, CUdevice device) {
  ENTER(kNoContext);
  std::snprintf(name, room, "Double %d", card(device).architecture);
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(std::size_t* bytes, CUdevice device) {
  ENTER(kNoContext);
  card(device);
  *bytes = kCardBytes;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  ENTER(kNoContext);
  const std::map<CUdevice_attribute, int> values = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, card(device).architecture / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, card(device).architecture % 10},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, kMostBlocksAcross},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, kMostBlocksDown},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, kMostBlocksDown},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, most_shared_bytes(card(device))},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 4},
      {CU_DEVICE_ATTRIBUTE_INTEGRATED, 0},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, CU_COMPUTEMODE_DEFAULT}};
  require(values.contains(attribute), "an attribute that the double does not know");
  *value = values.at(attribute);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  ENTER(kNoContext);
  *context = &card(device);
  if (card(device).retained++ == 0) {
    card(device).legacy = state().streams.add({.context = *context, .is_blocking = true});
  }
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  ENTER(kNoContext | kNeverFails);
  CUcontext context = &card(device);
  require(context->retained > 0, "the context is not retained");
  if (--context->retained > 0) return CUDA_SUCCESS;
  State& all = state();
  all.streams.erase(context->legacy);
  require(count_in(all.allocations, context) + count_in(all.streams, context) +
                  count_in(all.events, context) + count_in(all.modules, context) +
                  count_in(all.graphs, context) + count_in(all.executables, context) ==
              0,
          "the context goes before what was made in it");
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  ENTER(kNoContext | kNeverFails);
  require(context != nullptr && context->retained > 0, "the context is not retained");
  require(stack_depth < context_stack.size(), "contexts are pushed and not popped");
  context_stack[stack_depth++] = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  ENTER(kNoContext | kNeverFails);
  require(stack_depth > 0, "no context is current");
  *context = context_stack[--stack_depth];
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  ENTER(kNoContext | kNeverFails);
  *context = stack_depth > 0 ? context_stack[stack_depth - 1] : nullptr;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  ENTER(kNoContext | kNeverFails);
  if (stack_depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  *device = static_cast<CUdevice>(current() - state().cards.data());
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  ENTER(kNoContext | kNeverFails);
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

void cuda_double_reset(int driver_version, int first_architecture, int second_architecture) {
  const Call call(__func__, kAlways);
  State& all = state();
  require(all.is_shut_down || all.is_held || all.cards[0].retained + all.cards[1].retained == 0,
          "a context is still retained");
  all = {.version = driver_version,
         .cards = {{{.architecture = first_architecture}, {.architecture = second_architecture}}}};
}

void cuda_double_fail(const char* function, int passes, int result) {
  const Call call(__func__, kAlways);
  state().failure = {function, passes, static_cast<CUresult>(result)};
}

int cuda_double_cancel_failure() {
  const Call call(__func__, kAlways);
  const bool was_due = !state().failure.function.empty();
  state().failure = {};
  return was_due ? 1 : 0;
}

void cuda_double_fail_kernel(int device, int result) {
  const Call call(__func__, kAlways);
  card(device).next_kernel = static_cast<CUresult>(result);
}

void cuda_double_hold(int is_held) {
  const Call call(__func__, kAlways);
  state().is_held = is_held != 0;
}

void cuda_double_shut_down() {
  const Call call(__func__, kAlways);
  state().is_shut_down = true;
}

long cuda_double_count(const char* name) {
  const Call call(__func__, kAlways);
  State& all = state();
  const std::string_view what = name;
  const long contexts = std::ranges::count_if(all.cards, &CUctx_st::retained);
  if (what == "contexts") return contexts;
  if (what == "streams") return std::ssize(all.streams) - contexts;
  if (what == "events") return std::ssize(all.events);
  if (what == "modules") return std::ssize(all.modules);
  if (what == "graphs") return std::ssize(all.graphs) + std::ssize(all.executables);
  if (what == "allocations") return std::ssize(all.allocations);
  return all.counts[name];
}
