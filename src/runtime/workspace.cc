#include "runtime/workspace.h"

#include "base/errors.h"
#include "base/memory.h"

namespace ferrule::runtime {

void Charge::add(std::size_t bytes) {
  if (try_add(bytes)) return;
  fail(ErrorCode::OutOfMemory,
       "the run needs {} more bytes, with {} in use and the session's memory limit at {}", bytes,
       budget_.used_.load(), budget_.limit_);
}

bool Charge::try_add(std::size_t bytes) noexcept {
  if (budget_.is_limited()) {
    std::size_t used = budget_.used_.load();
    do {
      if (bytes > budget_.limit_ - used) return false;
    } while (!budget_.used_.compare_exchange_weak(used, used + bytes));
  }
  bytes_ += bytes;
  return true;
}

void Charge::remove(std::size_t bytes) noexcept {
  if (budget_.is_limited()) budget_.used_ -= bytes;
  bytes_ -= bytes;
}

std::byte* Workspace::reserve(std::size_t bytes) {
  if (!memory_ || bytes > capacity_) {
    release();
    charge_.add(bytes);
    memory_ = allocate_returnable(bytes);
    capacity_ = bytes;
  }
  if (bytes >= capacity_ / 2) runs_since_needed_ = 0;
  return memory_.get();
}

void Workspace::end_run() noexcept {
  if (++runs_since_needed_ > kIdleRuns) release();
}

void Workspace::release() noexcept {
  memory_.reset();
  charge_.clear();
  capacity_ = 0;
  runs_since_needed_ = 0;
}

}  // namespace ferrule::runtime
