#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

namespace ferrule::cpu {

/// A loop's body, by reference. It gets an index, and a number for the thread below the loop's
/// `threads`. It must not throw.
struct LoopBody {
  void (*call)(const void* closure, std::int64_t index, int thread) noexcept;
  const void* closure;
};

/// Workers that any number of runs share. A run always works on its own loop, and hires whichever
/// workers are idle, so it never waits for another run.
class ThreadPool {
 public:
  /// `threads` counts the caller. Workers start when they are first needed.
  explicit ThreadPool(int threads) : threads_(threads) {}
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return threads_; }

 private:
  friend class Team;
  struct Crew;

  /// The workers of this process: the child of a fork gets new ones.
  Crew& crew();

  const int threads_;
  std::atomic<Crew*> crew_ = nullptr;
};

/// One run's hold on a pool. For one thread at a time.
class Team {
 public:
  /// `limit` caps the threads, unless it is 0.
  Team(ThreadPool& pool, int limit);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  /// Called around each run.
  void enter();
  void leave() noexcept;

  /// This run's fair share of the threads just now, the caller included.
  int threads() const;

  /// Calls `body` once for each index below `count`, on at most `threads` threads, which must not
  /// exceed what `threads()` can return. Each starts on its own stretch of the indices, so that
  /// from one loop to the next it meets the data that is in its cache. All compute in the caller's
  /// floating-point mode.
  void loop(std::int64_t count, int threads, LoopBody body) noexcept;

  struct Seat;

 private:
  ThreadPool& pool_;
  ThreadPool::Crew* crew_ = nullptr;
  std::vector<Seat> seats_;
};

}  // namespace ferrule::cpu
