#pragma once

#include <cstddef>

#include "ferrule/picture.h"

namespace ferrule::vision {

/// The bytes of a Picture's pixel.
inline constexpr std::size_t kChannels = 3;

struct Size {
  int width = 0;
  int height = 0;

  std::size_t area() const { return static_cast<std::size_t>(width) * height; }
  bool operator==(const Size&) const = default;
};

inline Size size_of(const Picture& picture) { return {picture.width(), picture.height()}; }

}  // namespace ferrule::vision
