// Environments and their logs. An environment owns nothing that a session needs, so it may go
// first.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "ort/calls.h"

namespace ferrule::ort {

/// Where messages go: to the client's function, or without one to stderr. With FERRULE_LOG=1 they
/// all go to stderr too, since many clients hide theirs. Safe to use from any thread.
class Log {
 public:
  Log(LogFunction function, void* user, Severity level);

  Severity level() const { return level_; }
  void set_level(Severity level);

  /// Whether anybody would see such a message. `threshold` stands for the level, unless Unset.
  bool wants(Severity severity, Severity threshold) const;
  void write(Severity severity, Severity threshold, const std::string& id,
             const std::string& message);

  /// When this returns, the client's function is never called again, so its data may go.
  void close();

 private:
  bool reaches(Severity severity, Severity threshold) const;

  const LogFunction function_;
  void* const user_;
  const bool echoes_;
  std::atomic<Severity> level_;
  std::recursive_mutex mutex_;  // The client's function may itself release the environment.
  bool closed_ = false;
};

/// Returns `severity`, or throws if it is not one.
Severity checked_severity(Severity severity);

/// Returns `threads`, or throws if it is negative.
int checked_threads(int threads);

struct OrtThreadingOptions {
  int threads = 0;
};

struct DeviceList;

struct OrtEnv {
  ~OrtEnv() { log->close(); }

  std::shared_ptr<Log> log;
  std::string log_id;
  int threads;  ///< For sessions that have none of their own.

  // Made when the client first asks for it.
  mutable std::mutex mutex;
  mutable std::shared_ptr<const DeviceList> devices;
};

}  // namespace ferrule::ort
