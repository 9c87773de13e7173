#include "ferrule/picture.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/errors.h"
#include "vision/picture_file.h"
#include "vision/png.h"
#include "vision/stb_codecs.h"
#include "vision/whole_file.h"

namespace ferrule {
namespace vision {
namespace {

constexpr std::size_t kMaxPictureBytes = 1 << 30;

std::size_t checked_area(std::int64_t width, std::int64_t height) {
  if (std::min(width, height) < 1 || std::max(width, height) > Picture::kMaxSide) {
    invalid("expected a picture with sides of 1 to {} pixels, got {}x{}", Picture::kMaxSide, width,
            height);
  }
  return static_cast<std::size_t>(width * height);
}

/// Without Adobe's segment, stb would take four channels for YCbCr and one to ignore.
std::vector<std::uint8_t> marked_as_cmyk(std::span<const std::uint8_t> jpeg) {
  std::vector<std::uint8_t> marked = {0xFF, 0xD8, 0xFF, 0xEE, 0, 14, 'A', 'd', 'o',
                                      'b',  'e',  0,    100,  0, 0,  0,   0,   0};
  marked.insert(marked.end(), jpeg.begin() + 2, jpeg.end());
  return marked;
}

/// Undoes an EXIF orientation.
Picture upright(const std::uint8_t* stored, Size size, int orientation) {
  if (orientation == 1) return {size.width, size.height, {stored, size.area() * kChannels}};
  const auto is_one_of = [&](std::array<int, 4> some) {
    return std::ranges::count(some, orientation) != 0;
  };
  const bool transposed = is_one_of({5, 6, 7, 8});
  const bool from_right = is_one_of({2, 3, 7, 8});
  const bool from_bottom = is_one_of({3, 4, 6, 7});

  // The stored pixel that comes first, and the steps to the next column and row of stored pixels.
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
  std::uint8_t* out = picture.pixels().data();
  for (int y = 0; y < size.height; ++y) {
    for (int x = 0; x < size.width; ++x, out += kChannels) {
      std::memcpy(out, stored + (first + y * down + x * across) * kChannels, kChannels);
    }
  }
  return picture;
}

}  // namespace
}  // namespace vision

using vision::kChannels;

Picture::Picture(int width, int height)
    : width_(width), height_(height), pixels_(vision::checked_area(width, height) * kChannels) {}

Picture::Picture(int width, int height, std::span<const std::uint8_t> pixels, int channels)
    : width_(width), height_(height) {
  const std::size_t area = vision::checked_area(width, height);
  if (channels < 1 || channels > 4) invalid("expected 1 to 4 channels, got {}", channels);
  if (pixels.size() != area * channels) {
    invalid("expected {} bytes for {}x{} pixels of {} channels, got {}", area * channels, width,
            height, channels, pixels.size());
  }
  if (channels == 3) {
    pixels_.assign(pixels.begin(), pixels.end());
    return;
  }
  pixels_.resize(area * kChannels);
  for (std::size_t i = 0; i < area; ++i) {
    for (std::size_t channel = 0; channel < kChannels; ++channel) {
      pixels_[i * kChannels + channel] = pixels[i * channels + (channels < 3 ? 0 : channel)];
    }
  }
}

Picture Picture::decode(std::span<const std::byte> file) {
  if (file.size() > vision::kMaxPictureBytes) {
    invalid("expected at most {} bytes, got {}", vision::kMaxPictureBytes, file.size());
  }
  const std::span bytes(reinterpret_cast<const std::uint8_t*>(file.data()), file.size());
  const vision::PictureFile facts = vision::examine(bytes);
  vision::checked_area(facts.width, facts.height);
  const vision::Decoded decoded = facts.unmarked_cmyk
                                      ? vision::decode_pixels(vision::marked_as_cmyk(bytes))
                                      : vision::decode_pixels(bytes);
  if (!decoded.pixels) {
    invalid("the {} file is damaged, or there is no memory for its {}x{} pixels", facts.format,
            facts.width, facts.height);
  }
  return vision::upright(decoded.pixels.get(), decoded.size, facts.orientation);
}

Picture Picture::load(const std::filesystem::path& path) {
  return vision::parse_file(path, vision::kMaxPictureBytes, decode);
}

std::vector<std::byte> Picture::encode(PictureFormat format) const {
  return format == PictureFormat::Jpeg ? vision::encode_jpeg(*this) : vision::encode_png(*this);
}

}  // namespace ferrule
