#include "ops/selection/boxes.h"

#include <limits>

#include "ops/loops.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

constexpr double kBoundless = std::numeric_limits<double>::infinity();

/// In float32, which is what thresholds are chosen for: an overlap that equals one stays equal.
struct Box {
  float overlap(const Box& other) const {
    float shared = 1;
    for (const int axis : {0, 1}) {
      shared *= std::max(
          std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]), 0.0F);
    }
    return shared > 0 ? shared / (area() + other.area() - shared) : 0;
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  std::array<float, 2> low;
  std::array<float, 2> high;
};

/// (boxes [N, B, 4], scores [N, C, B], limit?, iou_threshold?, score_threshold?) to rows of
/// (batch, class, box). Of equal scores the lower index comes first, and NaN is never selected.
class NonMaxSuppression final : public Op {
 public:
  explicit NonMaxSuppression(bool centered) : centered_(centered) {}

  std::string_view name() const override { return "NonMaxSuppression"; }
  Arity arity() const override { return {2, 5}; }
  bool shape_needs_data(std::size_t /*input*/) const override { return true; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    common_type(std::array{inputs[0], inputs[1], inputs[3], inputs[4]}, Types::Any);
    if (inputs[0] != DataType::Float32)
      invalid("boxes: expected float32, got {}", type_name(inputs[0]));
    expect_type(inputs[2], Types::Index, "max_output_boxes_per_class");
    return DataType::Int64;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_shape(inputs[0], {Dim::unknown(), Dim::unknown(), 4}, "boxes");
    const Dims& boxes = inputs[0]->dims();
    expect_shape(inputs[1], {boxes[0], Dim::unknown(), boxes[1]}, "scores");
    expect_scalar(inputs[2], "max_output_boxes_per_class");
    expect_scalar(inputs[3], "iou_threshold");
    expect_scalar(inputs[4], "score_threshold");
    outputs[0].shape = {Dim::unknown(), 3};
    std::array<Tensor, 5> tensors;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (inputs[i] == nullptr) continue;
      if (!inputs[i]->data) return;
      tensors[i] = inputs[i]->data;
    }
    outputs[0].shape = {std::ssize(select(tensors)) / 3, 3};
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    store<int64_t>(select(inputs), outputs[0]);
  }

 private:
  Box box_at(const Tensor& boxes, int64_t index) const {
    const auto numbers = boxes.data<float>().subspan(index * 4, 4);
    Box box{};
    for (const int axis : {0, 1}) {
      const float a = numbers[axis];
      const float b = numbers[axis + 2];
      box.low[axis] = centered_ ? a - (b / 2) : std::min(a, b);
      box.high[axis] = centered_ ? a + (b / 2) : std::max(a, b);
    }
    return box;
  }

  std::vector<int64_t> select(Inputs inputs) const {
    const auto limit = scalar<int64_t>(inputs[2]);
    const auto most_overlap = scalar<double>(inputs[3]);
    if (!(most_overlap >= 0 && most_overlap <= 1)) {
      invalid("iou_threshold: expected 0 to 1, got {}", most_overlap);
    }
    std::vector<int64_t> rows;
    if (limit <= 0 || inputs[1].size() == 0) return rows;
    const Lanes lanes(inputs[1].shape(), 1);
    const auto threshold = static_cast<float>(scalar<double>(inputs[4], -kBoundless));
    const bool has_threshold = static_cast<bool>(inputs[4]);
    for (int64_t lane = 0; lane < lanes.outer * lanes.length; ++lane) {
      const int64_t batch = lane / lanes.length;
      const auto scores = inputs[1].data<float>().subspan(lane * lanes.inner, lanes.inner);
      const auto is_worse = [&](int64_t a, int64_t b) {
        return scores[a] < scores[b] || (scores[a] == scores[b] && a > b);
      };
      std::vector<int64_t> heap;
      for (std::size_t i = 0; i < scores.size(); ++i) {
        if (scores[i] >= threshold && !(has_threshold && scores[i] == threshold))
          heap.push_back(static_cast<int64_t>(i));
      }
      std::make_heap(heap.begin(), heap.end(), is_worse);
      for (std::vector<Box> kept; !heap.empty() && std::ssize(kept) < limit; heap.pop_back()) {
        std::pop_heap(heap.begin(), heap.end(), is_worse);
        const Box box = box_at(inputs[0], (batch * lanes.inner) + heap.back());
        const auto hides = [&](const Box& better) { return box.overlap(better) > most_overlap; };
        if (std::ranges::any_of(kept, hides)) continue;
        kept.push_back(box);
        rows.insert(rows.end(), {batch, lane % lanes.length, heap.back()});
      }
    }
    return rows;
  }

  bool centered_;
};

