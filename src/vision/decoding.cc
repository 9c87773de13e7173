#include "vision/decoding.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "base/errors.h"
#include "base/shape.h"
#include "vision/candidates.h"
#include "vision/floats.h"
#include "vision/masks.h"

namespace ferrule::vision {
namespace {

constexpr std::size_t kBestClasses = 5;

std::vector<Candidate> survivors(std::span<const Tensor> outputs, Layout layout, const Head& head,
                                 Size picture, const DetectorOptions& options) {
  if (layout == Layout::Classes) {
    return best_of(read_candidates(layout, outputs, picture, -INFINITY, head),
                   std::min(options.max_boxes, kBestClasses));
  }
  const std::vector<Candidate> all =
      read_candidates(layout, outputs, picture, options.confidence, head);
  if (layout != Layout::YoloV5 && layout != Layout::YoloV8) {
    return best_of(all, options.max_boxes);
  }
  if (head.task != Task::Obb) return suppress(all, options.iou, options.max_boxes);
  const std::span<const float> angles = outputs[0].data<float>().last(outputs[0].shape()[2]);
  return suppress_rotated(all, angles, options.iou, options.max_boxes);
}

std::vector<Keypoint> keypoints_of(std::span<const float> numbers, std::size_t point_size,
                                   const Placing& placing) {
  std::vector<Keypoint> points;
  for (std::size_t i = 0; i < numbers.size(); i += point_size) {
    const auto [x, y] = placing.restore(Point{numbers[i], numbers[i + 1]});
    points.push_back({x, y, point_size == 3 ? numbers[i + 2] : 1});
    expect_scores({&points.back().score, 1});
  }
  return points;
}

/// Takes them off the end of the outputs.
Tensor take_prototypes(std::vector<Tensor>& outputs, const Head& head) {
  Tensor prototypes = std::move(outputs.back());
  outputs.pop_back();
  const Shape& shape = prototypes.shape();
  if (shape.size() != 4 || shape[1] != head.extras || prototypes.size() == 0) {
    unsupported("expected prototypes [1, {}, height, width], got {}", head.extras,
                describe(prototypes));
  }
  return as_float32(prototypes);
}

}  // namespace

std::vector<Detection> decode_outputs(std::vector<Tensor> outputs, Layout layout, const Head& head,
                                      const Placing& placing, const DetectorOptions& options) {
  const Tensor prototypes = head.task == Task::Segment ? take_prototypes(outputs, head) : Tensor();
  outputs[0] = as_float32(outputs[0]);
  const bool is_guessed = options.task.empty() && options.layout.empty() && options.names.empty();
  if (layout == Layout::YoloV8 && head.task == Task::Detect && is_guessed) {
    expect_no_angles(outputs[0]);
  }

  std::vector<Detection> found;
  for (const Candidate& candidate : survivors(outputs, layout, head, placing.picture(), options)) {
    const std::vector<float> extras = extras_of(candidate, layout, outputs[0], head);
    if (!std::ranges::all_of(extras, [](float value) { return std::isfinite(value); })) continue;
    const auto name = options.names.find(candidate.label);
    Detection each{
        is_yolo(layout) ? placing.restore(candidate.box) : candidate.box, candidate.score,
        candidate.label,
        name == options.names.end() ? format("class {}", candidate.label) : name->second};
    if (head.task == Task::Pose) {
      each.keypoints = keypoints_of(extras, head.point_size, placing);
    } else if (head.task == Task::Obb) {
      each.rotated_box = placing.restore(turned(candidate.box, extras[0]));
      each.box = upright_round(*each.rotated_box);
    } else if (head.task == Task::Segment) {
      each.mask = mask_of(prototypes, extras, each.box, placing);
      if (std::ranges::find(each.mask->pixels, 1) == each.mask->pixels.end()) continue;
    }
    found.push_back(std::move(each));
  }
  return found;
}

}  // namespace ferrule::vision
