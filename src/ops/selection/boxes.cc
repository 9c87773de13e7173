#include "ops/selection/boxes.h"

#include <bit>
#include <limits>
#include <map>

#include "ops/loops.h"
#include "ops/rules.h"
#include "ops/selection/radix_sort.h"
#include "ops/with_type.h"

namespace ferrule::ops {
namespace {

constexpr double kBoundless = std::numeric_limits<double>::infinity();

struct Box {
  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  std::array<float, 2> low;
  std::array<float, 2> high;
};

/// The boxes that have been selected. They lie in blocks, whose loops are vectorised.
class KeptBoxes {
 public:
  int64_t size() const { return size_; }

  void add(const Box& box) {
    if (size_ % kBlock == 0) blocks_.emplace_back();  // An empty box overlaps none.
    Block& block = blocks_.back();
    const int64_t i = size_++ % kBlock;
    for (const int axis : {0, 1}) {
      block.low[axis][i] = box.low[axis];
      block.high[axis][i] = box.high[axis];
    }
    block.area[i] = box.area();
  }

  /// In float32, which is what thresholds are chosen for: an overlap that equals one stays equal.
  bool hides(const Box box, float most_overlap) const {
    const float area = box.area();
    for (const Block& block : blocks_) {
      int count = 0;
      for (int64_t i = 0; i < kBlock; ++i) {
        const auto side = [&](int axis) {
          const float high = block.high[axis][i];
          const float low = block.low[axis][i];
          return (high < box.high[axis] ? high : box.high[axis]) -
                 (box.low[axis] < low ? low : box.low[axis]);
        };
        const float shared = side(0) * side(1);
        count += static_cast<int>(side(0) > 0) & static_cast<int>(side(1) > 0) &
                 static_cast<int>(shared / (area + block.area[i] - shared) > most_overlap);
      }
      if (count > 0) return true;
    }
    return false;
  }

 private:
  static constexpr int64_t kBlock = 16;
  using Numbers = std::array<float, kBlock>;

  struct Block {
    std::array<Numbers, 2> low;
    std::array<Numbers, 2> high;
    Numbers area;
  };

  std::vector<Block> blocks_;
  int64_t size_ = 0;
};

/// The indices of the scores of at least `least`, from the highest score down.
std::vector<int64_t> ranked_candidates(std::span<const float> scores, float least) {
  constexpr std::size_t kBlock = 32;  // Most scores are too low, and whole blocks are passed over.
  std::vector<int64_t> order;
  for (std::size_t start = 0; start < scores.size(); start += kBlock) {
    const std::size_t end = std::min(start + kBlock, scores.size());
    if (end - start == kBlock) {
      int count = 0;
      for (std::size_t i = 0; i < kBlock; ++i)
        count += static_cast<int>(scores[start + i] >= least);
      if (count == 0) continue;
    }
    std::size_t size = order.size();
    order.resize(size + kBlock);
    for (std::size_t i = start; i < end; ++i) {
      order[size] = static_cast<int64_t>(i);
      size += static_cast<std::size_t>(scores[i] >= least);
    }
    order.resize(size);
  }
  std::vector<int64_t> spare(order.size());
  radix_sort(std::span(order), spare.data(), [&](int64_t i) {
    const auto bits = std::bit_cast<std::uint32_t>(scores[i] + 0.0F);  // Both zeros are equal.
    return bits > INT32_MAX ? bits : INT32_MAX - bits;
  });
  return order;
}

Box box_from(const float* numbers, bool centered) {
  Box box{};
  for (const int axis : {0, 1}) {
    const float a = numbers[axis];
    const float b = numbers[axis + 2];
    box.low[axis] = centered ? a - (b / 2) : std::min(a, b);
    box.high[axis] = centered ? a + (b / 2) : std::max(a, b);
  }
  return box;
}

/// Some exporters write each number as a list of one.
template <class T>
T plugin_field(const Attributes& attributes, std::string_view name, T fallback) {
  const auto found = attributes.values.find(name);
  const auto* list =
      found != attributes.values.end() ? std::get_if<std::vector<T>>(&found->second) : nullptr;
  return list != nullptr && list->size() == 1 ? list->front() : attributes.get(name, fallback);
}

class EfficientNms final : public Op {
 public:
  explicit EfficientNms(const Attributes& attributes)
      : least_score_(plugin_field(attributes, "score_threshold", 0.5F)),
        least_overlap_(plugin_field(attributes, "iou_threshold", 0.5F)),
        limit_(plugin_field<int64_t>(attributes, "max_output_boxes", 100)),
        background_(plugin_field<int64_t>(attributes, "background_class", -1)),
        coding_(plugin_field<int64_t>(attributes, "box_coding", 0)),
        takes_logits_(plugin_field<int64_t>(attributes, "score_activation", 0) != 0),
        ignores_classes_(plugin_field<int64_t>(attributes, "class_agnostic", 0) != 0) {
    if (limit_ < 1 || limit_ > INT32_MAX)
      invalid("attribute \"max_output_boxes\": expected 1 to {}, got {}", INT32_MAX, limit_);
    if (coding_ != 0 && coding_ != 1)
      invalid("attribute \"box_coding\": expected 0 or 1, got {}", coding_);
    if (takes_logits_)
      least_score_ = least_score_ > 0 ? std::log(least_score_ / (1 - least_score_)) : -INFINITY;
  }

