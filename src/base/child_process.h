#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "base/handle.h"

namespace ferrule::os {

using Environment = std::vector<std::filesystem::path::string_type>;  ///< As NAME=value.

Environment own_environment();

struct Command {
  std::filesystem::path program;
  Environment environment = own_environment();
};

/// A program that ends with this object. No shell reads its arguments, and the terminal's Ctrl-C
/// does not reach it. On Windows it also ends with this process. For one thread at a time.
class ChildProcess {
 public:
  /// `arguments` are in UTF-8. `streams` are its standard input, output and error, and except on
  /// Windows its descriptor 3. A null leaves it the host's standard stream, or on Windows none.
  ChildProcess(const Command& command, const std::vector<std::string>& arguments,
               std::initializer_list<const Handle*> streams);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess() { kill(); }

  std::int64_t id() const { return id_; }

  struct Status {
    bool is_stopped = false;
    bool has_ended = false;
    std::optional<std::int64_t> exit_code = {};
    std::string how = {};  ///< Such as "was killed by signal 9 (SIGKILL)".
  };
  const Status& status();

  /// May return early.
  void wait_for_end(std::chrono::milliseconds longest) const;

  /// Waits some seconds for the end: a process that is stuck in the kernel cannot die.
  void kill();

 protected:
  /// None where the system has only ids.
  const Handle& handle() const { return process_; }

 private:
  std::int64_t id_ = 0;
  std::int64_t parent_id_ = 0;
  Handle process_;
  Handle job_;  // Windows ends the program when this is closed.
  Status status_;
};

}  // namespace ferrule::os
