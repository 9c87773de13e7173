#include "ort/backlog.h"

#include <algorithm>
#include <thread>
#include <utility>

namespace ferrule::ort {

void Backlog::add(std::function<void()> job) {
  const unsigned most = std::max(2U, std::thread::hardware_concurrency());
  const std::scoped_lock lock(mutex_);
  if (threads_ < most) {
    std::thread([self = shared_from_this()] {
      while (const std::function<void()> next = self->take()) next();
    }).detach();
    ++threads_;
  }
  jobs_.push_back(std::move(job));
}

std::function<void()> Backlog::take() {
  const std::scoped_lock lock(mutex_);
  if (jobs_.empty()) {
    --threads_;
    return {};
  }
  std::function<void()> job = std::move(jobs_.front());
  jobs_.pop_front();
  return job;
}

}  // namespace ferrule::ort