  std::string_view name() const override { return "EfficientNMS_TRT"; }
  Arity arity() const override { return {2, 3, 4}; }

  DataType output_type(InputTypes inputs, std::size_t index) const override {
    const DataType type = common_type(inputs, Types::Float);
    return index == 0 || index == 3 ? DataType::Int32 : type;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    const Dim open = Dim::unknown();
    expect_shape(inputs[1], inputs[1]->rank() == 4 ? Dims{open, open, open, 1} : unknown_dims(3),
                 "scores");
    const Dims& scores = inputs[1]->dims();
    const auto one_or = [](const Fact* fact, std::size_t axis, const Dim& size) {
      return fact != nullptr && axis < fact->rank() && differs(fact->dims()[axis], 1)
                 ? size
                 : Dim::unknown();
    };
    Dims boxes{scores[0], scores[1], 4};
    if (inputs[0]->rank() == 4) boxes.insert(boxes.begin() + 2, one_or(inputs[0], 2, scores[2]));
    expect_shape(inputs[0], boxes, "boxes");
    expect_shape(inputs[2], {one_or(inputs[2], 0, scores[0]), scores[1], 4}, "anchors");
    for (Fact& output : outputs) output.shape = {scores[0], limit_};
    outputs[0].shape = {scores[0], 1};
    if (outputs.size() > 1) outputs[1].shape = {scores[0], limit_, 4};
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    for (Tensor& output : outputs) std::ranges::fill(output.bytes(), std::byte{0});
    if (inputs[1].size() == 0) return;
    const Tensor scores = with_type(inputs[1], DataType::Float32);
    const int64_t batch = scores.shape()[0];
    const int64_t each = std::ssize(scores) / batch;
    workers.share(batch, 2 * each, [&](int64_t begin, int64_t end) {
      for (int64_t n = begin; n < end; ++n)
        select(n, scores.data<float>().subspan(n * each, each), inputs, outputs);
    });
  }

 private:
  using Corners = std::array<float, 4>;

  /// The plugin looks at no more of a picture's scores.
  static constexpr int64_t kMostCandidates = 5000;

  void select(int64_t n, std::span<const float> scores, Inputs inputs, Outputs outputs) const {
    const int64_t classes = inputs[1].shape()[2];
    const float most_overlap = std::nextafter(least_overlap_, -INFINITY);
    std::map<int64_t, KeptBoxes> kept;
    int64_t candidates = 0;
    int64_t count = 0;
    for (const int64_t index : ranked_candidates(scores, least_score_)) {
      const int64_t label = index % classes;
      if (label == background_) continue;
      if (count == limit_ || candidates++ == kMostCandidates) break;
      const Corners corners = decoded(inputs, n, index / classes, label);
      const Box box = box_from(corners.data(), false);
      KeptBoxes& rivals = kept[ignores_classes_ ? 0 : label];
      if (least_overlap_ <= 0 ? rivals.size() > 0 : rivals.hides(box, most_overlap)) continue;
      rivals.add(box);
      const int64_t place = (n * limit_) + count++;
      const double score =
          takes_logits_ ? 1 / (1 + std::exp(-double{scores[index]})) : scores[index];
      const std::array<double, 4> numbers{corners[0], corners[1], corners[2], corners[3]};
      if (outputs.size() > 1) store<double>(numbers, outputs[1], place * 4);
      if (outputs.size() > 2) store<double>({&score, 1}, outputs[2], place);
      if (outputs.size() > 3) store<int64_t>({&label, 1}, outputs[3], place);
    }
    store<int64_t>({&count, 1}, outputs[0], n);
  }

  Corners decoded(Inputs inputs, int64_t n, int64_t anchor, int64_t label) const {
    const auto read = [](const Tensor& tensor, int64_t row) {
      std::array<double, 4> numbers{};
      load<double>(tensor, numbers, row * 4);
      return numbers;
    };
    const Shape& shape = inputs[0].shape();
    const int64_t row = (n * shape[1]) + anchor;
    const bool is_shared = shape.size() == 3 || shape[2] == 1;
    const auto box = read(inputs[0], is_shared ? row : (row * shape[2]) + label);
    const bool has_anchors = static_cast<bool>(inputs[2]);
    const auto base = has_anchors ? read(inputs[2], inputs[2].shape()[0] == 1 ? anchor : row) : box;
    Corners corners{};
    for (const int axis : {0, 1}) {
      std::pair pair{box[axis], box[axis + 2]};
      auto& [a, b] = pair;
      const double base_a = base[axis];
      const double base_b = base[axis + 2];
      if (has_anchors && coding_ == 0)
        pair = {std::min(a, b) + std::min(base_a, base_b),
                std::max(a, b) + std::max(base_a, base_b)};
      if (has_anchors && coding_ == 1) pair = {(a * base_b) + base_a, base_b * std::exp(b)};
      if (coding_ == 1) pair = {a - (b / 2), a + (b / 2)};
      corners[axis] = static_cast<float>(a);
      corners[axis + 2] = static_cast<float>(b);
    }
    return corners;
  }

