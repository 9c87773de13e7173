#include "cpu/stream.h"

namespace ferrule::cpu {

void Stream::begin() { team_.enter(); }

void Stream::end() noexcept {
  team_.leave();
  scratch_.end_run();
  shared_.end_run();
  staged_.end_run();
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
