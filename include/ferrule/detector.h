#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/annotator.h"
#include "ferrule/detection.h"
#include "ferrule/export.h"
#include "ferrule/options.h"
#include "ferrule/picture.h"
#include "ferrule/session.h"

namespace ferrule {

/// Reads a text file with a name on each line, in UTF-8 or UTF-16. Blank lines do not count. It may
/// instead hold a JSON or Python list or dictionary, or be a Hugging Face model's config.json.
/// Throws InvalidArgument unless the classes are numbered 0, 1, 2 and so on, and Unsupported for
/// the config.json of a family that a Detector would misread.
FERRULE_API ClassNames read_class_names(const std::filesystem::path& path);

/// Later releases add fields at the end.
struct DetectorOptions {
  float confidence = 0.25F;     ///< A box must score above this. A class need not.
  float iou = 0.7F;             ///< Of two boxes of one class that overlap by more, one stays.
  std::size_t max_boxes = 300;  ///< In one picture.

  /// The side of an input whose size the model leaves open; for "hf-detr", the shorter side. 0
  /// means the size in the model's metadata, or else the one that its family is trained at.
  int size = 0;

  /// One of `Detector::layouts()`. Empty means the one that the shapes and the metadata show.
  std::string layout = {};

  /// Numbered from 0, with no gap. Empty means those in the model's metadata.
  ClassNames names = {};

  /// Where the model's file lies. A Hugging Face model's config.json there says which family it is
  /// of. A Detector that loads a path knows this by itself.
  std::filesystem::path model_folder = {};

  /// One of `Detector::tasks()`. Empty means the one that the metadata or the outputs show.
  std::string task = {};
};

/// Finds objects in pictures with a YOLO, RT-DETR or DETR model. ultralytics' models of the other
/// tasks give masks, key points, rotated boxes, or the five likeliest classes of the whole picture.
///
/// Every method may be called from any number of threads at once. A handle, like a Session.
class FERRULE_API Detector {
 public:
  /// Throws Unsupported for a model of no known layout, and InvalidArgument for one that fits
  /// several. A model that does not declare the shapes of its outputs is run once to find them.
  explicit Detector(const Session& session, const DetectorOptions& options = {});
  explicit Detector(const std::filesystem::path& model, const DetectorOptions& options = {},
                    const SessionOptions& session_options = {});
  explicit Detector(std::span<const std::byte> model, const DetectorOptions& options = {},
                    const SessionOptions& session_options = {});

  /// Moving copies, so that no handle is ever empty.
  Detector(const Detector&) = default;
  Detector& operator=(const Detector&) = default;

  /// What is in the picture, the best first. `options.outputs` is not read. Throws Unsupported if
  /// the outputs cannot be the layout's scores and boxes.
  std::vector<Detection> detect(const Picture& picture, const RunOptions& options = {}) const;

  /// The same, after `Picture::load` or `Picture::decode`.
  std::vector<Detection> detect(const std::filesystem::path& picture,
                                const RunOptions& options = {}) const;
  std::vector<Detection> detect(std::span<const std::byte> picture,
                                const RunOptions& options = {}) const;

  /// What `detect` finds in each picture, of any number and sizes. Those that the model takes at
  /// one size share its runs. `options.timeout` is for the whole call.
  std::vector<std::vector<Detection>> detect_batch(std::span<const Picture* const> pictures,
                                                   const RunOptions& options = {}) const;
  std::vector<std::vector<Detection>> detect_batch(std::span<const Picture> pictures,
                                                   const RunOptions& options = {}) const;

  /// The most pictures in one run, and so how many `detect_batch` is best given: the model's fixed
  /// batch, or for an open one 8 on a GPU and 1 on the CPU.
  std::size_t batch_size() const noexcept;

  /// The names that `DetectorOptions::layout` takes.
  static std::span<const std::string_view> layouts() noexcept;

  /// "detect", "segment", "pose", "obb" and "classify".
  static std::span<const std::string_view> tasks() noexcept;

  std::string_view task() const noexcept;
  std::string_view layout() const noexcept;
  const ClassNames& names() const noexcept;
  const Session& session() const noexcept;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace ferrule
