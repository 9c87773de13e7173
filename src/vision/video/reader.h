#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "ferrule/video.h"
#include "vision/video/ffmpeg.h"
#include "vision/video/nut.h"
#include "vision/video/sources.h"

namespace ferrule::vision {

/// Has ffmpeg decode a video.
class VideoReader {
 public:
  VideoReader(const VideoSource& source, const VideoOptions& options);

  /// Fills all of `frame` but its detections. False at the end. Throws at any damage, unless that
  /// is to be skipped. For one thread.
  bool read(Frame& frame);

  /// From any thread. `read` then soon throws.
  void stop();

  bool is_live() const { return input_.is_live; }

 private:
  void start();
  void read_log();
  [[noreturn]] void fail_here(const std::string& otherwise) const;

  const Ffmpeg ffmpeg_;
  const Input input_;
  const bool skips_damage_;
  bool is_strict_;  // The decoder fails at any flaw. Otherwise, JPEG's hides broken frames.

  std::mutex mutex_;  // For `stop`, while `run_` is replaced.
  bool is_stopped_ = false;
  std::optional<FfmpegRun> run_;
  std::optional<NutReader> stream_;

  std::int64_t count_ = 0;
  std::optional<double> last_time_;
  std::string lost_data_;  // The first sign that the container has, if any.
  std::string cause_;      // The first error in the last few frames.
  std::int64_t cause_count_ = 0;
};

}  // namespace ferrule::vision
