#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "detect.h"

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
  bool starts_lines_anew = false;
};

/// Makes the output folder. Throws if a result would replace an input, or an earlier result without
/// leave to overwrite it.
DetectFiles plan_files(const DetectArguments& arguments);

/// Never writes through a link, and leaves no part of a file. Throws if the file exists, unless it
/// may be replaced.
void write_new_file(const std::filesystem::path& path, std::span<const std::byte> bytes,
                    bool replace);

}  // namespace ferrule::cli
