#pragma once

#include <cstdint>
#include <vector>

#include "vision/size.h"

namespace ferrule::vision {

inline Size even(Size size) { return {size.width + size.width % 2, size.height + size.height % 2}; }

/// Makes `planes` the picture's Y, U and V, as BT.709 has them, with one U and V for each two by
/// two pixels. An odd side's last pixels are repeated. These are half the bytes to send to ffmpeg,
/// whose own conversion is several times slower.
void to_yuv420(const Picture& picture, std::vector<std::uint8_t>& planes);

}  // namespace ferrule::vision
