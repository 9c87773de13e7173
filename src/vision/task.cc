#include "vision/task.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "base/errors.h"
#include "base/shape.h"
#include "vision/layout.h"
#include "vision/metadata.h"

namespace ferrule::vision {
namespace {

std::optional<Task> find_task(std::string_view name) {
  const auto found = std::ranges::find(kTaskNames, name);
  if (found == kTaskNames.end()) return std::nullopt;
  return static_cast<Task>(found - kTaskNames.begin());
}

/// Without `kpt_shape`, the key points are the numbers that a box and its classes leave over.
Head pose_head_by_shape(const Shape& shape, const DetectorOptions& options) {
  if (shape.size() != 3) return {Task::Pose};  // No layout will fit.
  const bool has_columns =
      options.layout.empty() ? shape[1] < shape[2] : options.layout == name_of(Layout::YoloV8);
  if (has_columns && options.names.empty()) {
    unsupported(
        "a model of poses without kpt_shape in its metadata needs the names of its classes "
        "(--names), which show where the key points start");
  }
  const std::int64_t extras = has_columns ? shape[1] - 4 - std::ssize(options.names) : shape[2] - 6;
  if (extras <= 0 || (extras % 2 == 0) == (extras % 3 == 0)) {
    unsupported(
        "the output {} does not show whether a key point has 2 or 3 numbers: the model needs "
        "kpt_shape, such as [17, 3], in its metadata",
        to_string(shape));
  }
  return {Task::Pose, extras, extras % 3 == 0 ? 3 : 2};
}

}  // namespace

Task task_named(std::string_view name) {
  if (const std::optional<Task> task = find_task(name)) return *task;
  invalid("task: expected detect, segment, pose, obb or classify, got \"{}\"", name);
}

Task choose_task(std::string_view option, const ModelInfo& info, bool has_prototypes) {
  std::optional<Task> task = find_task(metadata_entry(info, "task"));
  if (!option.empty()) {
    if (task && option != name_of(*task)) {
      invalid("the task cannot be {}: the model's metadata says {}", option, name_of(*task));
    }
    task = task_named(option);
  }
  if (!task) {
    if (has_prototypes) return Task::Segment;
    return metadata_entry(info, "kpt_shape").empty() ? Task::Detect : Task::Pose;
  }
  if (has_prototypes != (task == Task::Segment)) {
    unsupported(
        "the task cannot be {}: the model has {} output of prototypes for masks, "
        "[batch, prototypes, height, width]",
        name_of(*task), has_prototypes ? "an" : "no");
  }
  return *task;
}

Head head_of(Task task, std::span<const Shape> shapes, const ModelInfo& info,
             const DetectorOptions& options) {
  if (task == Task::Obb) return {task, 1};
  if (task == Task::Segment) {
    if (shapes[1].size() != 4 || shapes[1][1] < 1) {
      unsupported("expected prototypes [1, count, height, width], got {}", to_string(shapes[1]));
    }
    constexpr std::int64_t kUsualPrototypes = 32;
    if (shapes[1][1] != kUsualPrototypes && options.task.empty() &&
        metadata_entry(info, "task") != name_of(task)) {
      unsupported(
          "the output {} may be something else than the prototypes of masks, which are {} as a "
          "rule. If it is those, say segment with the task option (--task)",
          to_string(shapes[1]), kUsualPrototypes);
    }
    return {task, shapes[1][1]};
  }
  if (task != Task::Pose) return {task};

  const std::string_view written = metadata_entry(info, "kpt_shape");
  if (written.empty()) return pose_head_by_shape(shapes[0], options);
  const std::vector<int> shape = parse_integers(written);
  if (shape.size() != 2 || shape[0] < 1 || (shape[1] != 2 && shape[1] != 3)) {
    unsupported("the model's metadata: expected kpt_shape to be [points, 2] or [points, 3], got {}",
                written.substr(0, 80));
  }
  return {task, std::int64_t{shape[0]} * shape[1], shape[1]};
}

}  // namespace ferrule::vision
