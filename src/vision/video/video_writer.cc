#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <utility>

#include "base/errors.h"
#include "base/files.h"
#include "ferrule/video.h"
#include "vision/simd/yuv.h"
#include "vision/strings.h"
#include "vision/video/ffmpeg.h"
#include "vision/video/nut.h"
#include "vision/video/threads.h"

namespace ferrule {
namespace vision {
namespace {

std::string container_of(const std::filesystem::path& path) {
  const std::string extension = lower_case(display(path.extension()));
  if (extension == ".mp4" || extension == ".mov") return extension.substr(1);
  if (extension == ".mkv") return "matroska";
  invalid("cannot write \"{}\": expected a video's name to end in .mp4, .mov or .mkv",
          display(path));
}

/// The major and minor number in "libavformat 59. 27.100". A build from git has no other version.
std::pair<int, int> avformat_version(std::string_view about) {
  std::array<int, 2> numbers{};
  std::size_t at = about.find("\nlibavformat");
  for (int& number : numbers) {
    at = about.find_first_of("0123456789", at);
    if (at == std::string_view::npos) break;
    at = std::from_chars(&about[at], about.data() + about.size(), number).ptr - about.data();
  }
  return {numbers[0], numbers[1]};
}

Words writer_arguments(const Ffmpeg& ffmpeg, const std::string& container,
                       const std::filesystem::path& draft) {
  Words all = {"-xerror", "-probesize", "32", "-f", "nut", "-i", "pipe:0"};
  const auto add = [&](const Words& more) { all.insert(all.end(), more.begin(), more.end()); };
  add({"-vf", "setparams=range=tv:colorspace=bt709:color_primaries=bt709:color_trc=bt709"});
  constexpr std::pair kVersion51(59, 27);
  const std::string about = ffmpeg.ask({"-version"});
  add({avformat_version(about) < kVersion51 ? "-vsync" : "-fps_mode", "passthrough"});
  if (about.find("--enable-libx264") != std::string::npos) {
    // A slower preset takes as long as a small detector does. A fixed quantiser needs no lookahead.
    add({"-c:v", "libx264", "-preset", "ultrafast", "-qp", "26"});
    add({"-enc_time_base", format("1/{}", kTicksPerSecond)});
  } else {
    add({"-c:v", "mpeg4", "-q:v", "3"});
    add({"-enc_time_base", format("1/{}", kTicksPerSecond / 2)});  // It counts them in 16 bits.
  }
  add({"-f", container, "-y", file_url(draft)});
  return all;
}

}  // namespace
}  // namespace vision

struct VideoWriter::State {
  State(const std::filesystem::path& target, OutputFile::Existing existing,
        std::span<const std::filesystem::path> sources)
      : path(target), container(vision::container_of(target)) {
    if (existing == OutputFile::Existing::Append || OutputFile::is_stream(path)) {
      invalid("cannot write \"{}\": a video needs a regular file of its own", display(path));
    }
    // An OutputFile would tell only when all the work is done.
    if (std::error_code ignored;
        existing == OutputFile::Existing::Refuse &&
        std::filesystem::exists(std::filesystem::symlink_status(path, ignored))) {
      invalid("cannot write \"{}\": it is there already", display(path));
    }
    file.emplace(path, existing, sources);
    // It starts while the first frame is made.
    const vision::Ffmpeg ffmpeg;
    run.emplace(ffmpeg, vision::writer_arguments(ffmpeg, container, file->draft()),
                vision::Pipe::Direction::ToChild);
  }

  void write(const Frame& frame) {
    if (!run) fail(ErrorCode::Closed, "the video \"{}\" is closed", display(path));
    constexpr double kMostSeconds = 1e10;
    if (!(std::abs(frame.time) < kMostSeconds))
      invalid("time: expected seconds, got {}", frame.time);
    const vision::Size given = vision::size_of(frame.picture);
    if (!size) {
      // Past these, a rate is rather a container's clock, and an aspect is a mistake.
      const auto within = [](double value, double most, double otherwise) {
        return value >= 1 / most && value <= most ? value : otherwise;
      };
      send(vision::nut_stream_header({vision::even(given), within(frame.frame_rate, 1000, 25),
                                      within(frame.pixel_aspect, 100, 1)}));
      size = given;
      start = frame.time;
    } else if (given != *size) {
      invalid("expected a frame of {}x{} pixels, as the first, got {}x{}", size->width,
              size->height, given.width, given.height);
    }
    // Each frame needs a time of its own, and Matroska counts milliseconds.
    const std::int64_t ticks = std::max<std::int64_t>(
        earliest, std::llround((frame.time - start) * vision::kTicksPerSecond));
    earliest = ticks + (container == "matroska" ? vision::kTicksPerSecond / 1000 : 2);
    vision::to_yuv420(frame.picture, planes);
    send(vision::nut_frame_header(ticks, planes.size()));
    send(planes);
  }

  void send(std::span<const std::uint8_t> bytes) {
    if (!run->frames().write(bytes)) abandon(run->wait().value_or("has ended early"));
  }

  void close() {
    if (run && size) {
      run->frames().end_writing();
      if (const std::optional<std::string> failure = run->wait()) abandon(*failure);
      run.reset();
      file->commit();
    }
    run.reset();
    file.reset();
  }

  [[noreturn]] void abandon(const std::string& how) {
    const std::vector<vision::LogLine> log = run->take_log();
    run.reset();
    file.reset();
    const auto error =
        std::ranges::find(log, vision::LogLine::Level::Error, &vision::LogLine::level);
    fail(ErrorCode::Failed, "cannot write \"{}\": ffmpeg {}", display(path),
         error == log.end() ? how : "says: " + error->text);
  }

  const std::filesystem::path path;
  const std::string container;
  const vision::ThreadsHome home;
  std::optional<OutputFile> file;
  std::optional<vision::FfmpegRun> run;  // None once it is closed.
  std::optional<vision::Size> size;      // None before the first frame.
  double start = 0;
  std::int64_t earliest = 0;  // For the next frame, in ticks.
  std::vector<std::uint8_t> planes;
};

VideoWriter::VideoWriter(const std::filesystem::path& path, OutputFile::Existing existing,
                         std::span<const std::filesystem::path> sources)
    : state_(std::make_unique<State>(path, existing, sources)) {}

VideoWriter::~VideoWriter() {
  if (!state_->home.can_join()) {
    std::ignore = state_.release();
    return;
  }
  try {
    state_->close();
  } catch (const std::exception&) {
    state_.reset();
  }
}

void VideoWriter::write(const Frame& frame) {
  if (!state_->home.has_threads()) {
    fail(ErrorCode::Closed, "a video can be written only in the process that opened it");
  }
  state_->write(frame);
}

void VideoWriter::close() {
  if (state_->home.has_threads()) state_->close();
}

}  // namespace ferrule
