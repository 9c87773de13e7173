#include "detect.h"

#include <algorithm>
#include <optional>

#include "detect_files.h"
#include "detect_pictures.h"
#include "detect_report.h"
#include "detect_video.h"
#include "text.h"

namespace ferrule::cli {
namespace {

/// None if nothing is to be saved.
std::optional<Annotator> annotator_for(const Detector& detector, const DetectArguments& arguments) {
  if (arguments.format == "none") return std::nullopt;
  const Annotator annotator(detector.names());
  for (const std::string& warning : annotator.warnings()) report("warning", warning);
  return annotator;
}

}  // namespace

int execute(const DetectArguments& arguments) {
  if (arguments.inputs.empty() == arguments.camera.empty()) {
    throw UsageError("expected either pictures, videos and folders, or --camera");
  }
  DetectorOptions options = arguments.detector;
  if (!arguments.names.empty()) options.names = read_class_names(arguments.names);
  const std::filesystem::path model = arguments.model.path;
  options.model_folder = model.has_parent_path() ? model.parent_path() : ".";
  const Detector detector(load(arguments.model), options);
  const DetectFiles files = plan_files(arguments);
  const DetectSetup setup{arguments, files, detector, annotator_for(detector, arguments)};

  DetectReport results(arguments, files);
  PictureWorkers pictures(setup);
  std::optional<int> early_status;
  for (std::size_t index = 0; index < files.jobs.size(); ++index) {
    const std::optional<PictureResult> result = pictures.take(index);
    if (result) {
      results.add(*result);
    } else if (!early_status) {
      early_status = detect_in_video(setup, files.jobs[index], results);
      if (early_status) pictures.stop();  // Those that are under way are still reported.
    }
  }
  const int status = results.finish();
  return std::max(status, early_status.value_or(0));
}

}  // namespace ferrule::cli
