#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "ferrule/export.h"

namespace ferrule {

enum class PictureFormat { Png, Jpeg };

/// Pixels of red, green and blue bytes, in rows from the top left.
///
/// A value: copies have their own pixels. Any number of threads may read one. One that has been
/// moved from may only be assigned to or destroyed.
class FERRULE_API Picture {
 public:
  /// A side has from 1 to this many pixels.
  static constexpr int kMaxSide = 1 << 14;

  /// A black picture.
  Picture(int width, int height);

  /// A copy of dense rows whose pixels have `channels` bytes: grey, grey and alpha, RGB, or RGBA.
  /// Alpha is dropped.
  Picture(int width, int height, std::span<const std::uint8_t> pixels, int channels = 3);

  /// Decodes a JPEG, PNG, WebP or BMP file of up to 1 GiB, and turns it as its EXIF orientation
  /// says. Throws InvalidArgument for a damaged file, another format, or several frames.
  static Picture decode(std::span<const std::byte> file);

  /// The same from a path, which errors then name. Throws NotFound if it cannot be read.
  static Picture load(const std::filesystem::path& path);

  /// The contents of a file. A JPEG has quality 90.
  std::vector<std::byte> encode(PictureFormat format) const;

  int width() const noexcept { return width_; }
  int height() const noexcept { return height_; }
  std::span<std::uint8_t> pixels() noexcept { return pixels_; }
  std::span<const std::uint8_t> pixels() const noexcept { return pixels_; }

 private:
  int width_;
  int height_;
  std::vector<std::uint8_t> pixels_;
};

}  // namespace ferrule
