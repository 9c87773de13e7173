#include "video.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <mutex>
#include <optional>
#include <utility>

#include "arrays.h"
#include "detection.h"
#include "ferrule/video.h"
#include "gil.h"

namespace nb = nanobind;

namespace ferrule::python {
namespace {

using OptionalPath = std::optional<std::filesystem::path>;

/// A VideoDetector, and the writer of its annotated frames. It never waits with the GIL held.
class UnlockedVideo {
 public:
  /// With neither a file nor a camera, it reads the standard input.
  UnlockedVideo(nb::handle handle, const OptionalPath& file,
                const std::optional<std::string>& camera, bool live, bool skip_damage,
                const OptionalPath& save, bool overwrite) {
    const Detector& detector = detector_of(handle);
    const VideoSource source = file     ? VideoSource::file(*file)
                               : camera ? VideoSource::camera(*camera)
                                        : VideoSource::standard_input();
    ReleasedGil::during([&](ReleasedGil&) {
      video_.emplace(detector, source, VideoOptions{.live = live, .skip_damage = skip_damage});
      if (!save) return;
      annotator_.emplace(detector.names());
      const bool is_file = file && !OutputFile::is_stream(*file);
      writer_.emplace(*save,
                      overwrite ? OutputFile::Existing::Replace : OutputFile::Existing::Refuse,
                      std::span(&source.path, is_file ? 1 : 0));
    });
  }

  UnlockedVideo(const UnlockedVideo&) = delete;
  UnlockedVideo& operator=(const UnlockedVideo&) = delete;

  ~UnlockedVideo() {
    ReleasedGil::during([&](ReleasedGil&) {
      video_.reset();
      writer_.reset();
    });
  }

  /// A frame's number, time, pixels and detections, or None at the end.
  nb::object read(bool interruptible) {
    Tensor pixels;
    Frame found;
    ReleasedGil::during([&](ReleasedGil& gil) {
      const std::lock_guard lock(mutex_);
      if (!video_->read(frame_, [&] { return interruptible && gil.interrupted(); })) return;
      Picture& picture = frame_.picture;
      pixels = Tensor::from_range({picture.height(), picture.width(), 3}, picture.pixels());
      if (writer_) {
        annotator_->draw(picture, frame_.detections);
        writer_->write(frame_);
      }
      found = {
          .number = frame_.number, .time = frame_.time, .detections = std::move(frame_.detections)};
    });
    if (!pixels) return nb::none();
    const auto side = [&](std::size_t axis) { return static_cast<int>(pixels.shape()[axis]); };
    const nb::list detections = list_of(found.detections, side(1), side(0));
    return nb::make_tuple(found.number, found.time, array_of(std::move(pixels)), detections);
  }

  void close() {
    ReleasedGil::during([&](ReleasedGil&) {
      video_->close();
      const std::lock_guard lock(mutex_);
      if (writer_) writer_->close();
    });
  }

  std::int64_t dropped() const { return video_->dropped(); }
  std::vector<std::string> warnings() const {
    return annotator_ ? annotator_->warnings() : std::vector<std::string>();
  }

 private:
  std::optional<VideoDetector> video_;
  std::optional<Annotator> annotator_;
  std::recursive_mutex mutex_;  // A signal's handler may close the video that its thread reads.
  std::optional<VideoWriter> writer_;
  Frame frame_;
};

}  // namespace

void define_video(nb::module_& module) {
  nb::class_<UnlockedVideo>(module, "Video")
      .def(nb::init<nb::handle, OptionalPath, std::optional<std::string>, bool, bool, OptionalPath,
                    bool>(),
           nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg())
      .def("read", &UnlockedVideo::read)
      .def("close", &UnlockedVideo::close)
      .def("dropped", &UnlockedVideo::dropped)
      .def("warnings", &UnlockedVideo::warnings);
}

}  // namespace ferrule::python