  float least_score_;    // A logit, if the scores are.
  float least_overlap_;  // That hides a box.
  int64_t limit_;
  int64_t background_;
  int64_t coding_;  // 0 for corners, 1 for a centre and a size.
  bool takes_logits_;
  bool ignores_classes_;
};

}  // namespace

DataType NonMaxSuppression::output_type(InputTypes inputs, std::size_t /*index*/) const {
  common_type(std::array{inputs[0], inputs[1], inputs[3], inputs[4]}, Types::Any);
  if (inputs[0] != DataType::Float32)
    invalid("boxes: expected float32, got {}", type_name(inputs[0]));
  expect_type(inputs[2], Types::Index, "max_output_boxes_per_class");
  return DataType::Int64;
}

void NonMaxSuppression::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_shape(inputs[0], {Dim::unknown(), Dim::unknown(), 4}, "boxes");
  const Dims& boxes = inputs[0]->dims();
  expect_shape(inputs[1], {boxes[0], Dim::unknown(), boxes[1]}, "scores");
  expect_scalar(inputs[2], "max_output_boxes_per_class");
  expect_scalar(inputs[3], "iou_threshold");
  expect_scalar(inputs[4], "score_threshold");
  outputs[0].shape = {Dim::unknown(), 3};
}

std::vector<Tensor> NonMaxSuppression::run(Inputs inputs, std::size_t /*outputs*/,
                                           const Workers& workers) const {
  const auto limit = scalar<int64_t>(inputs[2]);
  const auto most_overlap = scalar<double>(inputs[3]);
  if (!(most_overlap >= 0 && most_overlap <= 1)) {
    invalid("iou_threshold: expected 0 to 1, got {}", most_overlap);
  }
  // A score must be above a threshold that is given.
  auto least = static_cast<float>(scalar<double>(inputs[4], -kBoundless));
  if (inputs[4]) least = least == kBoundless ? NAN : std::nextafter(least, INFINITY);
  if (limit <= 0 || inputs[1].size() == 0) return {Tensor(DataType::Int64, {0, 3})};

  const Lanes lanes(inputs[1].shape(), 1);
  std::vector<std::vector<int64_t>> selected(lanes.outer * lanes.length);
  workers.share(std::ssize(selected), 2 * lanes.inner, [&](int64_t begin, int64_t end) {
    for (int64_t lane = begin; lane < end; ++lane) {
      const auto scores = inputs[1].data<float>().subspan(lane * lanes.inner, lanes.inner);
      const float* const boxes = &inputs[0].data<float>()[lane / lanes.length * lanes.inner * 4];
      KeptBoxes kept;
      for (const int64_t index : ranked_candidates(scores, least)) {
        const Box box = box_from(boxes + (index * 4), centered);
        if (kept.hides(box, static_cast<float>(most_overlap))) continue;
        kept.add(box);
        selected[lane].push_back(index);
        if (kept.size() == limit) break;
      }
    }
  });
  std::vector<int64_t> rows;
  for (int64_t lane = 0; lane < std::ssize(selected); ++lane) {
    for (const int64_t index : selected[lane]) {
      rows.insert(rows.end(), {lane / lanes.length, lane % lanes.length, index});
    }
  }
  return {Tensor::from({std::ssize(rows) / 3, 3}, rows)};
}

DataType PaddedNonMaxSuppression::output_type(InputTypes inputs, std::size_t index) const {
  return NonMaxSuppression(centered).output_type(inputs, index);
}

void PaddedNonMaxSuppression::infer(InputFacts inputs, OutputFacts outputs) const {
  NonMaxSuppression(centered).infer(inputs, outputs);
  outputs[1].shape = Dims{1};
  const std::optional<Shape> scores = to_shape(inputs[1]->dims());
  if (!scores || (inputs[2] != nullptr && !inputs[2]->data)) return;
  const int64_t limit = inputs[2] != nullptr ? scalar<int64_t>(inputs[2]->data) : 0;
  const Shape most = {(*scores)[0], (*scores)[1], std::clamp<int64_t>(limit, 0, (*scores)[2])};
  outputs[0].shape = {element_count(most), 3};
}

void PaddedNonMaxSuppression::compute(Inputs inputs, Outputs outputs,
                                      const Workers& workers) const {
  const Tensor rows = NonMaxSuppression(centered).run(inputs, 1, workers)[0];
  const std::span<int64_t> padded = outputs[0].data<int64_t>();
  std::fill(std::ranges::copy(rows.data<int64_t>(), padded.begin()).out, padded.end(), 0);
  outputs[1].data<int64_t>()[0] = rows.shape()[0];
}

OpPtr make_efficient_nms(const Attributes& attributes) {
  return std::make_shared<EfficientNms>(attributes);
}

OpPtr make_non_max_suppression(const Attributes& attributes) {
  return std::make_shared<NonMaxSuppression>(flag(attributes, "center_point_box"));
}

}  // namespace ferrule::ops
