#include "vision/yolo.h"

#include <cmath>
#include <string>

#include "ferrule/error.h"
#include "ferrule/model_info.h"

namespace ferrule::vision {
namespace {

constexpr std::int64_t kBoxRows = 4;

void check_layout(const Tensor& output, std::size_t classes) {
  const Shape& shape = output.shape();
  if (output.type() == DataType::Float32 && shape.size() == 3 && shape[0] == 1) {
    // The other layouts have a row for each box, and so more rows than columns.
    const std::int64_t scores = shape[1] - kBoxRows;
    const bool plausible = scores > 0 && shape[1] < shape[2];
    if (classes == 0 ? plausible : scores == static_cast<std::int64_t>(classes)) return;
  }
  std::vector<Dimension> axes;
  for (const std::int64_t size : shape) axes.push_back({size});
  throw Error(ErrorCode::Unsupported, "expected YOLOv8's output, float32 [1, 4 + " +
                                          (classes == 0 ? "" : std::to_string(classes) + " ") +
                                          "classes, boxes], got " +
                                          describe({.type = output.type(), .shape = axes}));
}

}  // namespace

std::vector<Detection> decode_yolov8(const Tensor& output, std::size_t classes, float min_score) {
  check_layout(output, classes);
  const std::span<const float> values = output.data<float>();
  const std::int64_t boxes = output.shape()[2];
  std::vector<Detection> found;
  for (std::int64_t column = 0; column < boxes; ++column) {
    const auto at = [&](std::int64_t row) { return values[row * boxes + column]; };
    Detection best{.score = min_score};
    for (std::int64_t row = kBoxRows; row < output.shape()[1]; ++row) {
      if (at(row) > best.score)
        best = {.score = at(row), .label = static_cast<int>(row - kBoxRows)};
    }
    if (best.score > min_score && std::isfinite(best.score + at(0) + at(1) + at(2) + at(3))) {
      best.box = {at(0) - at(2) / 2, at(1) - at(3) / 2, at(0) + at(2) / 2, at(1) + at(3) / 2};
      found.push_back(best);
    }
  }
  return found;
}

}  // namespace ferrule::vision
