#include "cpu/stream.h"

#include <exception>
#include <vector>

namespace ferrule::cpu {

void Stream::begin() { team_.enter(); }

void Stream::end() noexcept {
  team_.leave();
  scratch_.end_run();
  shared_.end_run();
  staged_.end_run();
}

Workers Stream::workers() {
  return Workers([this](int64_t count, int64_t work_each, const Workers::Body& body) {
    const int64_t most_each = INT64_MAX / count;
    const int64_t tasks = std::min(count, tasks_for(count * std::min(work_each, most_each)));
    if (tasks == 1) return body(0, count);
    std::vector<std::exception_ptr> errors(tasks);
    for_each(tasks, 0, [&](int64_t task, float* /*scratch*/) {
      const Stretch stretch(count, tasks, task);
      try {
        body(stretch.begin, stretch.end());
      } catch (...) {
        errors[task] = std::current_exception();
      }
    });
    for (const std::exception_ptr& error : errors) {
      if (error) std::rethrow_exception(error);
    }
  });
}

int64_t Stream::tasks_for(int64_t work) const {
  // A task should take a few microseconds, and several per thread even out their speeds.
  constexpr int64_t kLeastWork = 12'000;
  constexpr int64_t kTasksPerThread = 8;
  const int count = threads();
  return count == 1 ? 1 : std::clamp<int64_t>(work / kLeastWork, 1, count * kTasksPerThread);
}

float* Stream::shared_scratch(int64_t floats) {
  return reinterpret_cast<float*>(shared_.reserve(checked_multiply(floats, sizeof(float))));
}

float* Stream::staging(int64_t floats) {
  return reinterpret_cast<float*>(staged_.reserve(checked_multiply(floats, sizeof(float))));
}

float* Stream::reserve(int64_t floats) {
  return reinterpret_cast<float*>(scratch_.reserve(checked_multiply(floats, sizeof(float))));
}

}  // namespace ferrule::cpu
