#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include "vision/size.h"

namespace ferrule::vision::samples {

using Colour = std::array<std::uint8_t, 3>;
constexpr Colour kWhite = {255, 255, 255};
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

inline Picture plain(Size size, Colour colour) {
  Picture picture(size.width, size.height);
  for (std::size_t i = 0; i < picture.pixels().size(); ++i) picture.pixels()[i] = colour[i % 3];
  return picture;
}

inline Colour colour_at(const Picture& picture, std::size_t x, std::size_t y) {
  const auto pixel = picture.pixels().subspan((y * picture.width() + x) * 3);
  return {pixel[0], pixel[1], pixel[2]};
}

}  // namespace ferrule::vision::samples
