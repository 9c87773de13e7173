#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ferrule/detector.h"
#include "ferrule/export.h"
#include "ferrule/output_file.h"
#include "ferrule/picture.h"

/// Video is read and written by the program ffmpeg, 4.4 or later: the one that the variable
/// FERRULE_FFMPEG names, or else the one on the PATH. Without it, the constructors throw NotFound.
namespace ferrule {

struct VideoSource {
  enum class Kind { File, StandardInput, Camera };

  /// Also a named pipe, or a camera's device such as /dev/video0. The name is never a URL.
  static VideoSource file(std::filesystem::path path) { return {Kind::File, std::move(path)}; }
  static VideoSource standard_input() { return {Kind::StandardInput}; }

  /// By its number, from "0", or by the system's name for it, in UTF-8.
  static VideoSource camera(std::string name) { return {Kind::Camera, {}, std::move(name)}; }

  Kind kind = Kind::File;
  std::filesystem::path path = {};
  std::string camera_name = {};
};

/// Later releases add fields at the end.
struct VideoOptions {
  /// Drops frames rather than fall behind, and skips damage. A camera is always live. A regular
  /// file that is live is played at its own speed.
  bool live = false;

  /// Goes on after damage, as a player does. Frames may then be missing, or partly wrong.
  bool skip_damage = false;

  int callers = 4;  ///< The most threads that call the detector.
};

struct Frame {
  std::int64_t number = 0;  ///< From 0. Dropped frames count.
  double time = 0;          ///< In seconds from the start of the video.
  Picture picture{1, 1};    ///< Upright, and of the first frame's size.
  std::vector<Detection> detections = {};

  double frame_rate = 25;   ///< The video's usual frames in a second.
  double pixel_aspect = 1;  ///< A pixel's width over its height, as a player shows it.
};

/// Decodes a video and detects in its frames, on threads of its own, a few frames ahead of `read`.
///
/// Every method may be called from any thread. In the child of a fork, `read` throws Closed.
class FERRULE_API VideoDetector {
 public:
  /// Does not wait for the source, so the first `read` tells if it is no video.
  VideoDetector(const Detector& detector, const VideoSource& source,
                const VideoOptions& options = {});
  VideoDetector(const VideoDetector&) = delete;
  VideoDetector& operator=(const VideoDetector&) = delete;
  ~VideoDetector();

  /// Waits for the next frame, and puts it in `frame`, whose memory serves a later one. False at
  /// the end and after `close`.
  ///
  /// After the frames before any damage, it throws InvalidArgument, and the video has ended. It
  /// throws Cancelled once `cancelled` returns true, and may then be called again.
  bool read(Frame& frame, const std::function<bool()>& cancelled = {});

  /// Ends the video early. It does not wait.
  void close() noexcept;

  bool is_live() const noexcept;

  /// The frames that a live source has dropped so far.
  std::int64_t dropped() const noexcept;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Saves frames as an .mp4, .mov or .mkv file: in H.264, or in MPEG-4 if ffmpeg lacks x264. The
/// file appears, whole, when it is closed. For one thread at a time.
class FERRULE_API VideoWriter {
 public:
  /// The arguments are those of an OutputFile, which may not be a stream or be appended to.
  explicit VideoWriter(const std::filesystem::path& path,
                       OutputFile::Existing existing = OutputFile::Existing::Refuse,
                       std::span<const std::filesystem::path> sources = {});
  VideoWriter(const VideoWriter&) = delete;
  VideoWriter& operator=(const VideoWriter&) = delete;

  /// Closes it, but cannot tell of a failure.
  ~VideoWriter();

  /// Adds the frame's picture at the frame's time. All have one size, and an odd side gains a
  /// pixel. Detections are not drawn: that is for an Annotator.
  void write(const Frame& frame);

  /// Finishes the file. With no frames, or after a failure, there is none.
  void close();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ferrule
