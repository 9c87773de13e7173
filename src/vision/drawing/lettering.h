#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <memory>
#include <vector>

#include "vision/drawing/outline.h"
#include "vision/drawing/painter.h"

namespace ferrule::vision {

/// A line of text, in ems from the left end of its baseline. As in a picture, y grows downwards.
struct TextLine {
  struct Glyph {
    std::shared_ptr<const Outline> outline;
    Point place;
  };

  std::vector<Glyph> glyphs;
  float width = 0;
};

/// The pixels to an em in which text is drawn.
inline constexpr auto kTextSizes =
    std::to_array<int>({14, 16, 18, 21, 24, 28, 34, 42, 54, 70, 90, 120, 160, 220});

/// A line of text that keeps its pixels in each size that was asked for. Any number of threads may
/// use one, and it takes no lock.
class Lettering {
 public:
  struct Raster {
    Stencil stencil;
    int ascent = 0;  ///< The rows above the baseline.
  };

  explicit Lettering(TextLine line) : line_(std::move(line)) {}
  ~Lettering();

  /// `size` is an index of kTextSizes.
  const Raster& in_size(std::size_t size) const;

 private:
  TextLine line_;
  mutable std::array<std::atomic<const Raster*>, kTextSizes.size()> rasters_ = {};
};

}  // namespace ferrule::vision
