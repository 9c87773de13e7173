#include "vision/drawing/painter.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

namespace ferrule::vision {
namespace {

/// 16 pixels, which are a whole number of vectors. Compilers vectorise a loop over one.
using PixelBlock = std::array<std::uint8_t, 16 * kChannels>;

PixelBlock block_of(Colour colour) {
  PixelBlock block;
  for (std::size_t i = 0; i < block.size(); i += kChannels) {
    std::memcpy(&block[i], colour.data(), kChannels);
  }
  return block;
}

std::uint8_t mixed(int ground, int ink, int coverage) {
  return static_cast<std::uint8_t>((ground * (255 - coverage) + ink * coverage + 127) / 255);
}

void tint_run(std::uint8_t* bytes, std::size_t count, const PixelBlock colours) {
  const auto halfway = [&](std::size_t i) {
    bytes[i] = static_cast<std::uint8_t>((bytes[i] + colours[i] + 1) >> 1);
  };
  for (; count >= colours.size(); count -= colours.size(), bytes += colours.size()) {
    for (std::size_t i = 0; i < colours.size(); ++i) halfway(i);
  }
  for (std::size_t i = 0; i < count; ++i) halfway(i);
}

/// The first byte that is not 0, or `end`.
const std::uint8_t* skip_zeros(const std::uint8_t* next, const std::uint8_t* end) {
  constexpr std::array<std::uint8_t, 16> kZeros = {};
  while (end - next >= std::ssize(kZeros) && std::memcmp(next, &kZeros, sizeof kZeros) == 0) {
    next += kZeros.size();
  }
  return std::find_if(next, end, [](std::uint8_t byte) { return byte != 0; });
}

}  // namespace

Shades shades_between(Colour ground, Colour ink) {
  Shades shades = {};
  for (int coverage = 0; coverage < std::ssize(shades); ++coverage) {
    for (std::size_t c = 0; c < kChannels; ++c) {
      shades[coverage][c] = mixed(ground[c], ink[c], coverage);
    }
  }
  return shades;
}

Painter::Painter(Picture& picture)
    : pixels_(picture.pixels().data()), size_(size_of(picture)), rasterizer_(size_) {}

std::uint8_t* Painter::at(int x, int y) const {
  return pixels_ + (static_cast<std::size_t>(y) * size_.width + x) * kChannels;
}

Rect Painter::clipped(int left, int top, Size size) const {
  const auto cut = [](std::int64_t start, int length, int most) {
    return static_cast<int>(std::clamp<std::int64_t>(start + length, 0, most));
  };
  const Rect rect = {cut(left, 0, size_.width), cut(top, 0, size_.height),
                     cut(left, size.width, size_.width), cut(top, size.height, size_.height)};
  return rect.left < rect.right && rect.top < rect.bottom ? rect : Rect{};
}

void Painter::fill(Rect rect, Colour colour) {
  rect = clipped(rect.left, rect.top, {rect.right - rect.left, rect.bottom - rect.top});
  const PixelBlock colours = block_of(colour);
  const std::size_t length = (rect.right - rect.left) * kChannels;
  for (int y = rect.top; y < rect.bottom; ++y) {
    std::uint8_t* row = at(rect.left, y);
    std::size_t i = 0;
    for (; i + colours.size() <= length; i += colours.size()) {
      std::memcpy(row + i, colours.data(), colours.size());
    }
    for (; i < length; i += kChannels) std::memcpy(row + i, colours.data(), kChannels);
  }
}

void Painter::fill_polygon(std::span<const Point> corners, Colour colour) {
  outline_.clear();
  add_polygon(outline_, corners);
  rasterizer_.fill(outline_, [this, colour](int x, int y, std::span<const std::uint8_t> coverage) {
    std::uint8_t* pixel = at(x, y);
    for (const int share : coverage) {
      for (const int ink : colour) {
        *pixel = mixed(*pixel, ink, share);
        ++pixel;
      }
    }
  });
}

void Painter::line(Point from, Point to, float width, Colour colour) {
  const float scale = width / 2 / std::hypot(to.x - from.x, to.y - from.y);
  const float x = (to.x - from.x) * scale;
  const float y = (to.y - from.y) * scale;
  fill_polygon(std::to_array<Point>({{from.x - x + y, from.y - y - x},
                                     {to.x + x + y, to.y + y - x},
                                     {to.x + x - y, to.y + y + x},
                                     {from.x - x - y, from.y - y + x}}),
               colour);
}

void Painter::dot(Point centre, float radius, Colour colour) {
  std::array<Point, 16> corners;
  for (std::size_t i = 0; i < corners.size(); ++i) {
    const float angle = 2 * std::numbers::pi_v<float> * static_cast<float>(i) / corners.size();
    corners[i] = {centre.x + radius * std::cos(angle), centre.y + radius * std::sin(angle)};
  }
  fill_polygon(corners, colour);
}

void Painter::tint(const Mask& mask, Colour colour) {
  const Rect rect = clipped(mask.left, mask.top, {mask.width, mask.height});
  const PixelBlock colours = block_of(colour);
  for (int y = rect.top; y < rect.bottom; ++y) {
    const std::uint8_t* const row =
        &mask.pixels[static_cast<std::size_t>(y - mask.top) * mask.width + (rect.left - mask.left)];
    const std::uint8_t* const end = row + (rect.right - rect.left);
    for (const std::uint8_t* run = skip_zeros(row, end); run != end;) {
      const auto* gap = static_cast<const std::uint8_t*>(std::memchr(run, 0, end - run));
      if (gap == nullptr) gap = end;
      tint_run(at(rect.left, y) + (run - row) * kChannels, (gap - run) * kChannels, colours);
      run = skip_zeros(gap, end);
    }
  }
}

void Painter::stamp(const Stencil& stencil, int left, int top, const Shades& shades) {
  const Rect rect = clipped(left, top, stencil.size);
  const int last = rect.right - rect.left - 1;
  for (int y = rect.top; y < rect.bottom; ++y) {
    const std::uint8_t* const coverage =
        &stencil.coverage[static_cast<std::size_t>(y - top) * stencil.size.width] +
        (rect.left - left);
    std::uint8_t* const row = at(rect.left, y);
    // One store for each pixel. The next pixel replaces the spare byte.
    for (int x = 0; x < last; ++x) std::memcpy(row + x * kChannels, &shades[coverage[x]], 4);
    std::memcpy(row + last * kChannels, &shades[coverage[last]], kChannels);
  }
}

}  // namespace ferrule::vision
