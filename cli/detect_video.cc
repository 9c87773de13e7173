#include "detect_video.h"

#include "ferrule/error.h"
#include "ferrule/video.h"
#include "system.h"

namespace ferrule::cli {

std::optional<int> detect_in_video(const DetectSetup& setup, const DetectJob& job,
                                   DetectReport& results) {
  const Interruptions interruptions;
  VideoOptions options = setup.arguments.video;
  options.callers = setup.arguments.callers;
  const VideoSource source = job.video.value_or(VideoSource::file(job.name));
  std::filesystem::path target = job.target;
  if (!target.empty()) target.replace_extension(kVideoExtension);

  VideoResult summary{.video = job.name};
  std::optional<VideoDetector> video;
  std::optional<VideoWriter> writer;
  OutputFile::Existing existing = {};
  Frame frame;
  // Whether it went well.
  const auto attempt = [&](const auto& action) {
    try {
      action();
      return true;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::Unsupported) throw;
      // Ctrl-C also ends the program that feeds a pipe, which is no damage.
      if (Interruptions::signal() == 0) summary.error = error.what();
      return false;
    }
  };
  bool has_frame = false;
  const auto read = [&] {
    has_frame = video->read(frame, [] { return Interruptions::signal() != 0; });
  };

  const auto open = [&] {
    if (setup.annotator) existing = setup.files.outputs.allow(target);
    video.emplace(setup.detector, source, options);
  };

  try {
    if (attempt(open) && setup.annotator) {
      writer.emplace(target, existing, identity_of(source.path) ? Paths{source.path} : Paths{});
    }
    while (video && attempt(read) && has_frame) {
      if (writer) {
        setup.annotator->draw(frame.picture, frame.detections);
        writer->write(frame);
        summary.saved_as = target.string();
      }
      ++summary.frames;
      summary.found += frame.detections.size();
      summary.dropped = frame.number + 1 - summary.frames;
      results.add(summary, frame);
    }
    if (video) video->close();
    if (writer) writer->close();
  } catch (const Error& error) {
    summary.error = error.what();
    if (summary.frames != 0) results.add_last_error(summary);
    throw;
  }
  results.add(summary);

  if (Interruptions::signal() == 0) return std::nullopt;
  constexpr int kBySignal = 128;
  return video && video->is_live() ? 0 : kBySignal + Interruptions::signal();
}

}  // namespace ferrule::cli
