#pragma once

#include <string>
#include <vector>

#include "commands.h"
#include "vision/detector.h"

namespace ferrule::cli {

struct DetectArguments {
  ModelArguments model;
  std::vector<std::string> pictures;
  vision::DetectorOptions detector;
  std::string folder = "detections";
  int callers = 4;
  bool json = false;
};
int execute(const DetectArguments& arguments);

}  // namespace ferrule::cli
