#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "vision/picture.h"

/// Reads the Python literals that ultralytics puts in a model's metadata.
namespace ferrule::vision {

/// The classes in "{0: 'person', 1: 'bicycle'}" or "['person', 'bicycle']". None for other text.
std::map<int, std::string> parse_class_names(std::string_view literal);

/// The height and width in "[480, 640]".
std::optional<Size> parse_size(std::string_view literal);

}  // namespace ferrule::vision
