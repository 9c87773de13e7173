#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ferrule/session.h"
#include "vision/size.h"

namespace ferrule::vision {

/// Which of a detector's inputs and outputs is which.
struct Ports {
  /// Throws Unsupported unless they are those of some layout.
  explicit Ports(const ModelInfo& info);

  /// The inputs beside a picture of size `original` that lies on a canvas.
  Feeds other_feeds(Size canvas, Size original) const;

  TensorInfo picture;  ///< Its shape has four axes.
  std::optional<TensorInfo> original_size;
  std::optional<TensorInfo> mask;

  /// The only one; or logits and pred_boxes; or boxes, scores and labels.
  std::vector<TensorInfo> outputs;
};

}  // namespace ferrule::vision
