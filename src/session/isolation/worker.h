#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "runtime/caller.h"
#include "session/isolation/pace.h"
#include "session/isolation/wire.h"

namespace ferrule::isolation {

/// One request, and how to read its answer.
struct Call {
  Request request;
  std::function<void(Writer&)> write = {};
  std::function<void(Reader&)> read = {};
};

/// One worker process, which ends with this object. Any number of threads may call it at once, each
/// through a channel that it borrows. Those who wait for it watch it. It has a thread of its own
/// for that only while it is in a late run that nobody waits for.
class Worker : public std::enable_shared_from_this<Worker> {
 public:
  /// What a worker loads before it answers anything.
  struct Task {
    Job job;
    Handle model;
  };

  /// Starts the process, and does not wait for it. A load may outlast its callers' timeouts, and is
  /// taken for hung only once it has also had `longest_load` by its own clock.
  Worker(const Command& command, std::shared_ptr<const Task> task,
         runtime::Clock::duration longest_load);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  /// Throws the worker's own error, WorkerCrashed, or whatever makes `caller` stop.
  void call(const Call& call, const runtime::Caller& caller);

  std::int64_t id() const { return child_.id(); }

  /// Why it is to get no more calls, if it is not. Those in flight may still end well.
  std::optional<std::string> fault();

  bool has_loaded() const { return has_loaded_; }
  bool has_ended_a_run() const { return has_ended_a_run_; }

  /// Frees the channels that no call is using.
  void trim();

 private:
  struct Lane;
  class Vigil;

  /// A run that has passed its timeout, and that the worker has not yet ended.
  struct LateRun {
    std::unique_ptr<Lane> lane;  ///< Closed. Null if the worker took none for it.
    Pace::Duration since;        ///< By the worker's clock.
    std::uint64_t calls;         ///< How many had ended by then.
  };

  std::unique_ptr<Lane> borrow(Vigil& vigil);
  void give_back(std::unique_ptr<Lane> lane);
  void await_load(std::unique_ptr<Lane>& lane);
  static void send(Lane& lane, const Call& call);
  static std::optional<Failure> read_reply(Lane& lane, const Call& call, Vigil& vigil);

  /// The time by the worker's clock.
  Pace::Duration time_had();
  void look(bool is_urgent);  // With the lock.

  /// Keeps watch over a run whose caller is going. True if the worker has been killed for it.
  bool leave_behind(std::unique_ptr<Lane> lane, Pace::Duration since);

  /// Starts a thread that judges the late runs until they or the worker have ended. With the lock.
  void watch_late_runs();

  /// One look of that thread. False if it is the last.
  bool watches_on();

  /// Retires a worker that has had its time to end a late run, and kills it if it does nothing
  /// else either. With the lock.
  void judge_late_runs();

  /// Throws if the process has ended.
  bool is_stopped();

  /// `reason` finishes the sentence "it was killed, since". It is empty for one that is dying.
  void kill(const std::string& reason);
  void kill_with_lock(const std::string& reason);
  [[noreturn]] void throw_crash();
  std::string obituary();  // With the lock.

  const std::filesystem::path program_;
  const std::shared_ptr<const Task> task_;
  const std::int64_t parent_;
  const runtime::Clock::duration longest_load_;
  std::atomic<bool> has_loaded_;
  std::atomic<bool> has_ended_a_run_ = false;

  std::atomic<int> calls_in_flight_ = 0;

  std::mutex mutex_;  // For all below.
  Child child_;
  std::string killed_since_;
  std::optional<std::string> fatal_failure_;
  std::deque<std::unique_ptr<Lane>> idle_;  // The last is used first.
  std::uint64_t calls_ = 0;
  std::vector<LateRun> late_runs_;
  bool is_watched_ = false;
  Pace pace_;
  runtime::Clock::time_point last_look_ = runtime::Clock::now();
  std::uint64_t calls_at_last_look_ = 0;
};

}  // namespace ferrule::isolation
