#include "ferrule/detector.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/errors.h"
#include "base/shape.h"
#include "vision/card_feeder.h"
#include "vision/decoding.h"
#include "vision/hugging_face.h"
#include "vision/layout.h"
#include "vision/metadata.h"
#include "vision/placing.h"
#include "vision/ports.h"
#include "vision/task.h"

namespace ferrule {
namespace vision {
namespace {

const DetectorOptions& checked(const DetectorOptions& options) {
  const auto expect_share = [](std::string_view name, float value) {
    if (!(value >= 0 && value <= 1)) invalid("{}: expected 0 to 1, got {}", name, value);
  };
  expect_share("confidence", options.confidence);
  expect_share("iou", options.iou);
  if (options.max_boxes == 0) invalid("max_boxes: expected 1 or more, got 0");
  if (options.size < 0 || options.size > Picture::kMaxSide) {
    invalid("size: expected 0 to {}, got {}", Picture::kMaxSide, options.size);
  }
  if (!options.layout.empty()) layout_named(options.layout);
  if (!options.task.empty()) task_named(options.task);
  checked_names({options.names.begin(), options.names.end()});
  return options;
}

DetectorOptions with_folder_of(const std::filesystem::path& model, DetectorOptions options) {
  if (options.model_folder.empty()) {
    options.model_folder = model.has_parent_path() ? model.parent_path() : ".";
  }
  return options;
}

/// `side` is the option, and 0 if it was not given.
Canvas canvas_for(Layout layout, const TensorInfo& input, const ModelInfo& info, int side) {
  const Dimension& height = (*input.shape)[2];
  const Dimension& width = (*input.shape)[3];
  const bool is_open = !height.size && !width.size;
  Canvas canvas{.antialias = layout >= Layout::RtDetrOriginal,
                .standardise = layout == Layout::HfDetr};
  if (is_yolo(layout)) {
    constexpr int kLargestStride = 256;
    const int stride = parse_integer(metadata_entry(info, "stride")).value_or(0);
    canvas.fit = Canvas::Fit::Letterbox;
    canvas.stride = is_open && stride > 0 && stride <= kLargestStride ? stride : 0;
  } else if (layout == Layout::HfDetr && is_open) {
    canvas.fit = Canvas::Fit::ShorterSide;
  } else if (layout == Layout::Classes) {
    canvas.fit = Canvas::Fit::Crop;
  }

  const int usual = layout == Layout::HfDetr ? 800 : layout == Layout::Classes ? 224 : 640;
  const Size trained = parse_size(metadata_entry(info, "imgsz")).value_or(Size{usual, usual});
  const auto choose = [&](const Dimension& axis, int otherwise) {
    std::int64_t size = axis.size.value_or(side != 0 ? side : otherwise);
    if (side != 0 && size != side) {
      invalid("the size cannot be {}: the model takes {}", side, describe(input));
    }
    if (canvas.stride != 0) size = (size + canvas.stride - 1) / canvas.stride * canvas.stride;
    if (size < 1 || size > Picture::kMaxSide) {
      unsupported("expected an input with sides of 1 to {}, got {}", Picture::kMaxSide, size);
    }
    return static_cast<int>(size);
  };
  canvas.size = {choose(width, trained.width), choose(height, trained.height)};
  return canvas;
}

/// One picture's part of the first output, and of the prototypes. None if the model leaves open
/// what tells layouts apart. Of a DETR's several outputs, only the last axis does.
std::optional<std::vector<Shape>> declared_shapes(const Ports& ports) {
  const auto& axes = ports.outputs[0].shape;
  if (!axes || axes->size() < 2 || axes->size() > 3 || !axes->back().size) return std::nullopt;
  if (ports.box_outputs() == 1 && !(*axes)[1].size) return std::nullopt;
  if (ports.has_prototypes && !(*ports.outputs[1].shape)[1].size) return std::nullopt;
  std::vector<Shape> shapes(ports.has_prototypes ? 2 : 1, Shape{1});
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    for (const Dimension& axis : std::span(*ports.outputs[i].shape).subspan(1)) {
      shapes[i].push_back(axis.size.value_or(1));
    }
  }
  return shapes;
}

/// The most pictures that one run is given.
std::size_t largest_batch(const Session& session, const Ports& ports, Layout layout) {
  constexpr int kGpuBatch = 8;
  if (ports.fixed_batch()) return *ports.fixed_batch();
  const std::string device = session.device().name();
  const auto is_open = [](const TensorInfo& output) {
    return !output.shape || (!output.shape->empty() && !(*output.shape)[0].size);
  };
  if (device == "cpu" || device == "reference" || !std::ranges::all_of(ports.outputs, is_open)) {
    return 1;
  }
  // ultralytics' nms=True unrolls a loop over the batch that it was exported with, and finds
  // nothing in the pictures past that.
  if (layout == Layout::YoloV10 && metadata_entry(session.info(), "end2end") != "True") {
    const int unrolled = parse_integer(metadata_entry(session.info(), "batch")).value_or(1);
    return std::clamp(unrolled, 1, kGpuBatch);
  }
  return kGpuBatch;
}

}  // namespace
}  // namespace vision

