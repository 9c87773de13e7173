#include "vision/video/nut.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <string>
#include <string_view>

#include "base/errors.h"

namespace ferrule::vision {
namespace {

constexpr std::string_view kNutSignature("nut/multimedia container\0", 25);

// A packet starts with eight bytes, of which the first is 'N' and the second shows its kind.
constexpr std::string_view kMainHeader = "NM\x7A\x56\x1F\x5F\x04\xAD";
constexpr std::string_view kStreamHeader = "NS\x11\x40\x5B\xF2\xF9\xDB";
constexpr std::string_view kInfoPacket = "NI\xAB\x68\xB5\x96\xBA\x78";
constexpr std::string_view kSyncPoint = "NK\xE4\xAD\xEE\xCA\x45\x69";

// A frame's flags. All but the first say that its header has a field.
constexpr std::uint64_t kIsKeyFrame = 1;
constexpr std::uint64_t kHasTime = 8;
constexpr std::uint64_t kHasStream = 16;
constexpr std::uint64_t kHasSize = 32;
constexpr std::uint64_t kHasChecksum = 64;
constexpr std::uint64_t kHasPrefix = 1024;
constexpr std::uint64_t kHasFlags = 4096;

constexpr std::string_view kFrameRateKey = "r_frame_rate";
constexpr std::uint64_t kShortTimeBits = 7;
constexpr std::uint64_t kChecksumBytes = 4;

/// Thrown where the pipe ends.
struct EndOfStream {};

void expect_nut(bool holds) {
  if (!holds) fail(ErrorCode::Failed, "ffmpeg has sent something else than the video's frames");
}

/// Builds a header.
struct NutBytes {
  std::vector<std::uint8_t> all = {};

  NutBytes& raw(std::string_view text) {
    all.insert(all.end(), text.begin(), text.end());
    return *this;
  }

  /// Seven bits to a byte, the highest first.
  NutBytes& numbers(std::initializer_list<std::uint64_t> values) {
    for (const std::uint64_t value : values) {
      for (int shift = 63; shift > 0; shift -= 7) {
        if (value >> shift != 0) all.push_back(static_cast<std::uint8_t>(0x80 | value >> shift));
      }
      all.push_back(value & 0x7F);
    }
    return *this;
  }

  NutBytes& text(std::string_view text) { return numbers({text.size()}).raw(text); }

  NutBytes& with_checksum(const NutBytes& part) {
    std::uint32_t crc = 0;
    for (const std::uint8_t byte : part.all) {
      all.push_back(byte);
      crc ^= std::uint32_t{byte} << 24;
      for (int bit = 0; bit < 8; ++bit) crc = (crc << 1) ^ (crc >> 31) * 0x04C11DB7;
    }
    for (const int shift : {24, 16, 8, 0}) all.push_back(static_cast<std::uint8_t>(crc >> shift));
    return *this;
  }

