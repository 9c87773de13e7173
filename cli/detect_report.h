#pragma once

#include <chrono>
#include <cstddef>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "detect_files.h"
#include "results.h"

namespace ferrule::cli {

/// Tells of each picture as soon as all before it are done: on the screen, and in the JSON lines.
/// Lines that replace earlier ones are written only once they are complete.
class DetectReport {
 public:
  DetectReport(const DetectArguments& arguments, const DetectFiles& files);
  ~DetectReport() { show_progress(""); }

  /// Once for each picture, in any order and from any thread.
  void add(std::size_t index, PictureResult result);

  /// After all have been added. Returns the exit status.
  int finish();

 private:
  void tell(const PictureResult& result);
  void show_progress(const std::string& line);

  const DetectArguments& arguments_;
  const DetectFiles& files_;
  const bool shows_progress_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();

  std::mutex mutex_;
  std::optional<OutputFile> lines_;  ///< None if they start anew.
  std::string unwritten_;
  std::vector<std::optional<PictureResult>> waiting_;
  std::vector<PictureResult> for_json_;
  std::size_t done_ = 0;
  std::size_t told_ = 0;
  std::size_t found_ = 0;
  std::size_t failed_ = 0;
  std::size_t progress_width_ = 0;
};

}  // namespace ferrule::cli
