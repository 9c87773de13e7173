#pragma once

#include <optional>

#include "detect_files.h"
#include "ferrule/annotator.h"
#include "ferrule/detector.h"

namespace ferrule::cli {

/// What the work on every picture and video shares.
struct DetectSetup {
  const DetectArguments& arguments;
  const DetectFiles& files;
  const Detector& detector;
  std::optional<Annotator> annotator;  ///< None if nothing is to be saved.
};

}  // namespace ferrule::cli
