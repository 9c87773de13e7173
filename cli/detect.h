#pragma once

#include <optional>
#include <string>
#include <vector>

#include "commands.h"
#include "ferrule/detector.h"
#include "ferrule/video.h"

namespace ferrule::cli {

struct DetectArguments {
  ModelArguments model;
  std::vector<std::string> inputs;  ///< Files, folders, and "-" for the standard input.
  std::string camera;
  DetectorOptions detector;
  VideoOptions video;
  std::string names;  ///< A file, if given.
  std::string folder = "detections";
  std::string format = "png";  ///< Or "jpg", or "none".
  int callers = 4;
  bool recursive = false;
  bool takes_videos = false;  ///< From folders.
  bool overwrite = false;
  bool json = false;
  bool jsonl = false;
  std::optional<bool> progress;  ///< By default it is shown on a terminal.
};
int execute(const DetectArguments& arguments);

}  // namespace ferrule::cli
