#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "ferrule/detector.h"
#include "ferrule/model_info.h"
#include "ferrule/tensor.h"

namespace ferrule::vision {

/// What a model finds, in ultralytics' words.
enum class Task { Detect, Segment, Pose, Obb, Classify };

inline constexpr auto kTaskNames =
    std::to_array<std::string_view>({"detect", "segment", "pose", "obb", "classify"});

inline std::string_view name_of(Task task) { return kTaskNames[static_cast<std::size_t>(task)]; }

/// Throws InvalidArgument for a name that is not in kTaskNames.
Task task_named(std::string_view name);

/// Ends the error for a model that may have been taken for one of boxes alone.
inline constexpr std::string_view kTaskHint =
    "A model of poses, rotated boxes or classes needs its metadata, or else the task option "
    "(--task)";

/// What a task adds to the end of each box's row.
struct Head {
  Task task = Task::Detect;
  std::int64_t extras = 0;  ///< A mask's coefficients, the numbers of key points, or an angle.
  int point_size = 0;       ///< The numbers of one key point: 2, or 3 with its score.
};

/// The task of the option, which may be empty, or of the metadata, or else the one that the outputs
/// show. Throws if they disagree.
Task choose_task(std::string_view option, const ModelInfo& info, bool has_prototypes);

/// `shapes` are those of the first output, and of the prototypes if there are any. `options` has
/// the class names, wherever they come from. Throws Unsupported if it cannot be told.
Head head_of(Task task, std::span<const Shape> shapes, const ModelInfo& info,
             const DetectorOptions& options);

}  // namespace ferrule::vision
