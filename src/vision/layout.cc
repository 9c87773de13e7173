#include "vision/layout.h"

#include <algorithm>
#include <vector>

#include "base/errors.h"
#include "base/shape.h"
#include "vision/metadata.h"
#include "vision/strings.h"

namespace ferrule::vision {
namespace {

constexpr auto kExpectedOutputs = std::to_array<std::string_view>(
    {"one output, [1, boxes, 5 + classes]", "one output, [1, 4 + classes, boxes]",
     "one output, [1, boxes, 6]", "one output, [1, boxes, 4 + classes]",
     "one output, [1, boxes, 6]", "labels, boxes [1, boxes, 4] and scores",
     "logits [1, boxes, classes + 1] and pred_boxes", "logits [1, boxes, classes] and pred_boxes",
     "one output, [1, classes], for the task classify"});

std::string outputs_in_words(const Signature& signature) {
  constexpr auto kFirst = std::to_array<std::string_view>({"the output", "logits", "boxes"});
  const Head& head = signature.head;
  std::string text = format("{} {}", kFirst[signature.outputs - 1], to_string(signature.shape));
  if (head.task != Task::Detect) text += format(" for the task {}", name_of(head.task));
  if (head.extras != 0) text += format(", which adds {} to the numbers of a box", head.extras);
  return text;
}

bool serves(Layout layout, Task task) {
  if (layout == Layout::Classes || task == Task::Classify) {
    return layout == Layout::Classes && task == Task::Classify;
  }
  return task == Task::Detect ||
         (layout == Layout::YoloV5 ? task == Task::Segment : is_yolo(layout));
}

std::string joined(std::span<const std::string_view> names, std::string_view separator) {
  std::string text;
  for (const std::string_view name : names)
    text += format("{}{}", text.empty() ? "" : separator, name);
  return text;
}

/// What ultralytics says about the model that it has exported.
struct Provenance {
  bool is_rtdetr = false;
  bool is_yolo = false;
  bool is_suppressed = false;  ///< The model picks its boxes itself.
  bool names_its_head = false;
  bool is_ultralytics = false;

