#include "vision/drawing/outline.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace ferrule::vision {
namespace {

constexpr float kFarthest = 1 << 20;

/// The pixel that a place lies in, or the nearest from 0 to `most`.
int pixel_at(float place, int most) { return std::clamp(static_cast<int>(place), 0, most); }

}  // namespace

void add_polygon(Outline& outline, std::span<const Point> corners) {
  for (std::size_t i = 0; i < corners.size(); ++i) {
    outline.push_back({corners[i], corners[(i + 1) % corners.size()]});
  }
}

Rasterizer::Rasterizer(Size area) : area_(area), steps_(area.width + 2), coverage_(area.width) {}

void Rasterizer::add(float left, float right, float height) {
  // A piece covers what is right of it: a part of its own pixel, and all of the later ones.
  const auto add_piece = [&](int x, float middle, float piece_height) {
    const float beyond = piece_height * std::clamp(middle - static_cast<float>(x), 0.0F, 1.0F);
    steps_[x] += piece_height - beyond;
    steps_[x + 1] += beyond;
  };
  const int first = pixel_at(left, area_.width);
  const int last = pixel_at(right, area_.width);
  if (first == last && left >= 0) return add_piece(first, (left + right) / 2, height);
  if (right <= 0) return add_piece(0, 0, height);

  const float slope = height / (right - left);
  if (left < 0) add_piece(0, 0, slope * -left);
  for (int x = first; x <= last; ++x) {
    const float from = std::max(left, static_cast<float>(x));
    const float to = std::min(right, static_cast<float>(x + 1));
    add_piece(x, (from + to) / 2, slope * (to - from));
  }
}

void Rasterizer::fill(std::span<const Edge> outline, const TakeRow& take) {
  float top = kFarthest;
  float bottom = -kFarthest;
  for (const Edge& edge : outline) {
    for (const Point& point : {edge.from, edge.to}) {
      if (!(std::abs(point.x) < kFarthest && std::abs(point.y) < kFarthest)) return;
      top = std::min(top, point.y);
      bottom = std::max(bottom, point.y);
    }
  }

  for (int y = pixel_at(top, area_.height); y < pixel_at(bottom + 1, area_.height); ++y) {
    int first = area_.width;
    int last = 0;
    for (const auto& [from, to] : outline) {
      const auto in_row = [row = static_cast<float>(y)](float place) {
        return std::min(std::max(place, row), row + 1);
      };
      const float enters = in_row(from.y);
      const float leaves = in_row(to.y);
      if (enters == leaves) continue;
      const auto x_at = [&, from = from, to = to](float place) {
        return from.x + (to.x - from.x) * ((place - from.y) / (to.y - from.y));
      };
      const auto [left, right] = std::minmax({x_at(enters), x_at(leaves)});
      add(left, right, leaves - enters);
      first = std::min(first, pixel_at(left, area_.width));
      last = std::max(last, pixel_at(right, area_.width));
    }
    if (first > last) continue;

    const int end = std::min(last + 1, area_.width);
    float covered = 0;
    for (int x = first; x < end; ++x) {
      covered += std::exchange(steps_[x], 0.0F);
      coverage_[x] = static_cast<std::uint8_t>(std::min(255.0F, std::abs(covered) * 256));
    }
    steps_[end] = steps_[end + 1] = 0;
    take(first, y, std::span(coverage_).subspan(first, end - first));
  }
}

}  // namespace ferrule::vision