  NutBytes& packet(std::string_view kind, const NutBytes& body) {
    return raw(kind).numbers({body.all.size() + kChecksumBytes}).with_checksum(body);
  }
};

}  // namespace

std::optional<double> NutReader::read(Picture& picture) try {
  if (position_ == 0) expect_nut(std::ranges::equal(bytes(kNutSignature.size()), kNutSignature));
  std::uint8_t code = byte();
  for (; code == 'N'; code = byte()) read_packet();
  read_frame(codes_[code], picture);
  return static_cast<double>(static_cast<std::int64_t>(ticks_)) * tick_;
} catch (const EndOfStream&) {
  return std::nullopt;
}

void NutReader::read_packet() {
  const auto kind = static_cast<char>(bytes(7)[0]);
  const std::uint64_t size = number();
  if (size > 4096) bytes(kChecksumBytes);
  const std::uint64_t end = position_ + size;
  if (kind == kMainHeader[1]) read_main_header();
  if (kind == kStreamHeader[1]) read_stream_header();
  if (kind == kInfoPacket[1]) read_info();
  if (kind == kSyncPoint[1]) ticks_ = number();
  bytes(end - position_);
}

void NutReader::read_main_header() {
  expect_nut(number() == 3 && number() == 1);  // The version, and the number of streams.
  number();
  expect_nut(number() == 1);  // Time bases.
  tick_ = static_cast<double>(number());
  tick_ /= static_cast<double>(number());

  // The codes come in runs whose sizes count up. A field that is left out keeps its value.
  FrameCode code;
  for (std::size_t index = 0; index < codes_.size();) {
    code.flags = number();
    const std::uint64_t fields = number();
    if (fields > 0) code.ticks = signed_number();
    if (fields > 1) code.size_unit = number();
    if (fields > 2) number();
    code.size_rest = fields > 3 ? number() : 0;
    if (fields > 4) number();
    std::uint64_t count = fields > 5 ? number() : code.size_unit - code.size_rest;
    if (fields > 6) number();
    if (fields > 7) code.prefix = number();
    expect_nut(fields <= 8);
    for (; count > 0 && index < codes_.size(); ++index) {
      if (index == 'N') continue;
      codes_[index] = code;
      ++code.size_rest;
      --count;
    }
  }
  for (std::uint64_t count = number(); count > 0; --count) prefixes_.push_back(bytes(number()));
}

void NutReader::read_stream_header() {
  expect_nut(number() == 0 && number() == 0);  // The first stream, of video.
  bytes(number());
  number();
  short_time_bits_ = number();
  expect_nut(short_time_bits_ < 16);
  for (int field = 0; field < 3; ++field) number();
  bytes(number());
  const auto small_number = [&] {
    return static_cast<int>(std::min<std::uint64_t>(number(), INT32_MAX));
  };
  format_.size = {small_number(), small_number()};
  const Size pixel = {small_number(), small_number()};
  if (pixel.area() != 0) format_.pixel_aspect = static_cast<double>(pixel.width) / pixel.height;
}

void NutReader::read_info() {
  for (int field = 0; field < 4; ++field) number();
  for (std::uint64_t count = number(); count > 0; --count) {
    const std::vector<std::uint8_t> key = bytes(number());
    if (signed_number() != -1) return;  // ffmpeg writes only text.
    const std::vector<std::uint8_t> value = bytes(number());
    if (!std::ranges::equal(key, kFrameRateKey)) continue;
    const std::string ratio(value.begin(), value.end());  // Such as "30000/1001".
    const char* const end = ratio.data() + ratio.size();
    int frames = 0;
    int seconds = 0;
    std::from_chars(std::min(std::from_chars(ratio.data(), end, frames).ptr + 1, end), end,
                    seconds);
    if (frames > 0 && seconds > 0) format_.frame_rate = static_cast<double>(frames) / seconds;
  }
}

void NutReader::read_frame(FrameCode code, Picture& picture) {
  const auto has = [&](std::uint64_t field) { return (code.flags & field) != 0; };
  if (has(kHasFlags)) code.flags ^= number();
  if (has(kHasStream)) number();
  if (has(kHasTime)) {
    // A short time is the lowest bits of one near the last.
    const std::uint64_t range = std::uint64_t{1} << short_time_bits_;
    const std::uint64_t coded = number();
    const std::uint64_t least = ticks_ - (range - 1) / 2;
    ticks_ = coded >= range ? coded - range : least + (coded - least) % range;
  } else {
    ticks_ += code.ticks;
  }
  const std::uint64_t size = code.size_rest + (has(kHasSize) ? number() * code.size_unit : 0);
  if (has(kHasPrefix)) code.prefix = number();
  if (has(kHasChecksum)) bytes(kChecksumBytes);

  if (size_of(picture) != format_.size) picture = Picture(format_.size.width, format_.size.height);
  const std::size_t prefix = size > 4096 ? 0 : code.prefix;
  expect_nut(size == picture.pixels().size() && prefix < prefixes_.size() &&
             prefixes_[prefix].size() <= size);
  std::ranges::copy(prefixes_[prefix], picture.pixels().begin());
  fill(picture.pixels().subspan(prefixes_[prefix].size()));
}

void NutReader::fill(std::span<std::uint8_t> bytes) {
  position_ += bytes.size();
  while (!bytes.empty()) {
    const std::size_t count = pipe_.read(bytes);
    if (count == 0) throw EndOfStream();
    bytes = bytes.subspan(count);
  }
}

std::uint8_t NutReader::byte() {
  std::uint8_t value = 0;
  fill({&value, 1});
  return value;
}

std::vector<std::uint8_t> NutReader::bytes(std::uint64_t count) {
  constexpr std::uint64_t kMostHeaderBytes = 1 << 20;
  expect_nut(count <= kMostHeaderBytes);
  std::vector<std::uint8_t> values(count);
  fill(values);
  return values;
}

std::uint64_t NutReader::number() {
  std::uint64_t value = 0;
  for (std::uint8_t part = 0x80; part >= 0x80;) {
    part = byte();
    value = value << 7 | (part & 0x7F);
  }
  return value;
}

/// 0, 1, -1, 2, -2 and so on.
std::int64_t NutReader::signed_number() {
  const std::uint64_t coded = number() + 1;
  const auto size = static_cast<std::int64_t>(coded / 2);
  return coded % 2 == 0 ? size : -size;
}

std::vector<std::uint8_t> nut_stream_header(const StreamFormat& format) {
  // These make whole numbers of the usual ratios.
  constexpr std::uint64_t kRateUnit = 1'001'000;
  constexpr std::uint64_t kAspectUnit = 55'440;
  const auto in_units = [](double value, std::uint64_t unit) {
    return static_cast<std::uint64_t>(std::llround(value * static_cast<double>(unit)));
  };
  NutBytes main;
  main.numbers({3, 1, 32'767, 1, 1, kTicksPerSecond});
  // One run of codes, whose frames have all fields, and then no prefixes.
  main.numbers({kIsKeyFrame | kHasTime | kHasSize | kHasChecksum, 6, 0, 1, 0, 0, 0, 255, 0});

  NutBytes stream;
  stream.numbers({0, 0}).text("I420").numbers({0, kShortTimeBits, kTicksPerSecond, 0, 0, 0});
  stream.numbers({static_cast<std::uint64_t>(format.size.width),
                  static_cast<std::uint64_t>(format.size.height),
                  in_units(format.pixel_aspect, kAspectUnit), kAspectUnit, 0});

  NutBytes info;
  info.numbers({1, 0, 0, 0, 1}).text(kFrameRateKey).numbers({2});
  info.text(ferrule::format("{}/{}", in_units(format.frame_rate, kRateUnit), kRateUnit));

  NutBytes header;
  header.raw(kNutSignature).packet(kMainHeader, main).packet(kStreamHeader, stream);
  return header.packet(kInfoPacket, info).all;
}

std::vector<std::uint8_t> nut_frame_header(std::uint64_t ticks, std::size_t size) {
  return NutBytes()
      .packet(kSyncPoint, NutBytes().numbers({ticks, 0}))
      .with_checksum(NutBytes().numbers({0, ticks + (1U << kShortTimeBits), size}))
      .all;
}

}  // namespace ferrule::vision
