#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "ferrule/session.h"
#include "vision/boxes.h"
#include "vision/picture.h"

namespace ferrule::vision {

struct DetectorOptions {
  float confidence = 0.25F;  ///< A box must score above this.
  float iou = 0.7F;          ///< Of two boxes of one class that overlap by more, the better stays.
  std::size_t max_boxes = 300;

  /// The side of an input whose size the model leaves open. 0 means the size in its metadata, or
  /// else 640.
  int side = 0;
};

/// Finds objects with a model of YOLOv8's layout. Immutable: any number of threads may use it.
class Detector {
 public:
  /// Throws Unsupported unless the model's one input is a picture.
  explicit Detector(const Session& session, const DetectorOptions& options = {});

  /// In the picture's own pixels, the best first.
  std::vector<Detection> detect(const Picture& picture) const;

  /// What the model's metadata calls a class, or else "class 7".
  std::string class_name(int label) const;

 private:
  Session session_;
  DetectorOptions options_;
  Size canvas_;
  std::map<int, std::string> names_;
};

}  // namespace ferrule::vision
