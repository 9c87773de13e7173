#pragma once

#include "detect.h"
#include "flags.h"

namespace ferrule::cli {

inline void add_flags(CLI::App& command, DetectArguments& arguments) {
  using Names = std::vector<std::string>;
  DetectorOptions& detector = arguments.detector;
  add_flags(command, arguments.model);
  command.add_option("inputs", arguments.inputs,
                     "Pictures, videos, folders, or - for a video on standard input");
  command.add_option("--camera", arguments.camera, "A camera's number, from 0, or its name");
  command.add_flag("--live", arguments.video.live, "Drop a video's frames rather than fall behind");
  command.add_flag("--skip-damage", arguments.video.skip_damage, "Go on after damage in a video");
  command.add_flag("--videos", arguments.takes_videos, "Also take the videos in folders");
  command.add_flag("-r,--recursive", arguments.recursive, "Also look in the folders' folders");
  command.add_option("--names", arguments.names,
                     "A data.yaml, or a file with a class on each line, for the model's own names");
  command.add_option("--task", detector.task, "What the model finds, if it does not show")
      ->check(CLI::IsMember(Names(Detector::tasks().begin(), Detector::tasks().end())));
  command
      .add_option("--layout", detector.layout, "What the outputs mean, if the model does not show")
      ->check(CLI::IsMember(Names(Detector::layouts().begin(), Detector::layouts().end())));
  add_number(command, "--confidence", detector.confidence, 0, 1, "A box must score above this");
  add_number(command, "--iou", detector.iou, 0, 1, "The overlap above which a box is suppressed");
  add_number(command, "--max-boxes", detector.max_boxes, 1, 1e9, "The most boxes in one picture");
  add_number(command, "--size", detector.size, 0, Picture::kMaxSide,
             "The side of a dynamic input; 0 means the metadata's, or 640 (800 for DETR)");
  add_number(command, "--callers", arguments.callers, 1, kMostThreads,
             "Pictures or batches at once");
  command
      .add_option("-o,--out", arguments.folder,
                  "The folder for the annotated pictures and videos, and detections.jsonl")
      ->capture_default_str();
  command
      .add_option("--format", arguments.format,
                  "Of the annotated pictures; none also saves no video")
      ->check(CLI::IsMember(Names{"png", "jpg", "none"}))
      ->capture_default_str();
  command.add_flag("--overwrite", arguments.overwrite, "Replace earlier results in that folder");
  CLI::Option* json = command.add_flag("--json", arguments.json, "Print JSON, all at the end");
  command.add_flag("--jsonl", arguments.jsonl, "Print a line of JSON for each picture and frame")
      ->excludes(json);
  command.add_flag_callback(
      "--progress", [&] { arguments.progress = true; }, "Show progress, as on a terminal");
  command.add_flag_callback("--no-progress", [&] { arguments.progress = false; }, "Show none");
  command.footer(
      "Examples:\n"
      "  ferrule detect yolov8n.onnx holiday/ --confidence 0.5 --out found\n"
      "  ferrule detect yolo11n-pose.onnx match.mp4\n"
      "  ferrule detect yolov8n.onnx --camera 0 --jsonl");
}

}  // namespace ferrule::cli
