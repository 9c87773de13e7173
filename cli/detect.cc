#include <algorithm>
#include <atomic>

#include "detect.h"
#include "files.h"
#include "json.h"
#include "text.h"
#include "threads.h"
#include "vision/annotate.h"

namespace ferrule::cli {
namespace {

/// A file that cannot be read is that picture's failure. Any other would befall all, and is thrown.
PictureResult process(const vision::Detector& detector, const std::string& path,
                      const std::filesystem::path& target) {
  std::optional<vision::Picture> picture;
  try {
    picture = vision::Picture::load(path);
  } catch (const Error& error) {
    return {.picture = path, .error = error.what()};
  }
  PictureResult result{.picture = path, .saved_as = target.string()};
  for (const vision::Detection& detection : detector.detect(*picture)) {
    vision::draw_box(*picture, detection);
    result.detections.push_back({detection, detector.class_name(detection.label)});
  }
  // Tags go over all the boxes, and the best one's on top.
  std::for_each(result.detections.rbegin(), result.detections.rend(),
                [&](const NamedDetection& each) { vision::draw_tag(*picture, each, each.name); });
  picture->save_png(target);
  return result;
}

void print_result(const PictureResult& result) {
  print(formatted("{}: {} found, saved as {}", result.picture, result.detections.size(),
                  result.saved_as));
  Table table;
  for (const NamedDetection& detection : result.detections) {
    const auto [left, top, right, bottom] = detection.box;
    table.push_back({"  " + detection.name, formatted("{:.2f}", detection.score),
                     formatted("({:.0f}, {:.0f}) to ({:.0f}, {:.0f})", left, top, right, bottom)});
  }
  print_table(table, "<><");
}

}  // namespace

int execute(const DetectArguments& arguments) {
  const vision::Detector detector(load(arguments.model), arguments.detector);
  const std::vector<std::string>& pictures = arguments.pictures;
  std::vector<std::string> stems;
  for (const std::filesystem::path path : pictures) stems.push_back(path.stem().string());
  const auto targets = output_files(arguments.folder, stems, ".png", pictures);

  std::vector<PictureResult> results(pictures.size());
  std::atomic<std::size_t> next = 0;
  on_threads(std::min(arguments.callers, static_cast<int>(pictures.size())), [&](int) {
    for (std::size_t i = next++; i < pictures.size(); i = next++) {
      results[i] = process(detector, pictures[i], targets[i]);
    }
  });

  int status = 0;
  for (const PictureResult& result : results) {
    if (!result.error.empty()) {
      report("error", result.error);
      status = 1;
    } else if (!arguments.json) {
      print_result(result);
    }
  }
  if (arguments.json) print_json(results);
  return status;
}

}  // namespace ferrule::cli
