#pragma once

#include <cstdint>
#include <span>

#include "ferrule/detector.h"
#include "ferrule/tensor.h"
#include "vision/size.h"

namespace ferrule::vision {

/// How a family of models takes its pictures.
struct Canvas {
  enum class Fit {
    Letterbox,    ///< As large as its proportions allow, centred on grey.
    Stretch,      ///< To the canvas's size.
    ShorterSide,  ///< Its shorter side is the canvas's, unless the longer would pass 1333/800 of
                  ///< that.
    Crop,  ///< It covers a square canvas, and loses both its ends. Another canvas stretches it.
  };

  Size size;
  Fit fit = Fit::Stretch;
  int stride = 0;  ///< If not 0, a letterbox loses as many multiples of this of its grey as it can.
  bool antialias = false;
  bool standardise = false;  ///< With ImageNet's means and deviations.
};

/// What a model is fed for each byte of red, then of green and of blue: [768] in float32 or
/// float16.
Tensor all_levels(DataType type, bool standardise);

/// Where a picture of some size lies on a canvas, rounded as in the family's training.
class Placing {
 public:
  Placing(Size picture, const Canvas& canvas);

  /// The canvas's, for this picture.
  Size size() const { return canvas_.size; }

  Size picture() const { return picture_; }

  /// The part of the canvas that is not grey.
  Box covered() const;

  /// Fills the canvas, whose pixels lie as a Picture's do.
  void paint(const Picture& picture, std::span<std::uint8_t> pixels) const;

  /// Fills [1, 3, height, width] of float32 or float16 with red, green and blue over 255.
  void fill_planes(const Picture& picture, Tensor planes) const;

  /// From a letterbox's pixels to the picture's. All but a rotated box are cut at its edges.
  Point restore(Point point) const;
  Box restore(const Box& box) const;
  RotatedBox restore(const RotatedBox& box) const;

 private:
  Picture resized(const Picture& picture) const;

  template <class T>
  void fill_with(const Picture& scaled, std::span<T> planes) const;

  Size picture_;
  Canvas canvas_;
  Size scaled_;
  Size uncropped_;
  int left_ = 0;
  int top_ = 0;
};

/// A picture of a batch, in which all canvases have one size.
struct Placed {
  const Picture* picture;
  Placing placing;
};

/// [pictures, 3, height, width], as `fill_planes` makes them.
Tensor planes_of(std::span<const Placed> batch, DataType type);

/// A view of one picture's part of a batch, whose first axis is 1.
Tensor part_of(const Tensor& batch, std::size_t picture);

}  // namespace ferrule::vision
