#pragma once

#include "ferrule/tensor.h"
#include "vision/boxes.h"
#include "vision/picture.h"

namespace ferrule::vision {

/// How a picture fits a model's input: as large as its proportions allow, centred on grey. The
/// rounding is that of ultralytics, with which YOLO models are trained.
class Letterbox {
 public:
  Letterbox(Size picture, Size canvas);

  /// float32 [1, 3, height, width]: red, green and blue from 0 to 1.
  Tensor fit(const Picture& picture) const;

  /// A box on the canvas as one on the picture, cut at its edges.
  Box restore(const Box& box) const;

 private:
  Size picture_;
  Size canvas_;
  Size scaled_;
  int left_;
  int top_;
};

}  // namespace ferrule::vision