  explicit Provenance(const ModelInfo& info) {
    const std::string_view head = metadata_entry(info, "head");
    const std::string description = lower_case(std::string(metadata_entry(info, "description")));
    const auto is_called = [&](std::string_view name) {
      return head.empty() && description.starts_with(format("ultralytics {}", name));
    };
    names_its_head = !head.empty();
    is_ultralytics = metadata_entry(info, "author") == "Ultralytics" || is_called("");
    is_rtdetr = head.starts_with("RTDETR") || is_called("rtdetr") || is_called("rt-detr");
    is_suppressed = metadata_entry(info, "end2end") == "True" ||
                    metadata_entry(info, "args").find("'nms': True") != std::string_view::npos;
    is_yolo = !is_rtdetr && (names_its_head || is_suppressed || is_called("yolo"));
  }
};

/// Whether there are `per_cell` rows for each cell of the grids that YOLO models lay on a canvas.
bool counts_cells(std::int64_t rows, Size canvas, std::int64_t per_cell) {
  for (const std::int64_t finest : {4, 8, 16}) {
    std::int64_t cells = 0;
    for (std::int64_t stride = finest; stride <= 64; stride *= 2) {
      cells += ((canvas.width + stride - 1) / stride) * ((canvas.height + stride - 1) / stride);
      if (stride >= 32 && rows == cells * per_cell) return true;
    }
  }
  return false;
}

/// Whether outputs that can have a layout are likely to. `is_named` says that the class names are
/// as many as it scores, which outweighs an unusual number of rows.
bool is_likely(Layout layout, const Signature& signature, Size canvas, const Provenance& from,
               bool is_named) {
  constexpr std::int64_t kUsualQueries = 300;
  constexpr std::int64_t kMostQueries = 1000;
  // A softmax over COCO's 91 numbers and "nothing", and a sigmoid for each of its 80 classes.
  constexpr std::int64_t kCocoDetr = 92;
  constexpr std::int64_t kCocoRtDetr = 80;

  const std::int64_t rows = signature.shape[1];
  const std::int64_t columns = signature.shape.back();
  const bool has_anchors = counts_cells(rows, canvas, 3) && rows != kUsualQueries;
  const bool has_queries = rows <= kMostQueries && !has_anchors;
  const bool is_picked = from.is_suppressed && columns == 6 + signature.head.extras;
  switch (layout) {
    case Layout::YoloV5:
      // YOLOX has the same columns, a row for each cell, and boxes that are still to be decoded.
      return !from.is_rtdetr && !is_picked &&
             (has_anchors || (is_named && rows != kUsualQueries && !counts_cells(rows, canvas, 1)));
    case Layout::YoloV8:
      return !from.is_rtdetr && !is_picked && (is_named || (rows < columns && columns > 6));
    case Layout::YoloV10:
      return !from.is_rtdetr && (is_picked || has_queries);
    case Layout::RtDetr:
      return !from.is_yolo && !(from.names_its_head && columns == 6) &&
             (from.is_rtdetr ||
              (has_queries && (is_named || rows > columns || rows == kUsualQueries)));
    case Layout::RtDetrTop:
      // ultralytics has named the head for as long as it has exported this layout.
      return from.names_its_head ? from.is_rtdetr
                                 : !from.is_ultralytics && !from.is_yolo && has_queries;
    case Layout::HfDetr:
      return (is_named && rows != kUsualQueries) || columns != kCocoRtDetr;
    case Layout::HfRtDetr:
      return columns != kCocoDetr;
    case Layout::RtDetrOriginal:
    case Layout::Classes:
      break;
  }
  return true;
}

std::vector<std::string_view> likely_layouts(const Signature& signature, Size canvas,
                                             const Provenance& from, std::int64_t names) {
  std::vector<std::string_view> likely;
  for (const std::string_view name : kLayoutNames) {
    const Layout layout = layout_named(name);
    const std::optional<std::int64_t> classes = classes_scored(layout, signature);
    if (!classes || (names != 0 && *classes != 0 && *classes != names)) continue;
    if (is_likely(layout, signature, canvas, from, names != 0)) likely.push_back(name);
  }
  return likely;
}

}  // namespace

Layout layout_named(std::string_view name) {
  const auto found = std::ranges::find(kLayoutNames, name);
  if (found == kLayoutNames.end()) {
    invalid("layout: expected one of {}, got \"{}\"", joined(kLayoutNames, ", "), name);
  }
  return static_cast<Layout>(found - kLayoutNames.begin());
}

std::optional<std::int64_t> classes_scored(Layout layout, const Signature& signature) {
  const Shape& shape = signature.shape;
  const std::int64_t extras = signature.head.extras;
  const std::size_t rank = layout == Layout::Classes ? 2 : 3;
  if (!serves(layout, signature.head.task) || shape.size() != rank || shape[0] != 1) {
    return std::nullopt;
  }
  const auto scored = [&](std::size_t outputs, std::int64_t classes) {
    const bool fits = signature.outputs == outputs && classes > 0 && classes <= INT32_MAX;
    return fits ? std::optional(classes) : std::nullopt;
  };
  const auto indexed = [&](std::size_t outputs, std::int64_t columns) {
    const bool fits = signature.outputs == outputs && shape[2] == columns;
    return fits ? std::optional<std::int64_t>(0) : std::nullopt;
  };
  switch (layout) {
    case Layout::YoloV5:
      return scored(1, shape[2] - 5 - extras);
    case Layout::YoloV8:
      return scored(1, shape[1] - 4 - extras);
    case Layout::RtDetr:
      return scored(1, shape[2] - 4);
    case Layout::YoloV10:
    case Layout::RtDetrTop:
      return indexed(1, 6 + extras);
    case Layout::RtDetrOriginal:
      return indexed(3, 4);
    case Layout::HfDetr:
      return scored(2, shape[2] - 1);
    case Layout::Classes:
      return scored(1, shape[1]);
    case Layout::HfRtDetr:
      break;
  }
  return scored(2, shape[2]);
}

void expect_layout(Layout layout, const Signature& signature) {
  if (classes_scored(layout, signature)) return;
  unsupported("the layout {} has {}, and the model has {}", name_of(layout),
              kExpectedOutputs[static_cast<std::size_t>(layout)], outputs_in_words(signature));
}

Layout recognise(const Signature& signature, Size canvas, const ModelInfo& info,
                 std::size_t names) {
  const Provenance from(info);
  auto likely = likely_layouts(signature, canvas, from, static_cast<std::int64_t>(names));
  // The names may be what is wrong, which the caller then reports.
  if (likely.empty()) likely = likely_layouts(signature, canvas, from, 0);
  if (likely.empty()) {
    unsupported(
        "expected the outputs of a detector ({}), got {}. If it is one of them, say which "
        "with the layout option (--layout). {}",
        joined(kLayoutNames, ", "), outputs_in_words(signature), kTaskHint);
  }
  if (likely.size() > 1) {
    invalid("a model with {} could be {}: say which with the layout option (--layout)",
            outputs_in_words(signature), joined(likely, " or "));
  }
  return layout_named(likely[0]);
}

}  // namespace ferrule::vision
