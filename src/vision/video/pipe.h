#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "base/handle.h"

namespace ferrule::vision {

/// Carries bytes to or from a child process. It never raises SIGPIPE.
class Pipe {
 public:
  enum class Direction { ToChild, FromChild };
  explicit Pipe(Direction direction);

  /// To be closed once the child has it.
  os::Handle childs_end;

  /// Waits for at least one byte. 0 at the end.
  std::size_t read(std::span<std::uint8_t> bytes) const;

  /// Never waits.
  std::string read_waiting_text() const;

  /// False if the child has gone.
  bool write(std::span<const std::uint8_t> bytes) const;

  /// Gives the child the end of its input, also while a fork holds this pipe.
  void end_writing();

 private:
  os::Handle own_end_;
};

/// This process's standard input, for a child.
os::Handle standard_input();

}  // namespace ferrule::vision
