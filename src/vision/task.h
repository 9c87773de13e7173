#pragma once

#include <array>
#include <cstddef>
#include <string_view>

namespace ferrule::vision {

/// What a model finds, in ultralytics' words.
enum class Task { Detect, Segment, Pose, Obb, Classify };

inline constexpr auto kTaskNames =
    std::to_array<std::string_view>({"detect", "segment", "pose", "obb", "classify"});

inline std::string_view name_of(Task task) { return kTaskNames[static_cast<std::size_t>(task)]; }

/// Throws InvalidArgument for a name that is not in kTaskNames.
Task task_named(std::string_view name);

}  // namespace ferrule::vision
