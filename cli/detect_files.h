#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "detect.h"
#include "outputs.h"

/// Which files `ferrule detect` reads and writes.
namespace ferrule::cli {

inline constexpr std::string_view kVideoExtension = ".mp4";

struct DetectJob {
  std::string name;
  std::optional<VideoSource> video;  ///< None for what seems to be a picture.
  std::filesystem::path target;      ///< Empty if nothing is to be saved.
  std::string error;                 ///< If not empty, `name` is a folder that gave nothing.
};

struct DetectFiles {
  /// As they were named, and a folder's in the order of their names.
  std::vector<DetectJob> jobs;
  std::filesystem::path lines;  ///< For the JSON lines.
  bool starts_lines_anew;
  Outputs outputs;
};

/// Makes the output folder. Throws if a result would replace an input, or an earlier result without
/// leave to overwrite it.
DetectFiles plan_files(const DetectArguments& arguments);

}  // namespace ferrule::cli
