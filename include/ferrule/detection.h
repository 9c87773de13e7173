#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ferrule/export.h"

/// What a Detector finds. All places are in a picture's pixels, where the first pixel reaches from
/// 0 to 1.
namespace ferrule {

/// By index, in UTF-8.
using ClassNames = std::map<int, std::string>;

struct Point {
  float x = 0;
  float y = 0;
};

struct Box {
  float left = 0;
  float top = 0;
  float right = 0;
  float bottom = 0;
};

struct Keypoint {
  float x = 0;
  float y = 0;
  float score = 1;  ///< How likely it is to be in view. 1 if the model does not say.
};

/// The pixels that an object covers, within a window of the picture. It covers none outside.
struct Mask {
  int left = 0;
  int top = 0;
  int width = 0;
  int height = 0;
  std::vector<std::uint8_t> pixels = {};  ///< The window's rows: 1 if covered, or else 0.
};

struct FERRULE_API RotatedBox {
  float x = 0;  ///< Of the centre.
  float y = 0;
  float width = 0;
  float height = 0;
  float angle = 0;  ///< In radians, clockwise as the picture is shown.

  /// In their order round the box.
  std::array<Point, 4> corners() const noexcept;
};

/// Later releases add fields at the end.
struct Detection {
  Box box;  ///< Of a rotated box, the upright one round it. Of a class, the whole picture.
  float score = 0;
  int label = 0;          ///< The index of its class.
  std::string name = {};  ///< The name of its class, or else such as "class 7".

  std::vector<Keypoint> keypoints = {};        ///< From a model of poses.
  std::optional<Mask> mask = {};               ///< From a model of segments.
  std::optional<RotatedBox> rotated_box = {};  ///< From a model of rotated boxes.
};

}  // namespace ferrule
