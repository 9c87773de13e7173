#include "detection.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <utility>

#include "arrays.h"
#include "ferrule/detector.h"
#include "ferrule/error.h"
#include "source.h"

namespace nb = nanobind;

namespace ferrule::python {
namespace {

/// Calls `use(picture, gil)` without the GIL. `given` is a Source, or a dense array of uint8
/// [height, width, channels] with sides that fit an int.
template <class Use>
void with_picture(nb::handle given, const Use& use) {
  const Tensor array = view_of(given);
  const Source source = array ? Source(std::filesystem::path()) : nb::cast<Source>(given);
  const auto* bytes = std::get_if<nb::bytes>(&source);
  const std::span<const std::byte> file =
      bytes ? std::span(static_cast<const std::byte*>(bytes->data()), bytes->size())
            : std::span<const std::byte>();
  ReleasedGil::during([&](ReleasedGil& gil) {
    const auto axis = [&](std::size_t i) { return static_cast<int>(array.shape().at(i)); };
    use(array   ? Picture(axis(1), axis(0), array.data<std::uint8_t>(), axis(2))
        : bytes ? Picture::decode(file)
                : Picture::load(std::get<std::filesystem::path>(source)),
        gil);
  });
}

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

/// A box's four sides, its score, its label and its name.
using DetectionFields = std::tuple<float, float, float, float, float, int, std::string>;

nb::object annotated(nb::handle given, const std::vector<DetectionFields>& fields) {
  std::vector<Detection> detections;
  for (const auto& [left, top, right, bottom, score, label, name] : fields) {
    detections.push_back({{left, top, right, bottom}, score, label, name});
  }
  Tensor pixels;
  with_picture(given, [&](Picture picture, ReleasedGil&) {
    annotate(picture, detections);
    pixels = Tensor::from_range({picture.height(), picture.width(), 3}, picture.pixels());
  });
  return array_of(std::move(pixels));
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

  /// The fields of each ferrule.Detection.
  nb::list detect(nb::handle given, bool interruptible) const {
    std::vector<Detection> found;
    with_picture(given, [&](const Picture& picture, ReleasedGil& gil) {
      found = detector_->detect(picture,
                                {.cancelled = [&] { return interruptible && gil.interrupted(); }});
    });
    nb::list results;
    for (const Detection& each : found) {
      const auto [left, top, right, bottom] = each.box;
      results.append(nb::make_tuple(nb::make_tuple(left, top, right, bottom), each.score,
                                    each.label, text(each.name)));
    }
    return results;
  }

  std::string_view layout() const { return detector_->layout(); }
  nb::dict names() const { return dict_of(detector_->names()); }

 private:
  std::optional<Detector> detector_;
};

}  // namespace

void define_detection(nb::module_& module, SessionOf session_of) {
  module.def("read_class_names", &read_names);
  module.def("annotate", &annotated);
  nb::class_<UnlockedDetector>(module, "Detector")
      .def("__init__",
           [session_of](UnlockedDetector* self, nb::handle session, float confidence, float iou,
                        std::size_t max_boxes, int size, std::string layout, ClassNames names,
                        std::filesystem::path model_folder) {
             new (self) UnlockedDetector(session_of(session),
                                         {confidence, iou, max_boxes, size, std::move(layout),
                                          std::move(names), std::move(model_folder)});
           })
      .def("detect", &UnlockedDetector::detect)
      .def("layout", &UnlockedDetector::layout)
      .def("names", &UnlockedDetector::names);
}

}  // namespace ferrule::python
