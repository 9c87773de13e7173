#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "vision/layout.h"

/// Hugging Face's detectors all give logits and pred_boxes, but differ in what those mean and in
/// how they take a picture. Only their configuration files tell them apart.
namespace ferrule::vision {

/// The layout of the family that the text of a config.json names, if it names one. Throws
/// Unsupported for a family that has no layout.
std::optional<Layout> layout_in_config(std::string_view config);

/// The same from the files in a model's folder, if they are there.
std::optional<Layout> layout_in_folder(const std::filesystem::path& folder);

}  // namespace ferrule::vision
