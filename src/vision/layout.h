#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "ferrule/model_info.h"
#include "ferrule/tensor.h"
#include "vision/size.h"
#include "vision/task.h"

namespace ferrule::vision {

/// What a detector's outputs mean. docs/detection.md has the table.
enum class Layout {
  YoloV5,
  YoloV8,
  YoloV10,
  RtDetr,
  RtDetrTop,
  RtDetrOriginal,
  HfDetr,
  HfRtDetr,
  Classes
};

inline constexpr auto kLayoutNames =
    std::to_array<std::string_view>({"yolov5", "yolov8", "yolov10", "rtdetr", "rtdetr-top",
                                     "rtdetr-original", "hf-detr", "hf-rtdetr", "classes"});

inline std::string_view name_of(Layout layout) {
  return kLayoutNames[static_cast<std::size_t>(layout)];
}

/// Throws InvalidArgument for a name that is not in kLayoutNames.
Layout layout_named(std::string_view name);

inline bool is_yolo(Layout layout) { return layout <= Layout::YoloV10; }

/// A detector's outputs, as far as they tell layouts apart.
struct Signature {
  std::size_t outputs = 1;  ///< How many `Ports` has, without the prototypes.
  Shape shape;              ///< Of the first.
  Head head = {};
};

/// The number of classes that such outputs score, if that is their layout: 0 if they give a class's
/// index instead, and none if they cannot have that layout.
std::optional<std::int64_t> classes_scored(Layout layout, const Signature& signature);

/// Throws Unsupported unless the outputs can have that layout.
void expect_layout(Layout layout, const Signature& signature);

/// The one layout that agrees with the outputs for a canvas of some size, with the metadata, and
/// with the number of class names, which is 0 if there are none. Throws Unsupported if no layout
/// does, and InvalidArgument if several do.
Layout recognise(const Signature& signature, Size canvas, const ModelInfo& info, std::size_t names);

}  // namespace ferrule::vision
