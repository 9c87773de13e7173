#pragma once

#include <condition_variable>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "base/child_process.h"
#include "vision/video/pipe.h"

namespace ferrule::vision {

using Words = std::vector<std::string>;

/// The ffmpeg that is installed.
class Ffmpeg {
 public:
  /// Throws NotFound, which says how to get it.
  Ffmpeg();

  /// What a short run prints, to both streams.
  std::string ask(const Words& arguments) const;

  const os::Command& command() const { return command_; }

 private:
  os::Command command_;
};

/// What ffmpeg takes for that file, and never for an option or another protocol.
std::string file_url(const std::filesystem::path& path);

/// Without the prefixes that say which part of ffmpeg it is from.
struct LogLine {
  enum class Level { Info, Warning, Error };

  Level level;
  std::string text;
};

/// An ffmpeg at work, with frames on a pipe. Its methods are for any thread.
class FfmpegRun {
 public:
  /// `input` is its standard input if the frames come from it, and may be null.
  FfmpegRun(const Ffmpeg& ffmpeg, const Words& arguments, Pipe::Direction direction,
            const os::Handle* input = nullptr);
  FfmpegRun(const FfmpegRun&) = delete;
  FfmpegRun& operator=(const FfmpegRun&) = delete;
  ~FfmpegRun();

  Pipe& frames() { return frames_; }

  /// All that it has logged since the last call, up to a limit.
  std::vector<LogLine> take_log();

  /// Waits for its end. Unless it succeeded, says how it ended, as "exited with code 1".
  std::optional<std::string> wait();

  /// Ends it, and so any wait for the pipe.
  void kill();

 private:
  void read_log();

  Pipe frames_;
  Pipe log_{Pipe::Direction::FromChild};

  std::mutex mutex_;
  std::condition_variable changed_;
  os::ChildProcess process_;
  std::string partial_line_;
  std::vector<LogLine> lines_;
  bool is_over_ = false;
  std::thread log_reader_;  // ffmpeg would stop if its log's pipe were full.
};

}  // namespace ferrule::vision