struct Detector::State {
  using Layout = vision::Layout;

  State(const Session& model, const DetectorOptions& given)
      : session(model), options(vision::checked(given)), ports(model.info()) {
    const ModelInfo& info = session.info();
    const auto written = vision::parse_class_names(vision::metadata_entry(info, "names"));
    const ClassNames own(written.begin(), written.end());
    if (options.names.empty()) {
      options.names =
          in_context([] { return "the model's metadata"; },
                     [&] { return vision::checked_names(written, ErrorCode::Unsupported); });
    }

    const vision::Task task = vision::choose_task(options.task, info, ports.has_prototypes);

    // Until the layout is known, any canvas of the usual size will do.
    layout = task == vision::Task::Classify ? Layout::Classes : Layout::YoloV8;
    canvas = vision::canvas_for(layout, ports.picture, info, options.size);
    const std::vector<Shape> shapes = output_shapes();
    head = vision::head_of(task, shapes, info, options);
    const vision::Signature signature{ports.box_outputs(), shapes[0], head};
    layout = choose_layout(signature, own.empty() ? options.names.size() : own.size());
    vision::expect_layout(layout, signature);
    canvas = vision::canvas_for(layout, ports.picture, info, options.size);

    const std::int64_t classes = *vision::classes_scored(layout, signature);
    if (classes != 0 && !options.names.empty() && std::ssize(options.names) != classes) {
      const bool is_own = given.names.empty();
      const bool may_have_extras = layout == Layout::YoloV8 && task == vision::Task::Detect &&
                                   vision::metadata_entry(info, "task").empty() &&
                                   classes > std::ssize(options.names);
      fail(is_own ? ErrorCode::Unsupported : ErrorCode::InvalidArgument,
           "as {} the model has {} classes, but {} {} names{}", vision::name_of(layout), classes,
           is_own ? "its metadata has" : "it was given", options.names.size(),
           may_have_extras ? format(". {}", vision::kTaskHint) : "");
    }
    if (!own.empty() && options.names.size() != own.size()) {
      invalid("the model has {} classes, but it was given {} names", own.size(),
              options.names.size());
    }
    batch_size = vision::largest_batch(session, ports, layout);
    feeder = vision::CardFeeder::make(session, ports, canvas);
  }

  Layout choose_layout(const vision::Signature& signature, std::size_t names) const {
    if (signature.outputs == 2) {
      if (const std::optional<Layout> family = vision::layout_in_folder(options.model_folder)) {
        if (options.layout.empty() || options.layout == vision::name_of(*family)) return *family;
        invalid("the layout cannot be {}: the model's config.json shows {}", options.layout,
                vision::name_of(*family));
      }
    }
    if (!options.layout.empty()) return vision::layout_named(options.layout);
    const Layout found = vision::recognise(signature, canvas.size, session.info(), names);
    // Unlike RT-DETR, those families take a mask, and have a sigmoid for each of COCO's 91 numbers.
    if ((found == Layout::HfRtDetr && ports.mask) ||
        (vision::classes_scored(Layout::HfRtDetr, signature) == 91 && names != 90)) {
      unsupported(
          "the model looks like a Deformable or Conditional DETR, whose outputs would be misread. "
          "If it is not, put its config.json beside it, or use the layout option (--layout)");
    }
    return found;
  }