/// Where the picture that a box names starts in x [N, C, H, W].
int64_t picture_offset(const Tensor& x, double index) {
  const int64_t count = x.shape()[0];
  if (!(index >= 0 && index < static_cast<double>(count))) {
    invalid("batch index {} is out of range for {} pictures", index, count);
  }
  return static_cast<int64_t>(index) * (std::ssize(x) / count);
}

/// (x [N, C, H, W], boxes [R, 4], batch_indices [R]). A box that is not finite gives NaN.
class RoiAlign final : public Op {
 public:
  explicit RoiAlign(const Attributes& attributes)
      : height_(bounded(attributes, "output_height", 1, 1)),
        width_(bounded(attributes, "output_width", 1, 1)),
        ratio_(attributes.get<int64_t>("sampling_ratio", 0)),
        scale_(attributes.get("spatial_scale", 1.0F)),
        takes_max_(choice<bool>(attributes, "mode", {{"avg", false}, {"max", true}})),
        half_pixel_(attributes.opset >= 16 &&
                    choice<bool>(attributes, "coordinate_transformation_mode",
                                 {{"half_pixel", true}, {"output_half_pixel", false}})) {
    if (ratio_ > kMaxRatio) {
      unsupported("attribute \"sampling_ratio\": expected at most {}, got {}", kMaxRatio, ratio_);
    }
  }

  std::string_view name() const override { return "RoiAlign"; }
  Arity arity() const override { return {3}; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[2], Types::Index, "batch_indices");
    return common_type(inputs.first(2), Types::Float);
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_rank(inputs[0], 4, "input");
    expect_shape(inputs[1], {Dim::unknown(), 4}, "rois");
    expect_shape(inputs[2], {inputs[1]->dims()[0]}, "batch_indices");
    outputs[0].shape = {inputs[1]->dims()[0], inputs[0]->dims()[1], height_, width_};
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    const Shape& shape = inputs[0].shape();
    const std::vector<double> x = widen<double>(inputs[0]);
    const std::vector<double> boxes = widen<double>(inputs[1]);
    const std::vector<double> pictures = widen<double>(inputs[2]);
    std::vector<double> y(shape[1] * height_ * width_);
    for (int64_t r = 0; r < std::ssize(pictures); ++r) {
      const double* plane = x.data() + picture_offset(inputs[0], pictures[r]);
      const double* box = &boxes[r * 4];
      const std::vector<Bin> rows = bins(box[1], box[3], height_, shape[2]);
      const std::vector<Bin> columns = bins(box[0], box[2], width_, shape[3]);
      auto result = y.begin();
      for (int64_t c = 0; c < shape[1]; ++c, plane += shape[2] * shape[3]) {
        for (const Bin& row : rows) {
          for (const Bin& column : columns) *result++ = pool(plane, shape[3], row, column);
        }
      }
      store<double>(y, outputs[0], r * std::ssize(y));
    }
  }

 private:
  static constexpr int64_t kMaxRatio = 1024;

  struct Tap {
    int64_t index;
    double weight;
  };

  /// One output's samples along one axis. Those on the picture have two taps, the others none.
  struct Bin {
    double samples;
    std::vector<Tap> taps;
  };

  std::vector<Bin> bins(double from, double to, int64_t count, int64_t size) const {
    const double start = (from * scale_) - (half_pixel_ ? 0.5 : 0);
    const double extent = (to - from) * scale_;
    if (!std::isfinite(start + extent)) return std::vector<Bin>(count, {std::nan("")});
    const double step = (half_pixel_ ? extent : std::max(extent, 1.0)) / static_cast<double>(count);
    const double samples =
        ratio_ > 0 ? static_cast<double>(ratio_) : std::max(std::ceil(step), 0.0);
    std::vector<Bin> result(count, {samples});
    if (samples == 0 || size == 0) return result;
    const double spacing = step / samples;
    const auto side = static_cast<double>(size);
    for (int64_t i = 0; i < count; ++i) {
      const double begin = start + (static_cast<double>(i) * step);
      // A box may be far larger than the picture. Its own samples are over half a pixel apart.
      const double first = ratio_ > 0 ? 0 : std::max(std::floor((-1 - begin) / spacing) - 1, 0.0);
      const double visits = ratio_ > 0 ? samples : std::min(samples - first, (2 * side) + 8);
      for (int64_t k = 0; static_cast<double>(k) < visits; ++k) {
        const double at = begin + ((first + static_cast<double>(k) + 0.5) * spacing);
        if (!(at >= -1 && at <= side)) continue;
        const double inside = std::clamp(at, 0.0, side - 1);
        const auto low = static_cast<int64_t>(inside);
        const double fraction = inside - static_cast<double>(low);
        result[i].taps.insert(result[i].taps.end(),
                              {{low, 1 - fraction}, {std::min(low + 1, size - 1), fraction}});
      }
    }
    return result;
  }

  /// As ONNX has it, the maximum is that of the weighted corners and not of the samples.
  double pool(const double* plane, int64_t width, const Bin& row, const Bin& column) const {
    const double samples = row.samples * column.samples;
    if (!(samples > 0)) return samples;
    const bool all_inside =
        static_cast<double>(row.taps.size() * column.taps.size()) == 4 * samples;
    double result = takes_max_ && all_inside ? -kBoundless : 0;
    for (const Tap& i : row.taps) {
      for (const Tap& j : column.taps) {
        const double term = i.weight * j.weight * plane[(i.index * width) + j.index];
        result = takes_max_ ? larger(result, term) : result + term;
      }
    }
    return takes_max_ ? result : result / samples;
  }

  int64_t height_;
  int64_t width_;
  int64_t ratio_;
  double scale_;
  bool takes_max_;
  bool half_pixel_;
};

