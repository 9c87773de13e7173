#pragma once

#include <condition_variable>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

// Threads, files and programs for tests, and what the system says about this process.
namespace ferrule::testing {

/// The build's sanitizers, which make everything many times slower.
inline constexpr std::string_view kSanitizers = FERRULE_SANITIZE;
inline constexpr bool kSanitized = !kSanitizers.empty();

/// `std::latch`, which loses wake-ups with MinGW.
class Latch {
 public:
  explicit Latch(int count) : count_(count) {}

  /// Does nothing once the count is 0.
  void count_down();
  void wait();

 private:
  std::mutex mutex_;
  std::condition_variable opened_;
  int count_;
};

/// Calls `work(0)` to `work(count - 1)`, each on its own thread and all starting together.
void on_threads(int count, const std::function<void(int)>& work);

/// Calls `work` on a new thread with that much stack, and waits for it.
void on_stack_of(std::size_t bytes, std::function<void()> work);

/// Waits for something that another thread is about to do. False if a minute passes.
bool eventually(const std::function<bool()>& condition);

class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code in_use;  // Windows holds a program's file for a moment after it has ended.
    std::filesystem::remove_all(path, in_use);
  }

  void write(const std::filesystem::path& name, std::string_view contents) const;

  const std::filesystem::path path;
};

/// Null removes the variable. No other thread may be reading the environment.
void set_variable(const char* name, const char* value);

struct Outcome {
  int status;          ///< The exit code, or minus the signal.
  std::string output;  ///< Both streams.
};

/// The words and the output are UTF-8.
Outcome run_program(const std::vector<std::string>& words);

/// The pools' threads: their folders in /proc, or on Windows their numbers. A thread is listed a
/// moment after it starts, and until a moment after it ends.
std::vector<std::filesystem::path> workers();

/// Whether the workers come to number `count`.
bool has_workers(std::size_t count);

/// On Windows, handles.
std::int64_t open_descriptors();
std::int64_t resident_bytes();

/// The same, but under a sanitizer or Wine, which keep freed blocks, the bytes allocated.
std::int64_t held_bytes();

}  // namespace ferrule::testing
