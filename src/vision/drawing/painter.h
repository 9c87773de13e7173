#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "ferrule/detection.h"
#include "ferrule/picture.h"
#include "vision/drawing/outline.h"
#include "vision/size.h"

namespace ferrule::vision {

using Colour = std::array<std::uint8_t, kChannels>;

/// Whole pixels, without the column `right` and the row `bottom`.
struct Rect {
  int left = 0;
  int top = 0;
  int right = 0;
  int bottom = 0;
};

/// How much ink each pixel gets, from 0 to 255, in rows.
struct Stencil {
  Size size;
  std::vector<std::uint8_t> coverage;
};

/// The colour for each coverage, from the ground's to the ink's. An entry has a spare byte.
using Shades = std::array<std::array<std::uint8_t, 4>, 256>;
Shades shades_between(Colour ground, Colour ink);

/// Paints on a picture, and leaves out what lies beyond its edges. For one thread.
class Painter {
 public:
  explicit Painter(Picture& picture);

  Size size() const { return size_; }

  void fill(Rect rect, Colour colour);

  /// These two are antialiased. A line has square ends, which reach half its width further.
  void line(Point from, Point to, float width, Colour colour);
  void dot(Point centre, float radius, Colour colour);

  /// Mixes the covered pixels half and half with `colour`. The mask's pixels must fill its window.
  void tint(const Mask& mask, Colour colour);

  /// Replaces the pixels from (`left`, `top`) on.
  void stamp(const Stencil& stencil, int left, int top, const Shades& shades);

 private:
  std::uint8_t* at(int x, int y) const;
  Rect clipped(int left, int top, Size size) const;
  void fill_polygon(std::span<const Point> corners, Colour colour);

  std::uint8_t* pixels_;
  Size size_;
  Rasterizer rasterizer_;
  Outline outline_;
};

}  // namespace ferrule::vision
