#include "vision/pictures/exif.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "vision/pictures/bytes.h"
#include "vision/size.h"

namespace ferrule::vision {
namespace {

/// From 1 to 8.
int exif_orientation(std::string_view tiff) {
  constexpr std::uint32_t kOrientationTag = 0x0112;
  constexpr std::uint32_t kLongType = 4;
  constexpr std::uint64_t kEntrySize = 12;
  if (tiff.starts_with(kExifSignature)) tiff.remove_prefix(kExifSignature.size());
  const auto number = [&](std::uint64_t offset, std::size_t width) {
    return number_at(tiff, offset, width, tiff.starts_with("MM"));
  };
  const std::uint64_t directory = number(4, 4);
  for (std::uint32_t i = 0; i < number(directory, 2); ++i) {
    const std::uint64_t entry = directory + 2 + i * kEntrySize;
    if (number(entry, 2) != kOrientationTag) continue;
    const std::uint32_t value = number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
    if (value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return 1;
}

}  // namespace

Picture upright(Picture stored, std::string_view exif) {
  const int orientation = exif_orientation(exif);
  if (orientation == 1) return stored;
  const auto is_one_of = [&](std::array<int, 4> some) {
    return std::ranges::count(some, orientation) != 0;
  };
  const bool transposed = is_one_of({5, 6, 7, 8});
  const bool from_right = is_one_of({2, 3, 7, 8});
  const bool from_bottom = is_one_of({3, 4, 6, 7});

  // The stored pixel that comes first, and the steps to the next column and row of stored pixels.
  Size size = size_of(stored);
  const std::ptrdiff_t width = size.width;
  const std::ptrdiff_t first =
      (from_right ? width - 1 : 0) + (from_bottom ? (size.height - 1) * width : 0);
  std::ptrdiff_t across = from_right ? -1 : 1;
  std::ptrdiff_t down = from_bottom ? -width : width;
  if (transposed) {
    std::swap(across, down);
    std::swap(size.width, size.height);
  }
  Picture picture(size.width, size.height);
  const std::uint8_t* in = stored.pixels().data();
  std::uint8_t* out = picture.pixels().data();
  for (int y = 0; y < size.height; ++y) {
    for (int x = 0; x < size.width; ++x, out += kChannels) {
      std::memcpy(out, in + (first + y * down + x * across) * kChannels, kChannels);
    }
  }
  return picture;
}

}  // namespace ferrule::vision
