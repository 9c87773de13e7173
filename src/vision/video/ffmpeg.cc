#include "vision/video/ffmpeg.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <system_error>
#include <utility>

#include "base/errors.h"
#include "base/files.h"
#include "base/system.h"
#include "vision/strings.h"

namespace ferrule::vision {
namespace {

#if defined(_WIN32)
constexpr std::string_view kFfmpegFile = "ffmpeg.exe";
constexpr std::string_view kHowToInstall = "winget install ffmpeg";
#else
constexpr std::string_view kFfmpegFile = "ffmpeg";
#if defined(__APPLE__)
constexpr std::string_view kHowToInstall = "brew install ffmpeg";
#else
constexpr std::string_view kHowToInstall = "sudo apt install ffmpeg";
#endif
#endif

/// The working folder is not searched: it may hold what others have sent.
std::filesystem::path find_ffmpeg() {
  std::error_code ignored;
  if (const std::string named = environment("FERRULE_FFMPEG"); !named.empty()) {
    const std::filesystem::path path = from_utf8(named);
    if (std::filesystem::is_regular_file(path, ignored)) return std::filesystem::absolute(path);
    fail(ErrorCode::NotFound, "FERRULE_FFMPEG is \"{}\", and there is no such program", named);
  }
  for (std::string& entry : entries_of(environment("PATH"))) {
    std::erase(entry, '"');  // Windows lets an entry be quoted.
    const std::filesystem::path folder = from_utf8(entry);
    if (folder.is_absolute() &&
        std::filesystem::is_regular_file(join(folder, kFfmpegFile), ignored)) {
      return join(folder, kFfmpegFile);
    }
  }
  fail(ErrorCode::NotFound,
       "video needs the program ffmpeg, which is not on the PATH. Install it, as with `{}`, or set "
       "FERRULE_FFMPEG to its file",
       kHowToInstall);
}

/// From "[h264 @ 0x5a0] [error] no frame!".
LogLine parse_log_line(std::string_view line) {
  using Level = LogLine::Level;
  using Tag = std::pair<std::string_view, Level>;
  for (const auto& [tag, level] : {Tag{"[info] ", Level::Info}, Tag{"[warning] ", Level::Warning},
                                   Tag{"[error] ", Level::Error}, Tag{"[fatal] ", Level::Error}}) {
    const std::size_t at = line.find(tag);
    if (at != std::string_view::npos) return {level, std::string(line.substr(at + tag.size()))};
  }
  return {Level::Error, std::string(line)};  // Such as the system's word that a library is missing.
}

Words with_log_options(Words arguments) {
  arguments.insert(arguments.begin(),
                   {"-nostdin", "-hide_banner", "-nostats", "-loglevel", "repeat+level+info"});
  return arguments;
}

}  // namespace

Ffmpeg::Ffmpeg() : command_{find_ffmpeg()} {
  // These would colour the log, or copy it to a file.
  std::erase_if(command_.environment, [](const auto& variable) {
    const auto is = [&](std::string_view start) {
      return std::ranges::mismatch(start, variable).in1 == start.end();
    };
    return is("AV_LOG_FORCE_") || is("FFREPORT=");
  });
}

std::string Ffmpeg::ask(const Words& arguments) const {
  Pipe output(Pipe::Direction::FromChild);
  const os::ChildProcess process(command_, arguments,
                                 {nullptr, &output.childs_end, &output.childs_end});
  output.childs_end = {};
  constexpr std::size_t kMostBytes = 1 << 20;
  std::string text;
  std::array<std::uint8_t, 4096> some{};
  while (const std::size_t count = text.size() < kMostBytes ? output.read(some) : 0) {
    text.append(some.begin(), some.begin() + static_cast<std::ptrdiff_t>(count));
  }
  return text;
}

std::string file_url(const std::filesystem::path& path) {
  return "file:" + display(std::filesystem::absolute(path));
}

FfmpegRun::FfmpegRun(const Ffmpeg& ffmpeg, const Words& arguments, Pipe::Direction direction,
                     const os::Handle* input)
    : frames_(direction),
      process_(ffmpeg.command(), with_log_options(arguments),
               {direction == Pipe::Direction::ToChild ? &frames_.childs_end : input,
                direction == Pipe::Direction::ToChild ? nullptr : &frames_.childs_end,
                &log_.childs_end}) {
  frames_.childs_end = {};
  log_.childs_end = {};
  log_reader_ = std::thread([this] {
    std::unique_lock lock(mutex_);
    while (!changed_.wait_for(lock, std::chrono::milliseconds(50), [&] { return is_over_; })) {
      try {
        read_log();
      } catch (const std::bad_alloc&) {
        continue;  // The threads that hold frames will report it.
      }
    }
  });
}

FfmpegRun::~FfmpegRun() {
  kill();
  log_reader_.join();
}

std::vector<LogLine> FfmpegRun::take_log() {
  const std::lock_guard lock(mutex_);
  read_log();
  return std::exchange(lines_, {});
}

std::optional<std::string> FfmpegRun::wait() {
  for (;; process_.wait_for_end(std::chrono::milliseconds(50))) {
    const std::lock_guard lock(mutex_);
    const os::ChildProcess::Status& status = process_.status();
    if (!status.has_ended) continue;
    return status.exit_code == 0 ? std::nullopt : std::optional(status.how);
  }
}

void FfmpegRun::kill() {
  const std::lock_guard lock(mutex_);
  process_.kill();
  is_over_ = true;
  changed_.notify_all();
}

void FfmpegRun::read_log() {
  constexpr std::size_t kMostLines = 1000;
  constexpr std::size_t kLongestLine = 500;
  for (std::string text; !(text = log_.read_waiting_text()).empty();) {
    for (const char letter : text) {
      if (letter != '\n' && letter != '\r') {
        if (partial_line_.size() < kLongestLine) partial_line_ += letter;
      } else if (!partial_line_.empty()) {
        if (lines_.size() < kMostLines) lines_.push_back(parse_log_line(partial_line_));
        partial_line_.clear();
      }
    }
  }
}

}  // namespace ferrule::vision
