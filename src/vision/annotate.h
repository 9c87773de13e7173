#pragma once

#include <string_view>

#include "vision/boxes.h"
#include "vision/picture.h"

namespace ferrule::vision {

/// Outlines a detection in its class's colour, under a tag with `name` and the score. The box must
/// lie within the picture. The font has only ASCII, and shows '?' for the rest.
void annotate(Picture& picture, const Detection& detection, std::string_view name);

}  // namespace ferrule::vision
