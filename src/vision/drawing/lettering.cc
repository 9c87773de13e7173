#include "vision/drawing/lettering.h"

#include <algorithm>
#include <cmath>

namespace ferrule::vision {
namespace {

Lettering::Raster rasterized(const TextLine& line, float em) {
  Outline outline;
  Box ink = {.right = line.width * em};
  for (const TextLine::Glyph& glyph : line.glyphs) {
    const auto placed = [&](Point point) {
      return Point{(glyph.place.x + point.x) * em, (glyph.place.y + point.y) * em};
    };
    for (const Edge& edge : *glyph.outline) {
      const Point point = outline.emplace_back(Edge{placed(edge.from), placed(edge.to)}).to;
      ink = {std::min(ink.left, point.x), std::min(ink.top, point.y), std::max(ink.right, point.x),
             std::max(ink.bottom, point.y)};
    }
  }

  // A broken font may reach any distance.
  const auto reach = [&](float pixels, float most_ems) {
    return static_cast<int>(std::ceil(std::clamp(pixels - 0.1F, 0.0F, most_ems * em)));
  };
  const int overhang = reach(-ink.left, 1);
  const int ascent = reach(-ink.top, 2);
  const Size size = {overhang + reach(ink.right, 100), ascent + reach(ink.bottom, 2)};
  for (Edge& edge : outline) {
    for (Point* point : {&edge.from, &edge.to}) {
      *point = {point->x + static_cast<float>(overhang), point->y + static_cast<float>(ascent)};
    }
  }
  Stencil stencil = {size, std::vector<std::uint8_t>(size.area())};
  Rasterizer(size).fill(outline, [&](int x, int y, std::span<const std::uint8_t> coverage) {
    std::ranges::copy(coverage, stencil.coverage.begin() + y * size.width + x);
  });
  return {std::move(stencil), ascent};
}

}  // namespace

Lettering::~Lettering() {
  for (const std::atomic<const Raster*>& raster : rasters_) delete raster.load();
}

const Lettering::Raster& Lettering::in_size(std::size_t size) const {
  const Raster* kept = rasters_[size].load();
  if (kept != nullptr) return *kept;
  auto made = std::make_unique<Raster>(rasterized(line_, static_cast<float>(kTextSizes[size])));
  return rasters_[size].compare_exchange_strong(kept, made.get()) ? *made.release() : *kept;
}

}  // namespace ferrule::vision
