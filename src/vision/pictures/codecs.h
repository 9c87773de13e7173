#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/errors.h"
#include "ferrule/picture.h"

namespace ferrule::vision {

inline constexpr std::string_view kJpegSignature = "\xFF\xD8";
inline constexpr std::string_view kPngSignature = "\x89PNG\r\n\x1A\n";

/// Each takes a whole file of its format, and gives the picture upright or throws InvalidArgument.
Picture decode_bmp(std::string_view file);
Picture decode_jpeg(std::string_view file);
Picture decode_png(std::string_view file);
Picture decode_webp(std::string_view file);

std::vector<std::byte> encode_jpeg(const Picture& picture);
std::vector<std::byte> encode_png(const Picture& picture);

/// The pixels of a picture of that size. Throws InvalidArgument past the limit.
std::size_t checked_area(std::int64_t width, std::int64_t height);

[[noreturn]] inline void cut_short(std::string_view format) {
  invalid("the {} file is cut short", format);
}

[[noreturn]] inline void damaged(std::string_view format, std::string_view cause) {
  invalid("the {} file is damaged: {}", format, cause);
}

/// `ferrule detect` knows a video by these words.
[[noreturn]] inline void several_frames(std::string_view format) {
  invalid("expected one picture, got a {} file of several frames", format);
}

}  // namespace ferrule::vision
