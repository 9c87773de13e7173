#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "base/child_process.h"

// All that isolation asks of the operating system. What fails throws Error.
namespace ferrule::isolation {

using os::Command;
using os::Handle;

/// A file for reading, which may then be replaced or deleted.
Handle hold_file(const std::filesystem::path& path);

/// An empty file that goes with its last handle, however its process ends.
Handle make_scratch_file();
void append(const Handle& file, std::span<const std::byte> bytes);

/// The file that holds this code: a library, or a program that it is linked into.
std::filesystem::path own_module();

/// The core that the calling thread is on, or -1 if the system does not say.
int current_core();

/// Memory that a worker and its parent share, and a bell with which each wakes the other.
struct Link {
  std::shared_ptr<std::byte> memory;  ///< It starts as zeros. The child of a fork may not touch it.
  Handle own_bell;
  Handle other_bell;  ///< None where one handle serves both ways.

  /// Never waits.
  void ring() const noexcept;

  /// Waits until the other side rings, and may return early. False if it is known to have gone.
  bool listen(std::chrono::milliseconds longest) const;
};

/// A worker, as its parent sees it. It ends with this object or with the parent's process, even if
/// it is stopped. For one thread at a time.
class Child : public os::ChildProcess {
 public:
  /// Runs `program release parent_id`. `model` is a file for it to map, or null.
  Child(const Command& command, const std::string& release, const Handle* model);

  struct Activity {
    std::chrono::nanoseconds processor_time{};  ///< Of all its threads. 0 if the system hides it.
    std::optional<int> runnable = {};  ///< The threads that have a core or wait for one, if known.
  };
  Activity activity() const;

  /// Never waits. None if the worker cannot take a link just now, or has ended.
  std::optional<Link> connect(std::size_t bytes);

 private:
  /// `ends` are the parent's and the worker's.
  Child(const Command& command, const std::string& release, const Handle* model,
        std::pair<Handle, Handle> ends);

  Handle control_;  // Carries links to the worker.
};

/// The parent, as a worker sees it.
class Parent {
 public:
  /// The first thing that a worker does. It ties the process's life to the parent's.
  explicit Parent(std::int64_t id);

  /// Waits for the next link, or ends the process once the parent has gone. For the first thread.
  Link accept(std::size_t bytes);

  struct Mapped {
    std::span<const std::byte> bytes;
    std::shared_ptr<const void> owner;
  };
  Mapped map_model() const;

 private:
  std::int64_t id_;
  Handle control_;
  Handle model_;
};

}  // namespace ferrule::isolation
