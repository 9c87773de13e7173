#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>

// All that the GPU drivers ask of the operating system.
namespace ferrule::gpu {

/// Differs in the child of a fork.
std::int64_t process_id();

/// Whether Windows is unloading the libraries of an ending process. Its other threads are gone by
/// then, so a driver that waited for one would hang.
bool is_detaching();

/// Empty if the variable is not set.
std::string_view environment(const char* name);

/// How long one piece of work may take: `FERRULE_GPU_TIMEOUT` seconds, or else two minutes.
std::chrono::nanoseconds gpu_timeout();

/// A shared library of the system's. It is never unloaded, since its threads and exit handlers may
/// outlive whatever used it.
class Library {
 public:
  /// Throws DeviceUnavailable with the system's reason.
  explicit Library(const char* name);

  using Function = void (*)();

  /// Null if the library does not have it.
  Function find(const char* name) const;

 private:
  void* handle_;
};

/// `FERRULE_CACHE`, or else ferrule's folder in the user's cache. Empty if there is to be none.
std::filesystem::path cache_folder();

/// Makes the file's folder, and replaces the file in one step, so that a reader in any process
/// finds either the old contents or the new. False if it could not.
bool replace_file(const std::filesystem::path& path, std::span<const std::byte> contents);

}  // namespace ferrule::gpu
