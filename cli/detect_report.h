#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "detect_files.h"
#include "results.h"

namespace ferrule::cli {

/// Tells of each picture and frame: on the screen, and in the JSON lines. Lines that replace
/// earlier ones take their place only once they are complete.
class DetectReport {
 public:
  DetectReport(const DetectArguments& arguments, const DetectFiles& files);
  ~DetectReport() { show_progress(""); }

  void add(const PictureResult& result);

  /// `video` is its result so far.
  void add(const VideoResult& video, const Frame& frame);

  /// After its frames.
  void add(const VideoResult& video);

  /// For a failure that ends the command, so that the lines do not promise a saved video.
  void add_last_error(const VideoResult& video);

  /// After all have been added. Returns the exit status.
  int finish();

 private:
  using Clock = std::chrono::steady_clock;

  void replace_lines();
  void append_lines();
  void write_line(std::string line);
  void end_job(const std::string& error);
  void show_progress(const std::string& line);
  bool prints_text() const { return !arguments_.json && !arguments_.jsonl; }

  const DetectArguments& arguments_;
  const DetectFiles& files_;
  const bool shows_progress_;
  const Clock::time_point start_ = Clock::now();
  Clock::time_point job_start_ = start_;

  std::optional<OutputFile> lines_;  ///< None while those that start anew are few.
  std::string unwritten_;
  std::vector<std::string> for_json_;
  bool has_result_ = false;
  std::size_t jobs_ = 0;
  std::size_t found_ = 0;
  std::size_t failed_ = 0;
  std::size_t progress_width_ = 0;
  std::string_view kind_ = "pictures";
};

}  // namespace ferrule::cli
