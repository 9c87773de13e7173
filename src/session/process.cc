// All of the library's process-wide state. None of it has a destructor, so it is still there for a
// thread or a handler that runs while the process exits.
#include "session/process.h"

#include <atomic>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <map>
#include <mutex>
#include <thread>

#if !defined(_WIN32)
#include <pthread.h>
#endif

#include "cpu/device.h"
#include "session/gpus.h"

namespace ferrule::session {
namespace {

struct ProcessState {
  std::mutex mutex;
  std::weak_ptr<const runtime::Device> cpu;
  std::map<std::string, std::vector<DeviceStatus>> found_by_workers;
  std::atomic<Gpus*> gpus = nullptr;
  std::atomic<std::uint64_t> calls = 0;  ///< Since a GPU was last loaded or opened.
  std::atomic<std::thread::id> exiting;  ///< The thread that runs the exit hook.
  std::atomic<bool> gpus_closed = false;
};

ProcessState& process_state() {
  static ProcessState* const state = new ProcessState;
  return *state;
}

#if !defined(_WIN32)
/// A fork waits for the lock, so that no child inherits it from a thread that the child lacks.
[[gnu::constructor]] void guard_forks() {
  const auto unlock = [] { process_state().mutex.unlock(); };
  process_state();
  pthread_atfork([] { process_state().mutex.lock(); }, unlock, unlock);
}
#endif

void close_gpus() {
  process_state().exiting = std::this_thread::get_id();
  gpus().close();
  process_state().gpus_closed = true;
}

/// Exit handlers run in reverse order, so this puts ours before all that there are so far.
void arm_exit_hook() { std::atexit(close_gpus); }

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

void keep_exit_hook_first() noexcept {
  // Windows runs a driver's destructors after the hook anyway, and its atexit waits for exit's
  // handlers, one of which may be joining this thread.
#if !defined(_WIN32)
  ProcessState& state = process_state();
  if (state.gpus == nullptr || state.exiting != std::thread::id()) return;
  // No handler can be taken back, so this is done ever more seldom.
  const std::uint64_t calls = ++state.calls;
  if (calls <= 32 || std::has_single_bit(calls)) arm_exit_hook();
#endif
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
