// All of the library's process-wide state. None of it has a destructor, so it is still there for a
// thread or a handler that runs while the process exits.
//
// The exit hook must run before any exit handler of a GPU's driver. Handlers run newest first, and
// a driver registers some in the middle of a call, so no handler of ours can be sure to come first.
// But glibc's `exit` starts with the destructors of its own thread's `thread_local`s, and one of
// those runs the hook. A handler stands in for it on a thread that ferrule has never seen.
#include "session/process.h"

#include <atomic>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <map>
#include <mutex>
#include <new>
#include <thread>

#if !defined(_WIN32)
#include <pthread.h>
#endif
#if defined(__GLIBC__)
#include <sys/syscall.h>
#include <unistd.h>
#include <unwind.h>
#endif

#include "base/system.h"
#include "cpu/device.h"
#include "session/gpus.h"

#if defined(__GLIBC__)
/// Under `ferrule exec`, this has any thread that calls `exit` call the hook first. Otherwise null.
extern "C" [[gnu::weak, gnu::visibility("default")]] void ferrule_before_exit(void (*hook)());

/// What registers the destructor of a `thread_local`, from glibc 2.18 on. A C++ runtime that was
/// built for an older glibc, as a wheel's is, would use an ordinary exit handler in its place.
extern "C" [[gnu::weak, gnu::visibility("default")]] int __cxa_thread_atexit_impl(
    void (*destructor)(void*), void* object, void* in_this_library);
#endif

namespace ferrule::session {
namespace {

struct Kept {
  const void* object;
  Kept* next = nullptr;
};

struct ProcessState {
  std::mutex mutex;
  std::weak_ptr<const runtime::Device> cpu;
  std::map<std::string, std::vector<DeviceStatus>> found_by_workers;
  std::atomic<Gpus*> gpus = nullptr;
  std::atomic<std::uint64_t> calls = 0;  ///< Since a GPU was last loaded or opened.
  std::atomic<std::thread::id> exiting;  ///< The thread that runs the exit hook.
  std::atomic<bool> gpus_closed = false;
  std::atomic<bool> has_libraries = false;  ///< Of custom operators.
  std::atomic<int> library_calls = 0;       ///< In flight.
  std::atomic<Kept*> kept = nullptr;

