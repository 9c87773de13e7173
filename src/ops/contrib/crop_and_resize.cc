#include <array>
#include <cmath>

#include "ops/contrib/contrib.h"
#include "ops/rules.h"
#include "ops/with_type.h"

namespace ferrule::ops {
namespace {

class CropAndResize final : public Op {
 public:
  explicit CropAndResize(const Attributes& attributes)
      : is_nearest_(choice<bool>(attributes, "mode", {{"bilinear", false}, {"nearest", true}})),
        outside_(attributes.get("extrapolation_value", 0.0F)) {}

  std::string_view name() const override { return "com.microsoft.CropAndResize"; }
  Arity arity() const override { return {4}; }
  bool shape_needs_data(std::size_t input) const override { return input == 3; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    if (inputs[0] == DataType::Float64) invalid("expected float32, got float64");
    expect_type(inputs[2], Types::Index, "batch_indices");
    expect_type(inputs[3], Types::Index, "crop_size");
    return common_type(inputs.first(2), Types::Float);
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_rank(inputs[0], 4, "input");
    expect_shape(inputs[1], {Dim::unknown(), 4}, "rois");
    expect_shape(inputs[2], {inputs[1]->dims()[0]}, "batch_indices");
    expect_shape(inputs[3], {2}, "crop_size");
    const Dims size = listed_shape(*inputs[3], "crop_size").value_or(unknown_dims(2));
    outputs[0].shape = {inputs[1]->dims()[0], inputs[0]->dims()[1], size[0], size[1]};
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    const DataType type = DataType::Float32;
    const Tensor x = with_type(inputs[0], type);
    const Tensor boxes = with_type(inputs[1], type);
    const bool is_direct = outputs[0].type() == type;
    Tensor crops = is_direct ? outputs[0] : Tensor::uninitialized(type, outputs[0].shape());
    const Shape& from = inputs[0].shape();
    const Shape& to = outputs[0].shape();
    const std::vector<int64_t> pictures = to_integers(inputs[2]);
    const int64_t crop_size = to[1] * to[2] * to[3];
    workers.share(to[0], 4 * crop_size, [&](int64_t begin, int64_t end) {
      for (int64_t r = begin; r < end; ++r) {
        if (pictures[r] < 0 || pictures[r] >= from[0])
          invalid("batch_indices: expected 0 to {}, got {}", from[0] - 1, pictures[r]);
        const auto box = boxes.data<float>().subspan(r * 4, 4);
        const std::vector<Sample> rows = samples(box[0], box[2], from[2], to[2]);
        const std::vector<Sample> columns = samples(box[1], box[3], from[3], to[3]);
        const int64_t plane_size = from[2] * from[3];
        const float* plane = x.data<float>().data() + (pictures[r] * from[1] * plane_size);
        float* y = &crops.data<float>()[r * crop_size];
        for (int64_t c = 0; c < to[1]; ++c, plane += plane_size) {
          for (const Sample& row : rows) {
            for (const Sample& column : columns) *y++ = value_at(plane, from[3], row, column);
          }
        }
      }
    });
    if (!is_direct) convert(crops, outputs[0]);
  }

 private:
  /// A place between two pixels of an axis. Off the picture they are -1.
  struct Sample {
    float blend(float a, float b) const { return low == high ? a : a + ((b - a) * share); }

    int64_t low = -1;
    int64_t high = -1;
    float share = 0;
  };

  /// In float32, so that a box's edge lies on the picture where it does in ONNX Runtime.
  std::vector<Sample> samples(float first, float last, int64_t size, int64_t count) const {
    const auto extent = static_cast<float>(size - 1);
    const float step =
        (last - first) * extent / static_cast<float>(std::max<int64_t>(count - 1, 1));
    std::vector<Sample> result(count);
    for (int64_t i = 0; i < count; ++i) {
      float at = (first * extent) + (i > 0 ? static_cast<float>(i) * step : 0);
      if (i == count - 1) at = (count == 1 ? (first + last) / 2 : last) * extent;
      if (!(at >= 0 && at <= extent)) continue;
      if (is_nearest_) at = std::round(at);
      const auto pixel = [&](float x) { return std::min(static_cast<int64_t>(x), size - 1); };
      result[i] = {pixel(at), pixel(std::ceil(at)), at - std::floor(at)};
    }
    return result;
  }

  float value_at(const float* plane, int64_t width, const Sample& row, const Sample& column) const {
    if (row.low < 0 || column.low < 0) return outside_;
    const auto along = [&](int64_t y) {
      return column.blend(plane[(y * width) + column.low], plane[(y * width) + column.high]);
    };
    return row.blend(along(row.low), along(row.high));
  }

  bool is_nearest_;
  float outside_;
};

}  // namespace

OpPtr make_crop_and_resize(const Attributes& attributes) {
  return std::make_shared<CropAndResize>(attributes);
}

}  // namespace ferrule::ops
