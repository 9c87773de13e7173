#include "gpu/gate.h"

#include <chrono>

#include "base/errors.h"
#include "base/system.h"

namespace ferrule::gpu {

Gate::Gate() : process_(process_id()) {}

Gate::Pass Gate::enter() const {
  if (Pass pass = try_enter()) return pass;
  if (process_ != process_id()) {
    fail(ErrorCode::DeviceUnavailable,
         "the GPU's driver was loaded before this process forked, and cannot be used in the child: "
         "fork before the first use of a GPU, or spawn the process instead");
  }
  fail(ErrorCode::DeviceUnavailable, "the GPU has been closed, because the process is exiting");
}

Gate::Pass Gate::try_enter() const noexcept {
  // Counted first, so that either `close` sees this pass or this sees the gate closed.
  ++inside_;
  Pass pass(this);
  if (closed_ || process_ != process_id() || is_detaching()) return Pass(nullptr);
  return pass;
}

bool Gate::close() noexcept {
  using namespace std::chrono_literals;
  if (closed_.exchange(true) || process_ != process_id() || is_detaching()) return false;
  // Long enough for a driver to finish compiling a kernel on a busy machine.
  const auto deadline = std::chrono::steady_clock::now() + 20s;
  while (inside_ != 0) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    nap(200us);
  }
  return true;
}

}  // namespace ferrule::gpu
