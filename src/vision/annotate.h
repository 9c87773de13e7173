#pragma once

#include <string_view>

#include "vision/boxes.h"
#include "vision/picture.h"

namespace ferrule::vision {

/// Outlines a detection in its class's colour. Here and below, its box must lie within the picture.
void draw_box(Picture& picture, const Detection& detection);

/// Writes `name` and the score above the box. The font has only ASCII, and shows '?' for the rest.
void draw_tag(Picture& picture, const Detection& detection, std::string_view name);

}  // namespace ferrule::vision
