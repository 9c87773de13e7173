#include "vision/video/reader.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "base/errors.h"

namespace ferrule::vision {
namespace {

// ffmpeg stops at a frame that it cannot decode. Where a container has lost data, it only logs that
// and goes on. Sound files make it log errors too, so only these count.
constexpr auto kSignsOfLostData = std::to_array<std::string_view>(
    {"Packet corrupt", "partial file", "Packet mismatch", "CRC mismatch", "ended prematurely",
     "Read error", "EBML number", "exceeds containing master element", "nknown-sized element",
     "Invalid length 0x", "considered as invalid data", "Invalid track number"});

bool is_sign_of_damage(const LogLine& line) {
  // In ffmpeg 5.1, threads sometimes lose the mark of a frame whose damage is concealed.
  if (line.level == LogLine::Level::Info) return line.text.starts_with("concealing ");
  return std::ranges::any_of(kSignsOfLostData, [&](std::string_view sign) {
    return line.text.find(sign) != std::string::npos;
  });
}

/// For what ffmpeg says in words that few would understand.
std::string explained(const std::string& cause, bool is_pipe_without_frames) {
  const auto says = [&](std::string_view words) { return cause.find(words) != std::string::npos; };
  if (says("matches no streams")) return "it has no video in it";
  if (says("moov atom not found")) return "the file is cut short or unfinished, and has no index";
  if (says("partial file") && is_pipe_without_frames) {
    return "an MP4 file with its index at the end cannot come through a pipe: give its name";
  }
  if (says("not on whitelist")) return "it is a playlist of addresses, which are not opened";
  return "ffmpeg says: " + cause;
}

Words reader_arguments(const Input& input, bool skips_damage, bool is_strict) {
  Words all = {"-fflags", "+discardcorrupt"};
  const auto add = [&](const Words& more) { all.insert(all.end(), more.begin(), more.end()); };
  if (!skips_damage) add({"-xerror", "-err_detect:v", is_strict ? "crccheck+explode" : "crccheck"});
  // By default it reads five seconds of a stream before the first frame.
  if (input.is_live) add({"-analyzeduration", "500000"});
  add(input.arguments);
  // The first video that is no cover picture.
  add({"-map", "0:V:0", "-map_metadata", "-1", "-map_chapters", "-1"});
  // With threads, even this codec would hold frames back.
  add({"-c:v", "rawvideo", "-pix_fmt", "rgb24", "-threads", "1"});
  // Some recorders repeat a time, and ffmpeg would drop that frame.
  add({"-vf", format("settb=1/{},setpts='if(N,max(PTS,PREV_OUTPTS+1),PTS)'", kTicksPerSecond)});
  add({"-enc_time_base", format("1/{}", kTicksPerSecond)});
  add({"-f", "nut", "-write_index", "0", "-avioflags", "direct", "-flush_packets", "1", "pipe:1"});
  return all;
}

}  // namespace

VideoReader::VideoReader(const VideoSource& source, const VideoOptions& options)
    : input_(ffmpeg_, source, options.live),
      skips_damage_(options.skip_damage || input_.is_live),
      is_strict_(input_.is_file && !skips_damage_) {
  start();
}

void VideoReader::start() {
  const std::lock_guard lock(mutex_);
  if (is_stopped_) fail(ErrorCode::Closed, "the video is closed");
  run_.emplace(ffmpeg_, reader_arguments(input_, skips_damage_, is_strict_),
               Pipe::Direction::FromChild,
               input_.standard_input ? &input_.standard_input : nullptr);
  stream_.emplace(run_->frames());
}

void VideoReader::stop() {
  const std::lock_guard lock(mutex_);
  is_stopped_ = true;
  if (run_) run_->kill();
}

bool VideoReader::read(Frame& frame) {
  const std::optional<double> time =
      in_context([&] { return input_.name; }, [&] { return stream_->read(frame.picture); });
  // A flaw that is there from the start is the recorder's habit, such as bad metadata in each
  // frame.
  if (!time && count_ == 0 && std::exchange(is_strict_, false)) {
    start();
    return read(frame);
  }
  const std::optional<std::string> failure = time ? std::nullopt : run_->wait();
  read_log();
  if (failure) fail_here("ffmpeg " + *failure);
  if (!time && count_ == 0) fail_here("it has no frames");
  if (!time && input_.is_cut && !skips_damage_) fail_here("it ends within a packet");

  // The log is some frames ahead. The damage is where a frame is missing, or else at the end.
  const StreamFormat& format = stream_->format();
  const bool follows = time && (*time - last_time_.value_or(*time)) * format.frame_rate < 1.5;
  if (!lost_data_.empty() && !follows) fail_here("");
  if (!time) return false;
  frame.number = count_++;
  frame.time = *(last_time_ = time);
  frame.frame_rate = format.frame_rate;
  frame.pixel_aspect = format.pixel_aspect;
  return true;
}

void VideoReader::read_log() {
  constexpr std::int64_t kMostFramesAhead = 64;
  if (count_ > cause_count_ + kMostFramesAhead) cause_.clear();
  for (const LogLine& line : run_->take_log()) {
    if (!skips_damage_ && lost_data_.empty() && is_sign_of_damage(line)) lost_data_ = line.text;
    if (line.level == LogLine::Level::Error && cause_.empty()) {
      cause_ = line.text;
      cause_count_ = count_;
    }
  }
}

void VideoReader::fail_here(const std::string& otherwise) const {
  const std::string& cause = cause_.empty() ? lost_data_ : cause_;
  const std::string why =
      cause.empty() ? otherwise : explained(cause, count_ == 0 && !input_.is_file);
  if (count_ == 0) invalid("{}: cannot be read as a video: {}", input_.name, why);
  const bool is_damage = !skips_damage_ && (!cause.empty() || input_.is_cut);
  invalid("{}: the video {} after {} frame{}, at {:.2f} s: {}{}", input_.name,
          is_damage ? "is cut short or damaged" : "broke off", count_, count_ == 1 ? "" : "s",
          last_time_.value_or(0), why, is_damage ? " (--skip-damage reads what it can)" : "");
}

}  // namespace ferrule::vision