  /// Each output has a part for each picture. A fixed batch is filled up with the last of them.
  std::vector<Tensor> run(std::vector<vision::Placed> batch, RunOptions how) const {
    if (ports.fixed_batch()) batch.resize(*ports.fixed_batch(), vision::Placed(batch.back()));
    how.outputs.clear();
    for (const TensorInfo& output : ports.outputs) how.outputs.push_back(output.name);
    std::vector<Tensor> outputs;
    if (feeder) {
      outputs = feeder->run(batch, how);
    } else {
      Feeds feeds = ports.other_feeds(batch);
      feeds[ports.picture.name] = vision::planes_of(batch, ports.picture.type);
      outputs = session.run(feeds, how);
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].shape().empty() || outputs[i].shape()[0] != std::ssize(batch)) {
        unsupported("expected the output \"{}\" to have a batch of {}, got {}", how.outputs[i],
                    batch.size(), describe(outputs[i]));
      }
    }
    return outputs;
  }

  std::vector<Shape> output_shapes() const {
    if (auto declared = vision::declared_shapes(ports)) return *std::move(declared);
    const Picture black(canvas.size.width, canvas.size.height);
    std::vector<Shape> shapes;
    for (const Tensor& output : run({{&black, {canvas.size, canvas}}}, {})) {
      shapes.push_back(vision::part_of(output, 0).shape());
    }
    return shapes;
  }

  Session session;
  DetectorOptions options;
  vision::Ports ports;
  vision::Canvas canvas;
  Layout layout = {};
  vision::Head head;
  std::size_t batch_size = 1;
  std::unique_ptr<const vision::CardFeeder> feeder;  ///< Null unless it sends the pictures.
};

Detector::Detector(const Session& session, const DetectorOptions& options)
    : state_(std::make_shared<const State>(session, options)) {}

Detector::Detector(const std::filesystem::path& model, const DetectorOptions& options,
                   const SessionOptions& session_options)
    : Detector(Session(model, session_options), vision::with_folder_of(model, options)) {}

Detector::Detector(std::span<const std::byte> model, const DetectorOptions& options,
                   const SessionOptions& session_options)
    : Detector(Session(model, session_options), options) {}

std::vector<Detection> Detector::detect(const Picture& picture, const RunOptions& options) const {
  return std::move(detect_batch({&picture, 1}, options)[0]);
}

std::vector<std::vector<Detection>> Detector::detect_batch(std::span<const Picture> pictures,
                                                           const RunOptions& options) const {
  std::vector<const Picture*> places;
  for (const Picture& picture : pictures) places.push_back(&picture);
  return detect_batch(places, options);
}

std::vector<std::vector<Detection>> Detector::detect_batch(std::span<const Picture* const> pictures,
                                                           const RunOptions& options) const {
  const auto start = std::chrono::steady_clock::now();
  std::vector<vision::Placed> all;
  std::map<std::pair<int, int>, std::vector<std::size_t>> by_canvas;
  for (const Picture* picture : pictures) {
    if (picture == nullptr) invalid("pictures: expected a picture at {}, got null", all.size());
    const vision::Placing placing(vision::size_of(*picture), state_->canvas);
    by_canvas[{placing.size().width, placing.size().height}].push_back(all.size());
    all.push_back({picture, placing});
  }

  std::vector<std::vector<Detection>> found(all.size());
  for (const auto& [canvas, indices] : by_canvas) {
    for (std::size_t first = 0; first < indices.size(); first += batch_size()) {
      const std::size_t count = std::min(batch_size(), indices.size() - first);
      std::vector<vision::Placed> batch;
      for (std::size_t i = 0; i < count; ++i) batch.push_back(all[indices[first + i]]);
      RunOptions how = options;
      if (how.timeout) *how.timeout -= std::chrono::steady_clock::now() - start;
      const std::vector<Tensor> outputs = state_->run(batch, std::move(how));
      for (std::size_t i = 0; i < count; ++i) {
        std::vector<Tensor> parts;
        for (const Tensor& output : outputs) parts.push_back(vision::part_of(output, i));
        found[indices[first + i]] = vision::decode_outputs(
            std::move(parts), state_->layout, state_->head, batch[i].placing, state_->options);
      }
    }
  }
  return found;
}

std::vector<Detection> Detector::detect(const std::filesystem::path& picture,
                                        const RunOptions& options) const {
  return detect(Picture::load(picture), options);
}

std::vector<Detection> Detector::detect(std::span<const std::byte> picture,
                                        const RunOptions& options) const {
  return detect(Picture::decode(picture), options);
}

std::span<const std::string_view> Detector::layouts() noexcept { return vision::kLayoutNames; }
std::span<const std::string_view> Detector::tasks() noexcept { return vision::kTaskNames; }
std::string_view Detector::task() const noexcept { return vision::name_of(state_->head.task); }
std::size_t Detector::batch_size() const noexcept { return state_->batch_size; }
std::string_view Detector::layout() const noexcept { return vision::name_of(state_->layout); }
const ClassNames& Detector::names() const noexcept { return state_->options.names; }
const Session& Detector::session() const noexcept { return state_->session; }

}  // namespace ferrule
