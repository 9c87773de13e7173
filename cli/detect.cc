#include "detect.h"

#include <algorithm>
#include <atomic>
#include <new>

#include "detect_files.h"
#include "detect_report.h"
#include "text.h"
#include "threads.h"

namespace ferrule::cli {
namespace {

/// A failure that may be this picture's alone is its result. One that would befall all is thrown.
PictureResult process(const Detector& detector, const PictureJob& job, const Outputs& outputs,
                      const DetectArguments& arguments) try {
  PictureResult result{.picture = job.picture, .error = job.error};
  if (!job.error.empty()) return result;
  std::optional<Picture> picture;
  try {
    picture = Picture::load(job.picture);
    result.detections = detector.detect(*picture);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::Unsupported) throw;
    result.error = picture ? formatted("{}: {}", job.picture, error.what()) : error.what();
    return result;
  }
  result.width = picture->width();
  result.height = picture->height();
  if (!job.target.empty()) {
    const PictureFormat format =
        arguments.format == "jpg" ? PictureFormat::Jpeg : PictureFormat::Png;
    annotate(*picture, result.detections);
    const std::vector<std::byte> bytes = picture->encode(format);
    OutputFile file = outputs.create(job.target, Paths{job.picture});
    file.write(bytes);
    file.commit();
    result.saved_as = job.target.string();
  }
  return result;
} catch (const std::bad_alloc&) {
  return {.picture = job.picture, .error = job.picture + ": there is not enough memory for it"};
}

}  // namespace

int execute(const DetectArguments& arguments) {
  DetectorOptions options = arguments.detector;
  if (!arguments.names.empty()) options.names = read_class_names(arguments.names);
  const std::filesystem::path model = arguments.model.path;
  options.model_folder = model.has_parent_path() ? model.parent_path() : ".";
  const Detector detector(load(arguments.model), options);
  const DetectFiles files = plan_files(arguments);
  const std::size_t count = files.jobs.size();

  // Each caller takes a picture all the way. While some decode or draw, the runs of the others
  // spread over the cores that are left.
  DetectReport results(arguments, files);
  std::atomic<std::size_t> next = 0;
  on_threads(static_cast<int>(std::min<std::size_t>(arguments.callers, count)), [&](int) {
    try {
      for (std::size_t i = next++; i < count; i = next++) {
        results.add(i, process(detector, files.jobs[i], files.outputs, arguments));
      }
    } catch (...) {
      next = count;
      throw;
    }
  });
  return results.finish();
}

}  // namespace ferrule::cli
