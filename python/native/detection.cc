#include "detection.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>
#include <iterator>
#include <optional>
#include <utility>

#include "arrays.h"
#include "ferrule/error.h"
#include "source.h"

namespace nb = nanobind;

namespace ferrule::python {
namespace {

/// A Source, or a dense array of uint8 [height, width, channels] with sides that fit an int. It is
/// made and dropped with the GIL, and read without.
class GivenPicture {
 public:
  explicit GivenPicture(nb::handle given)
      : array_(view_of(given)),
        source_(array_ ? Source(std::filesystem::path()) : nb::cast<Source>(given)) {
    if (const auto* bytes = std::get_if<nb::bytes>(&source_)) {
      file_.emplace(static_cast<const std::byte*>(bytes->data()), bytes->size());
    }
  }

  Picture read() const {
    const auto axis = [&](std::size_t i) { return static_cast<int>(array_.shape().at(i)); };
    return array_  ? Picture(axis(1), axis(0), array_.data<std::uint8_t>(), axis(2))
           : file_ ? Picture::decode(*file_)
                   : Picture::load(std::get<std::filesystem::path>(source_));
  }

 private:
  Tensor array_;
  Source source_;
  std::optional<std::span<const std::byte>> file_;
};

nb::dict dict_of(const ClassNames& names) {
  nb::dict result;
  for (const auto& [label, name] : names) result[nb::int_(label)] = text(name);
  return result;
}

nb::dict read_names(const std::filesystem::path& path) {
  ClassNames names;
  ReleasedGil::during([&](ReleasedGil&) { names = read_class_names(path); });
  return dict_of(names);
}

/// A mask's left, top and pixels, and its picture's width and height.
using Window = std::tuple<int, int, nb::object, int, int>;

/// A box, a score, a label, a name, key points, a mask and a rotated box.
using Found = std::tuple<std::array<float, 4>, float, int, std::string, std::optional<nb::object>,
                         std::optional<Window>, std::optional<std::array<float, 5>>>;

/// The arrays are dense: float32 [points, 3] and bool [height, width].
Detection detection_of(const Found& fields) {
  const auto& [box, score, label, name, keypoints, window, rotated] = fields;
  Detection made{std::bit_cast<Box>(box), score, label, name};
  if (keypoints) {
    const Tensor points = view_of(*keypoints);
    const std::span<const float> values = points.data<float>();
    for (std::size_t i = 0; i + 3 <= values.size(); i += 3) {
      made.keypoints.push_back({values[i], values[i + 1], values[i + 2]});
    }
  }
  if (window) {
    const Tensor pixels = view_of(std::get<2>(*window));
    const std::span<const bool> covered = pixels.data<bool>();
    made.mask = {std::get<0>(*window),
                 std::get<1>(*window),
                 static_cast<int>(pixels.shape().at(1)),
                 static_cast<int>(pixels.shape().at(0)),
                 {covered.begin(), covered.end()}};
  }
  if (rotated) made.rotated_box = std::bit_cast<RotatedBox>(*rotated);
  return made;
}

nb::object keypoints_array(std::span<const Keypoint> points) {
  if (points.empty()) return nb::none();
  const Tensor view = Tensor::view(DataType::Float32, {std::ssize(points), 3}, points.data());
  return array_of(view.clone());
}

nb::object window_of(const std::optional<Mask>& mask, int width, int height) {
  if (!mask) return nb::none();
  const Tensor view =
      Tensor::view(DataType::Bool, {mask->height, mask->width}, mask->pixels.data());
  return nb::make_tuple(mask->left, mask->top, array_of(view.clone()), width, height);
}

nb::object tuple_of(const std::optional<RotatedBox>& box) {
  if (!box) return nb::none();
  return nb::make_tuple(box->x, box->y, box->width, box->height, box->angle);
}

/// The pixels and the warnings.
nb::tuple annotated(nb::handle given, const std::vector<Found>& found) {
  std::vector<Detection> detections;
  std::ranges::transform(found, std::back_inserter(detections), detection_of);
  const GivenPicture source(given);
  Tensor pixels;
  std::vector<std::string> warnings;
  ReleasedGil::during([&](ReleasedGil&) {
    Picture picture = source.read();
    warnings = annotate(picture, detections);
    pixels = Tensor::from_range({picture.height(), picture.width(), 3}, picture.pixels());
  });
  nb::list said;
  for (const std::string& warning : warnings) said.append(text(warning));
  return nb::make_tuple(array_of(std::move(pixels)), said);
}

/// A Detector that never works, or frees its session's weights, with the GIL held.
class UnlockedDetector {
 public:
  UnlockedDetector(const Session& session, const DetectorOptions& options) {
    ReleasedGil::during([&](ReleasedGil&) { detector_.emplace(session, options); });
  }

  UnlockedDetector(const UnlockedDetector&) = delete;
  UnlockedDetector& operator=(const UnlockedDetector&) = delete;

  ~UnlockedDetector() {
    ReleasedGil::during([&](ReleasedGil&) { detector_.reset(); });
  }

  /// A `list_of` for each picture.
  nb::list detect(const std::vector<nb::object>& given, bool interruptible) const {
    const std::vector<GivenPicture> sources(given.begin(), given.end());
    std::vector<Picture> pictures;
    std::vector<std::vector<Detection>> found;
    ReleasedGil::during([&](ReleasedGil& gil) {
      for (const GivenPicture& source : sources) pictures.push_back(source.read());
      found = detector_->detect_batch(
          pictures, {.cancelled = [&] { return interruptible && gil.interrupted(); }});
    });
    nb::list results;
    for (std::size_t i = 0; i < found.size(); ++i) {
      results.append(list_of(found[i], pictures[i].width(), pictures[i].height()));
    }
    return results;
  }

  const Detector& get() const { return *detector_; }
  std::size_t batch_size() const { return detector_->batch_size(); }
  std::string_view task() const { return detector_->task(); }
  std::string_view layout() const { return detector_->layout(); }
  nb::dict names() const { return dict_of(detector_->names()); }

 private:
  std::optional<Detector> detector_;
};

}  // namespace

const Detector& detector_of(nb::handle detector) {
  return nb::cast<const UnlockedDetector&>(detector).get();
}

nb::list list_of(std::span<const Detection> found, int width, int height) {
  nb::list results;
  for (const Detection& each : found) {
    const auto [left, top, right, bottom] = each.box;
    results.append(nb::make_tuple(nb::make_tuple(left, top, right, bottom), each.score, each.label,
                                  text(each.name), keypoints_array(each.keypoints),
                                  window_of(each.mask, width, height), tuple_of(each.rotated_box)));
  }
  return results;
}

void define_detection(nb::module_& module, SessionOf session_of) {
  module.def("read_class_names", &read_names);
  module.def("annotate", &annotated);
  nb::class_<UnlockedDetector>(module, "Detector")
      .def("__init__",
           [session_of](UnlockedDetector* self, nb::handle session, float confidence, float iou,
                        std::size_t max_boxes, int size, std::string layout, ClassNames names,
                        std::string task, std::filesystem::path model_folder) {
             new (self) UnlockedDetector(
                 session_of(session), {confidence, iou, max_boxes, size, std::move(layout),
                                       std::move(names), std::move(model_folder), std::move(task)});
           })
      .def("detect", &UnlockedDetector::detect)
      .def("batch_size", &UnlockedDetector::batch_size)
      .def("task", &UnlockedDetector::task)
      .def("layout", &UnlockedDetector::layout)
      .def("names", &UnlockedDetector::names);
}

}  // namespace ferrule::python
