#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/detector.h"
#include "ferrule/error.h"
#include "ferrule/model_info.h"
#include "vision/document.h"
#include "vision/size.h"

/// Reads a model's metadata, where ultralytics writes Python literals. JSON is read as well.
namespace ferrule::vision {

/// Empty if the model has no such entry.
std::string_view metadata_entry(const ModelInfo& info, const std::string& key);

/// Names by their numbers, as they were written.
using NumberedNames = std::multimap<int, std::string>;

/// The classes in a list, or in a map by number. Throws InvalidArgument for anything else.
NumberedNames numbered_names(const Document& names);

/// The classes in "{0: 'person', 1: 'bicycle'}" or "['person', 'bicycle']". None for other text.
NumberedNames parse_class_names(std::string_view literal);

/// Throws an Error with `code` unless the numbers are 0, 1, 2 and so on, as a model's classes are.
ClassNames checked_names(const NumberedNames& names, ErrorCode code = ErrorCode::InvalidArgument);

/// The numbers in "[17, 3]". None for other text.
std::vector<int> parse_integers(std::string_view literal);

/// The height and width in "[480, 640]".
std::optional<Size> parse_size(std::string_view literal);

/// None for text that is more than a number and spaces.
std::optional<int> parse_integer(std::string_view literal);

}  // namespace ferrule::vision
