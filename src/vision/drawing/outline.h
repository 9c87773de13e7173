#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "ferrule/detection.h"
#include "vision/size.h"

namespace ferrule::vision {

struct Edge {
  Point from;
  Point to;
};

/// The edges of closed polygons, in any order. A hole winds the other way than what is round it.
using Outline = std::vector<Edge>;

void add_polygon(Outline& outline, std::span<const Point> corners);

/// Takes how much of each pixel is covered, from 0 to 255, in row `y` from column `x` on.
using TakeRow = std::function<void(int x, int y, std::span<const std::uint8_t> coverage)>;

/// Fills outlines with antialiasing, within an area that starts at the origin. For one thread.
class Rasterizer {
 public:
  explicit Rasterizer(Size area);

  /// An outline with a NaN, or a point over a million pixels away, covers nothing.
  void fill(std::span<const Edge> outline, const TakeRow& take);

 private:
  /// Adds the part of an edge that lies in one row. `height` is negative if it goes up.
  void add(float left, float right, float height);

  Size area_;
  std::vector<float> steps_;  ///< From each pixel's coverage to the next one's. 0 between rows.
  std::vector<std::uint8_t> coverage_;
};

}  // namespace ferrule::vision
