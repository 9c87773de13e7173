#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <span>

#include "base/system.h"

// What the GPU drivers ask of the operating system, beside what all modules do.
namespace ferrule::gpu {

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

/// Keeps loaded for ever the libraries that are loaded now and have this symbol. Only on Linux.
void pin_libraries_with(const char* symbol);

/// `FERRULE_CACHE`, or else ferrule's folder in the user's cache. Empty if there is to be none.
std::filesystem::path cache_folder();

/// Makes the file's folder, and replaces the file in one step, so that a reader in any process
/// finds either the old contents or the new. False if it could not.
bool replace_file(const std::filesystem::path& path, std::span<const std::byte> contents);

}  // namespace ferrule::gpu
