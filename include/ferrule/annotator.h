#pragma once

#include <span>

#include "ferrule/detection.h"
#include "ferrule/export.h"
#include "ferrule/picture.h"

namespace ferrule {

/// Draws each detection with its name and score. The first detection's tag lies on top.
FERRULE_API void annotate(Picture& picture, std::span<const Detection> detections);

}  // namespace ferrule
