#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string_view>
#include <vector>

// Threads and files for tests, and what Linux says about this process.
namespace ferrule::testing {

/// The build's sanitizers, which make everything many times slower.
inline constexpr std::string_view kSanitizers = FERRULE_SANITIZE;
inline constexpr bool kSanitized = !kSanitizers.empty();

/// Calls `work(0)` to `work(count - 1)`, each on its own thread and all starting together.
void on_threads(int count, const std::function<void(int)>& work);

/// Waits for something that another thread is about to do. False if a minute passes.
bool eventually(const std::function<bool()>& condition);

class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() { std::filesystem::remove_all(path); }

  void write(const std::filesystem::path& name, std::string_view contents) const;

  const std::filesystem::path path;
};

/// The folders in /proc of the pools' threads. A thread is listed a moment after it starts, and
/// until a moment after it ends.
std::vector<std::filesystem::path> workers();

/// Whether the workers come to number `count`.
bool has_workers(std::size_t count);

std::int64_t open_descriptors();
std::int64_t resident_bytes();

/// The same, but under a sanitizer, which keeps freed blocks for a while, the bytes allocated.
std::int64_t held_bytes();

}  // namespace ferrule::testing