/// (x [N, C, H, W], rows of (batch, x1, y1, x2, y2)). A bin with no pixel gives zero.
class MaxRoiPool final : public Op {
 public:
  explicit MaxRoiPool(const Attributes& attributes)
      : pooled_(bounded_list(attributes, "pooled_shape", 1)),
        scale_(attributes.get("spatial_scale", 1.0F)) {
    if (pooled_.size() != 2) {
      invalid("attribute \"pooled_shape\": expected 2 elements, got {}", to_string(pooled_));
    }
  }

  std::string_view name() const override { return "MaxRoiPool"; }
  Arity arity() const override { return {2}; }
  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    return common_type(inputs, Types::Float);
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_rank(inputs[0], 4, "input");
    expect_shape(inputs[1], {Dim::unknown(), 5}, "rois");
    outputs[0].shape = {inputs[1]->dims()[0], inputs[0]->dims()[1], pooled_[0], pooled_[1]};
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    const Shape& shape = inputs[0].shape();
    const std::vector<double> x = widen<double>(inputs[0]);
    const std::vector<double> boxes = widen<double>(inputs[1]);
    const int64_t bins = pooled_[0] * pooled_[1];
    std::vector<double> y(outputs[0].size());
    for (int64_t at = 0; at < std::ssize(y); ++at) {
      const double* box = &boxes[at / bins / shape[1] * 5];
      const double* plane = x.data() + picture_offset(inputs[0], box[0]) +
                            (at / bins % shape[1] * shape[2] * shape[3]);
      const auto [top, bottom] = bin(box[2], box[4], at % bins / pooled_[1], pooled_[0], shape[2]);
      const auto [left, right] = bin(box[1], box[3], at % pooled_[1], pooled_[1], shape[3]);
      if (top >= bottom || left >= right) continue;
      y[at] = plane[(top * shape[3]) + left];
      for (int64_t i = top; i < bottom; ++i) {
        for (int64_t j = left; j < right; ++j) y[at] = larger(y[at], plane[(i * shape[3]) + j]);
      }
    }
    store<double>(y, outputs[0]);
  }

 private:
  /// The pixels of bin `index` out of `count`, along an axis of `size`.
  std::pair<int64_t, int64_t> bin(double from, double to, int64_t index, int64_t count,
                                  int64_t size) const {
    const double start = std::round(from * scale_);
    const double extent = std::max(std::round(to * scale_) - start + 1, 1.0);
    if (!std::isfinite(start + extent))
      invalid("rois: expected finite corners, got {} and {}", from, to);
    const auto edge = [&](int64_t i) {
      return extent * static_cast<double>(i) / static_cast<double>(count);
    };
    const auto inside = [&](double offset) {
      return static_cast<int64_t>(std::clamp(start + offset, 0.0, static_cast<double>(size)));
    };
    return {inside(std::floor(edge(index))), inside(std::ceil(edge(index + 1)))};
  }

  Shape pooled_;
  double scale_;
};

}  // namespace

OpPtr make_max_roi_pool(const Attributes& attributes) {
  return std::make_shared<MaxRoiPool>(attributes);
}

OpPtr make_non_max_suppression(const Attributes& attributes) {
  return std::make_shared<NonMaxSuppression>(flag(attributes, "center_point_box"));
}

OpPtr make_roi_align(const Attributes& attributes) {
  return std::make_shared<RoiAlign>(attributes);
}

}  // namespace ferrule::ops
