// All of the library's process-wide state. None of it has a destructor, so it is still there for a
// thread or a handler that runs while the process exits.
#include "session/process.h"

#include <mutex>

#if !defined(_WIN32)
#include <pthread.h>
#endif

#include "cpu/device.h"

namespace ferrule::session {
namespace {

struct ProcessState {
  std::mutex mutex;
  std::weak_ptr<const runtime::Device> cpu;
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

}  // namespace ferrule::session
