#pragma once

#include <chrono>
#include <filesystem>
#include <mutex>
#include <span>
#include <string>

#include "ferrule/options.h"
#include "ort/calls.h"

namespace ferrule::ort {

/// Collects runs for a file in the Trace Event format, which Perfetto reads. Safe to use from any
/// number of threads.
class Profile {
 public:
  using Clock = std::chrono::steady_clock;

  /// The file is named `prefix`, the time, and ".json".
  Profile(const std::filesystem::path& prefix, std::string provider);

  /// When it began, in nanoseconds since 1970.
  uint64_t start() const;

  /// A run that began at `began` and has just ended.
  void add_run(Clock::time_point began, std::span<const StepProfile> steps);

  /// Writes the file and returns its name in UTF-8. Later runs are dropped, and later calls return
  /// an empty name.
  std::string end();

 private:
  const std::chrono::system_clock::time_point date_ = std::chrono::system_clock::now();
  const Clock::time_point began_ = Clock::now();
  const std::filesystem::path file_;
  const std::string provider_;

  std::mutex mutex_;
  std::string events_;
  bool ended_ = false;
};

}  // namespace ferrule::ort
