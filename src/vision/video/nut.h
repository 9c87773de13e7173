#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "vision/size.h"
#include "vision/video/pipe.h"

/// NUT is ffmpeg's own container. Of those that carry raw frames through a pipe, it alone keeps
/// their exact times and holds none back. This is as much of it as one such stream needs.
namespace ferrule::vision {

/// The usual frame rates, NTSC's too, are whole numbers of these.
inline constexpr int kTicksPerSecond = 120'000;

struct StreamFormat {
  Size size;
  double frame_rate = 25;
  double pixel_aspect = 1;
};

/// Reads what ffmpeg writes for one stream of RGB frames.
class NutReader {
 public:
  explicit NutReader(const Pipe& pipe) : pipe_(pipe) {}

  /// The frame's time in seconds, or none where the stream ends or breaks off. Throws for other
  /// bytes than ffmpeg's.
  std::optional<double> read(Picture& picture);

  /// Known from the first frame on.
  const StreamFormat& format() const { return format_; }

 private:
  /// What a frame's first byte stands for.
  struct FrameCode {
    std::uint64_t flags = 0;
    std::int64_t ticks = 0;  ///< Since the last frame.
    std::uint64_t size_unit = 1;
    std::uint64_t size_rest = 0;
    std::uint64_t prefix = 0;
  };

  void read_packet();
  void read_main_header();
  void read_stream_header();
  void read_info();
  void read_frame(FrameCode code, Picture& picture);

  void fill(std::span<std::uint8_t> bytes);
  std::uint8_t byte();
  std::vector<std::uint8_t> bytes(std::uint64_t count);
  std::uint64_t number();
  std::int64_t signed_number();

  const Pipe& pipe_;
  std::uint64_t position_ = 0;
  StreamFormat format_;
  std::array<FrameCode, 256> codes_;
  std::vector<std::vector<std::uint8_t>> prefixes_{1};  // Left out of small frames.
  double tick_ = 0;
  std::uint64_t short_time_bits_ = 0;
  std::uint64_t ticks_ = 0;
};

/// What comes before all frames of planar YUV 4:2:0.
std::vector<std::uint8_t> nut_stream_header(const StreamFormat& format);

/// What comes before each frame's bytes.
std::vector<std::uint8_t> nut_frame_header(std::uint64_t ticks, std::size_t size);

}  // namespace ferrule::vision
