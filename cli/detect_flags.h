#pragma once

#include "detect.h"
#include "flags.h"

namespace ferrule::cli {

inline void add_flags(CLI::App& command, DetectArguments& arguments) {
  vision::DetectorOptions& detector = arguments.detector;
  add_flags(command, arguments.model);
  command.add_option("pictures", arguments.pictures, "JPEG, PNG or BMP files")->required();
  command.add_option("-o,--out", arguments.folder, "The folder for the annotated pictures")
      ->capture_default_str();
  add_number(command, "--confidence", detector.confidence, 0, 1, "A box must score above this");
  add_number(command, "--iou", detector.iou, 0, 1, "The overlap above which a box is suppressed");
  add_number(command, "--max-boxes", detector.max_boxes, 1, 1e9, "The most boxes in one picture");
  add_number(command, "--size", detector.side, 0, vision::kMaxSide,
             "The side of a dynamic input; 0 means the metadata's, or 640");
  add_number(command, "--callers", arguments.callers, 1, kMostThreads, "Pictures at once");
  command.add_flag("--json", arguments.json, "Print JSON");
}

}  // namespace ferrule::cli
