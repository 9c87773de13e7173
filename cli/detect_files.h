#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "detect.h"
#include "outputs.h"

/// Which files `ferrule detect` reads and writes.
namespace ferrule::cli {

struct PictureJob {
  std::string picture;
  std::filesystem::path target;  ///< Empty if nothing is to be saved.
  std::string error;             ///< If not empty, `picture` is a folder that gave no pictures.
};

struct DetectFiles {
  /// As they were named, and a folder's in the order of their names.
  std::vector<PictureJob> jobs;
  std::filesystem::path lines;  ///< For the JSON lines.
  bool starts_lines_anew;
  Outputs outputs;
};

/// Makes the output folder. Throws if a result would replace an input, or an earlier result without
/// leave to overwrite it.
DetectFiles plan_files(const DetectArguments& arguments);

}  // namespace ferrule::cli
