#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>

namespace ferrule::ort {

/// Does jobs on other threads, about one for each core. A thread ends when it finds no job, so
/// there is none to join, and a job may drop the last reference to anything. Safe to use from any
/// number of threads.
class Backlog : public std::enable_shared_from_this<Backlog> {
 public:
  /// `job` must not throw. If this throws, it will not run.
  void add(std::function<void()> job);

 private:
  /// Empty if there is none; the calling thread then no longer counts.
  std::function<void()> take();

  std::mutex mutex_;
  std::deque<std::function<void()>> jobs_;
  unsigned threads_ = 0;
};

}  // namespace ferrule::ort
