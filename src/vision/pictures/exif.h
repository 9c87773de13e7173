#pragma once

#include <string_view>

#include "ferrule/picture.h"

namespace ferrule::vision {

inline constexpr std::string_view kExifSignature("Exif\0\0", 6);

/// Turns a picture as the orientation in its EXIF block says. An empty or broken block leaves it as
/// it is stored, as viewers do.
Picture upright(Picture stored, std::string_view exif);

}  // namespace ferrule::vision