  bool has_foreign_code() const { return gpus != nullptr || has_libraries; }
};

ProcessState& process_state() {
  static ProcessState* const state = new ProcessState;
  return *state;
}

/// The exit hook.
void begin_exit() {
  if (is_detaching()) return;
  ProcessState& state = process_state();
  // First, so that GPUs which this does not find are never opened.
  if (state.exiting.exchange(std::this_thread::get_id()) == std::thread::id()) {
    for (int turn = 0; turn < 1000 && state.library_calls > 0; ++turn)
      nap(std::chrono::milliseconds(10));
  }
  if (Gpus* const made = state.gpus) made->close();
  state.gpus_closed = true;
}

#if defined(_MSC_VER)
#pragma init_seg(lib)  // Before the program's static objects, as with MinGW.
#endif

#if defined(_WIN32)
// A driver's handlers run as its DLL is detached, after all of the program's, so one registration
// is enough. It is made at the start, since `atexit` waits for an `exit` in progress, which may be
// joining the caller.
[[maybe_unused]] const bool kExitHookIsArmed = at_program_exit(begin_exit);

void arm_exit_hook() {}
#else
void arm_exit_hook() { std::atexit(begin_exit); }

[[gnu::constructor]] void on_library_load() {
  // A fork waits for the lock, so that no child inherits it from a thread that the child lacks.
  const auto unlock = [] { process_state().mutex.unlock(); };
  process_state();
  pthread_atfork([] { process_state().mutex.lock(); }, unlock,
                 [] {
                   process_state().library_calls = 0;
                   process_state().mutex.unlock();
                 });
  watch_for_exit();
#if defined(__GLIBC__)
  if (ferrule_before_exit != nullptr) ferrule_before_exit(watch_for_exit);
#endif
}
#endif

#if defined(__GLIBC__)
/// Whether `exit` is among this thread's callers.
bool is_inside_exit() {
  bool found = false;
  const auto visit = [](_Unwind_Context* frame, void* result) {
    if (_Unwind_GetRegionStart(frame) != reinterpret_cast<_Unwind_Ptr>(&std::exit)) {
      return _URC_NO_REASON;
    }
    *static_cast<bool*>(result) = true;
    return _URC_END_OF_STACK;
  };
  _Unwind_Backtrace(visit, &found);
  return found;
}

/// Only `exit` calls this on the main thread. On another, it is also called when that just ends.
void at_thread_end(void* is_main) {
  if (*static_cast<bool*>(is_main) || is_inside_exit()) begin_exit();
}
#endif

void after_vendor_code() {
  process_state().calls = 0;
  arm_exit_hook();
}

}  // namespace

std::shared_ptr<const runtime::Device> shared_cpu() {
  ProcessState& state = process_state();
  {
    const std::scoped_lock lock(state.mutex);
    if (auto device = state.cpu.lock()) return device;
  }
  // Made without the lock, since it reads files. One that loses the race has started no thread.
  std::shared_ptr<const runtime::Device> fresh = cpu::make_device(cpu::default_threads());
  const std::scoped_lock lock(state.mutex);
  if (auto device = state.cpu.lock()) return device;
  state.cpu = fresh;
  return fresh;
}

std::unique_lock<std::mutex> lock_process() { return std::unique_lock(process_state().mutex); }

Gpus& gpus() {
  ProcessState& state = process_state();
  if (state.gpus == nullptr) {
    const std::scoped_lock lock(state.mutex);
    if (state.gpus == nullptr) state.gpus = new Gpus(after_vendor_code);
  }
  watch_for_exit();
  return *state.gpus;
}

std::vector<DeviceStatus> recall_devices(const std::string& question) {
  ProcessState& state = process_state();
  const std::scoped_lock lock(state.mutex);
  const auto found = state.found_by_workers.find(question);
  return found != state.found_by_workers.end() ? found->second : std::vector<DeviceStatus>();
}

void remember_devices(const std::string& question, const std::vector<DeviceStatus>& answer) {
  ProcessState& state = process_state();
  const std::scoped_lock lock(state.mutex);
  state.found_by_workers.emplace(question, answer);
}

void watch_for_exit() noexcept {
#if defined(__GLIBC__)
  thread_local bool is_main = syscall(SYS_gettid) == getpid();
  thread_local bool is_watched = false;
  // Registering a destructor waits for any `dlopen`, in which a constructor may be joining this
  // thread. A process that has no use for a GPU or a library of operators is spared that.
  if (is_watched || (!is_main && !process_state().has_foreign_code())) return;
  is_watched = true;
  if (__cxa_thread_atexit_impl != nullptr) {
    __cxa_thread_atexit_impl(at_thread_end, &is_main, reinterpret_cast<void*>(&at_thread_end));
  }
#endif
}

bool is_exiting() { return process_state().exiting != std::thread::id(); }

LibraryCall::LibraryCall() noexcept {
  ProcessState& state = process_state();
  state.has_libraries = true;
  ++state.library_calls;  // First, so that the exit hook sees this call, or this call the hook.
  const std::thread::id exiting = state.exiting;
  is_allowed_ = exiting == std::thread::id() || exiting == std::this_thread::get_id();
}

LibraryCall::~LibraryCall() { --process_state().library_calls; }

void keep_to_the_end(const void* object) noexcept {
  if (Kept* const entry = new (std::nothrow) Kept{object})
    entry->next = process_state().kept.exchange(entry);
}

void keep_exit_hook_first() noexcept {
  ProcessState& state = process_state();
  if (!state.has_foreign_code() || is_exiting()) return;
  // No handler can be taken back, so this is done ever more seldom.
  const std::uint64_t calls = ++state.calls;
  if (calls <= 32 || std::has_single_bit(calls)) arm_exit_hook();
}

void linger_if_exiting() {
  const std::thread::id exiting = process_state().exiting;
  if (exiting == std::thread::id() || exiting == std::this_thread::get_id()) return;
  using namespace std::chrono_literals;
  // The count bounds the wait in the child of a fork, where the hook will never end.
  for (int turn = 0; turn < 600 && !process_state().gpus_closed; ++turn)
    std::this_thread::sleep_for(100ms);
  std::this_thread::sleep_for(5s);
}

}  // namespace ferrule::session
