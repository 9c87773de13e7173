#pragma once

#include "vision/size.h"

/// The two ways in which detectors' training pictures are scaled.
namespace ferrule::vision {

/// Each pixel is a blend of the nearest four, rounded as OpenCV's INTER_LINEAR rounds it.
Picture resize_bilinear(const Picture& picture, Size size);

/// When shrinking, each pixel is a blend of all that it covers, as with Pillow's BILINEAR. Only
/// the middle of the result, of size `kept`, is made.
Picture resize_antialiased(const Picture& picture, Size size, Size kept);

}  // namespace ferrule::vision
