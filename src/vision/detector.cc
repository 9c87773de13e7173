#include "vision/detector.h"

#include "ferrule/error.h"
#include "vision/letterbox.h"
#include "vision/metadata.h"
#include "vision/yolo.h"

namespace ferrule::vision {
namespace {

std::string_view metadata(const ModelInfo& info, const std::string& key) {
  const auto found = info.metadata.find(key);
  return found == info.metadata.end() ? std::string_view() : found->second;
}

std::vector<Dimension> picture_axes(const ModelInfo& info) {
  if (info.inputs.size() == 1 && info.inputs[0].type == DataType::Float32) {
    auto axes = info.inputs[0].shape.value_or(std::vector<Dimension>(4));
    if (axes.size() == 4 && axes[0].size.value_or(1) == 1 && axes[1].size.value_or(3) == 3) {
      return axes;
    }
  }
  const std::string came = info.inputs.size() == 1 ? describe(info.inputs[0])
                                                   : std::to_string(info.inputs.size()) + " inputs";
  throw Error(ErrorCode::Unsupported,
              "expected a model with one input, float32 [1, 3, height, width], got " + came);
}

Size canvas_for(const ModelInfo& info, int side) {
  const std::vector<Dimension> axes = picture_axes(info);
  const Size trained = parse_size(metadata(info, "imgsz")).value_or(Size{640, 640});
  const auto choose = [&](const Dimension& axis, int otherwise) {
    const std::int64_t size = axis.size.value_or(side != 0 ? side : otherwise);
    if (side != 0 && size != side) {
      throw Error(ErrorCode::InvalidArgument, "the size cannot be " + std::to_string(side) +
                                                  ": the model takes " + describe(info.inputs[0]));
    }
    if (size < 1 || size > kMaxSide) {
      throw Error(ErrorCode::Unsupported, "expected an input with sides of 1 to " +
                                              std::to_string(kMaxSide) + ", got " +
                                              std::to_string(size));
    }
    return static_cast<int>(size);
  };
  return {choose(axes[3], trained.width), choose(axes[2], trained.height)};
}

}  // namespace

Detector::Detector(const Session& session, const DetectorOptions& options)
    : session_(session),
      options_(options),
      canvas_(canvas_for(session.info(), options.side)),
      names_(parse_class_names(metadata(session.info(), "names"))) {
  if (const std::size_t count = session.info().outputs.size(); count != 1) {
    throw Error(ErrorCode::Unsupported,
                "expected a model with one output, as YOLOv8 has, got " + std::to_string(count));
  }
}

std::vector<Detection> Detector::detect(const Picture& picture) const {
  const Letterbox letterbox(picture.size(), canvas_);
  const Tensor output = session_.run({{session_.info().inputs[0].name, letterbox.fit(picture)}})[0];
  std::vector<Detection> found = suppress(decode_yolov8(output, names_.size(), options_.confidence),
                                          options_.iou, options_.max_boxes);
  for (Detection& detection : found) detection.box = letterbox.restore(detection.box);
  return found;
}

std::string Detector::class_name(int label) const {
  const auto found = names_.find(label);
  return found == names_.end() ? "class " + std::to_string(label) : found->second;
}

}  // namespace ferrule::vision
