#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ferrule/session.h"
#include "vision/placing.h"

namespace ferrule::vision {

/// Which of a detector's inputs and outputs is which.
struct Ports {
  /// Throws Unsupported unless they are those of some layout.
  explicit Ports(const ModelInfo& info);

  /// The inputs beside the pictures.
  Feeds other_feeds(std::span<const Placed> batch) const;

  /// How many pictures every run must have, if the model says.
  std::optional<std::int64_t> fixed_batch() const { return (*picture.shape)[0].size; }

  std::size_t box_outputs() const { return outputs.size() - (has_prototypes ? 1 : 0); }

  TensorInfo picture;  ///< Its shape has four axes.
  std::optional<TensorInfo> original_size;
  std::optional<TensorInfo> mask;

  /// The only one; or that and the masks' prototypes; or logits and pred_boxes; or boxes, scores
  /// and labels.
  std::vector<TensorInfo> outputs;
  bool has_prototypes;
};

}  // namespace ferrule::vision
