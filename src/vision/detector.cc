#include "ferrule/detector.h"

#include <algorithm>

#include "base/errors.h"
#include "vision/candidates.h"
#include "vision/card_feeder.h"
#include "vision/hugging_face.h"
#include "vision/layout.h"
#include "vision/metadata.h"
#include "vision/placing.h"
#include "vision/ports.h"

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
  checked_names({options.names.begin(), options.names.end()});
  return options;
}

DetectorOptions with_folder_of(const std::filesystem::path& model, DetectorOptions options) {
  if (options.model_folder.empty()) {
    options.model_folder = model.has_parent_path() ? model.parent_path() : ".";
  }
  return options;
}

void expect_detection_task(const ModelInfo& info) {
  const std::string_view task = metadata_entry(info, "task");
  for (const std::string_view other : {"segment", "pose", "obb", "classify"}) {
    if (task == other) unsupported("expected a model whose task is detect, got {}", task);
  }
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
  }

  const int usual = layout == Layout::HfDetr ? 800 : 640;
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

/// None if it leaves open what tells layouts apart. Of several outputs, only the last axis does.
std::optional<Shape> declared_shape(const std::vector<TensorInfo>& outputs) {
  const auto& axes = outputs[0].shape;
  if (!axes || axes->size() != 3 || !(*axes)[2].size) return std::nullopt;
  if (outputs.size() == 1 && !(*axes)[1].size) return std::nullopt;
  return Shape{(*axes)[0].size.value_or(1), (*axes)[1].size.value_or(1), *(*axes)[2].size};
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

    // Until the layout is known, any canvas of the usual size will do.
    canvas = vision::canvas_for(Layout::YoloV8, ports.picture, info, options.size);
    const vision::Signature signature{ports.outputs.size(), output_shape()};
    layout = choose_layout(signature, own.empty() ? options.names.size() : own.size());
    vision::expect_layout(layout, signature);
    canvas = vision::canvas_for(layout, ports.picture, info, options.size);

    const std::int64_t classes = *vision::classes_scored(layout, signature);
    if (classes != 0 && !options.names.empty() && std::ssize(options.names) != classes) {
      const bool is_own = given.names.empty();
      fail(is_own ? ErrorCode::Unsupported : ErrorCode::InvalidArgument,
           "as {} the model has {} classes, but {} {} names", vision::name_of(layout), classes,
           is_own ? "its metadata has" : "it was given", options.names.size());
    }
    if (!own.empty() && options.names.size() != own.size()) {
      invalid("the model has {} classes, but it was given {} names", own.size(),
              options.names.size());
    }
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

  std::vector<Tensor> run(const Picture& picture, const vision::Placing& placing,
                          RunOptions how) const {
    how.outputs.clear();
    for (const TensorInfo& output : ports.outputs) how.outputs.push_back(output.name);
    if (feeder) return feeder->run(picture, placing, how);
    Feeds feeds = ports.other_feeds(placing.size(), vision::size_of(picture));
    feeds[ports.picture.name] = placing.planes(picture, ports.picture.type);
    return session.run(feeds, how);
  }

  Shape output_shape() const {
    if (std::optional<Shape> declared = vision::declared_shape(ports.outputs)) return *declared;
    const Picture black(canvas.size.width, canvas.size.height);
    return run(black, {canvas.size, canvas}, {})[0].shape();
  }

  Session session;
  DetectorOptions options;
  vision::Ports ports;
  vision::Canvas canvas;
  Layout layout = {};
  std::unique_ptr<const vision::CardFeeder> feeder;  ///< Null unless it sends the pictures.
};

Detector::Detector(const Session& session, const DetectorOptions& options) {
  vision::expect_detection_task(session.info());
  state_ = std::make_shared<const State>(session, options);
}

Detector::Detector(const std::filesystem::path& model, const DetectorOptions& options,
                   const SessionOptions& session_options)
    : Detector(Session(model, session_options), vision::with_folder_of(model, options)) {}

Detector::Detector(std::span<const std::byte> model, const DetectorOptions& options,
                   const SessionOptions& session_options)
    : Detector(Session(model, session_options), options) {}

std::vector<Detection> Detector::detect(const Picture& picture, const RunOptions& options) const {
  using vision::Layout;
  const DetectorOptions& limits = state_->options;
  const Layout layout = state_->layout;
  const vision::Size size = vision::size_of(picture);
  const vision::Placing placing(size, state_->canvas);
  const std::vector<Tensor> outputs = state_->run(picture, placing, options);

  if (layout == Layout::YoloV8 && limits.layout.empty() && limits.names.empty()) {
    vision::expect_no_angles(outputs[0]);
  }

  const bool has_duplicates = layout == Layout::YoloV5 || layout == Layout::YoloV8;
  std::vector<Detection> found;
  for (const auto& [box, score, label] :
       vision::suppress(vision::read_candidates(layout, outputs, size, limits.confidence),
                        has_duplicates ? limits.iou : 1, limits.max_boxes)) {
    const auto name = names().find(label);
    found.push_back({vision::is_yolo(layout) ? placing.restore(box) : box, score, label,
                     name == names().end() ? format("class {}", label) : name->second});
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
std::string_view Detector::layout() const noexcept { return vision::name_of(state_->layout); }
const ClassNames& Detector::names() const noexcept { return state_->options.names; }
const Session& Detector::session() const noexcept { return state_->session; }

}  // namespace ferrule
