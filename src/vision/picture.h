#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <vector>

namespace ferrule::vision {

/// Red, green and blue.
using Colour = std::array<std::uint8_t, 3>;

/// The longest side of a picture, which keeps its size in bytes within an int.
inline constexpr int kMaxSide = 1 << 14;

struct Size {
  int width = 0;
  int height = 0;

  bool operator==(const Size&) const = default;
};

/// Pixels in rows, from the top left.
class Picture {
 public:
  /// Throws unless both sides are from 1 to kMaxSide.
  explicit Picture(Size size, Colour colour = {});

  /// Reads a JPEG, PNG or BMP file, as it is stored: EXIF orientation is not applied.
  static Picture load(const std::filesystem::path& path);

  void save_png(const std::filesystem::path& path) const;

  Size size() const { return size_; }
  Colour& at(int x, int y) { return pixels_[index(x, y)]; }
  const Colour& at(int x, int y) const { return pixels_[index(x, y)]; }

 private:
  std::size_t index(int x, int y) const { return static_cast<std::size_t>(y) * size_.width + x; }

  Size size_;
  std::vector<Colour> pixels_;
};

}  // namespace ferrule::vision
