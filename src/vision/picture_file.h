#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace ferrule::vision {

/// What a file's headers say about it.
struct PictureFile {
  std::string_view format;  ///< "JPEG", "PNG" or "BMP".
  std::int64_t width = 0;
  std::int64_t height = 0;
  int orientation = 1;         ///< As EXIF counts them, from 1 to 8.
  bool unmarked_cmyk = false;  ///< A JPEG of four channels that lacks Adobe's segment.
};

/// Walks the file's structure, and throws InvalidArgument with the cause unless it is whole. The
/// decoder says nothing of causes, and takes some damage for pixels.
PictureFile examine(std::span<const std::uint8_t> file);

}  // namespace ferrule::vision
