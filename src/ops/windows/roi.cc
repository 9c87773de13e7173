#include "ops/windows/roi.h"

#include <limits>

#include "ops/loops.h"
#include "ops/rules.h"

namespace ferrule::ops {

int64_t picture_index(double index, int64_t count) {
  if (!(index >= 0 && index < static_cast<double>(count))) {
    invalid("batch index {} is out of range for {} pictures", index, count);
  }
  return static_cast<int64_t>(index);
}

RoiAlign::RoiAlign(const Attributes& attributes)
    : height(bounded(attributes, "output_height", 1, 1)),
      width(bounded(attributes, "output_width", 1, 1)),
      ratio(attributes.get<int64_t>("sampling_ratio", 0)),
      scale(attributes.get("spatial_scale", 1.0F)),
      takes_max(choice<bool>(attributes, "mode", {{"avg", false}, {"max", true}})),
      half_pixel(attributes.opset >= 16 &&
                 choice<bool>(attributes, "coordinate_transformation_mode",
                              {{"half_pixel", true}, {"output_half_pixel", false}})) {
  constexpr int64_t kMaxRatio = 1024;
  if (ratio > kMaxRatio) {
    unsupported("attribute \"sampling_ratio\": expected at most {}, got {}", kMaxRatio, ratio);
  }
}

DataType RoiAlign::output_type(InputTypes inputs, std::size_t /*index*/) const {
  expect_type(inputs[2], Types::Index, "batch_indices");
  return common_type(inputs.first(2), Types::Float);
}

void RoiAlign::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_rank(inputs[0], 4, "input");
  expect_shape(inputs[1], {Dim::unknown(), 4}, "rois");
  expect_shape(inputs[2], {inputs[1]->dims()[0]}, "batch_indices");
  outputs[0].shape = {inputs[1]->dims()[0], inputs[0]->dims()[1], height, width};
}

void RoiAlign::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  const Shape& shape = inputs[0].shape();
  const std::vector<double> x = widen<double>(inputs[0]);
  const std::vector<double> boxes = widen<double>(inputs[1]);
  const std::vector<double> pictures = widen<double>(inputs[2]);
  const int64_t results = shape[1] * height * width;
  workers.share(std::ssize(pictures), 32 * results, [&](int64_t begin, int64_t end) {
    std::vector<double> y(results);
    for (int64_t r = begin; r < end; ++r) {
      const int64_t picture = picture_index(pictures[r], shape[0]);
      const double* plane = x.data() + (picture * (std::ssize(x) / shape[0]));
      const double* box = &boxes[r * 4];
      const std::vector<Bin> rows = bins(box[1], box[3], height, shape[2]);
      const std::vector<Bin> columns = bins(box[0], box[2], width, shape[3]);
      auto result = y.begin();
      for (int64_t c = 0; c < shape[1]; ++c, plane += shape[2] * shape[3]) {
        for (const Bin& row : rows) {
          for (const Bin& column : columns) *result++ = pool(plane, shape[3], row, column);
        }
      }
      store<double>(y, outputs[0], r * results);
    }
  });
}

std::vector<RoiAlign::Bin> RoiAlign::bins(double from, double to, int64_t count,
                                          int64_t size) const {
  const double start = (from * scale) - (half_pixel ? 0.5 : 0);
  const double extent = (to - from) * scale;
  if (!std::isfinite(start + extent)) return std::vector<Bin>(count, {std::nan("")});
  const double step = (half_pixel ? extent : std::max(extent, 1.0)) / static_cast<double>(count);
  const double samples = ratio > 0 ? static_cast<double>(ratio) : std::max(std::ceil(step), 0.0);
  std::vector<Bin> result(count, {samples});
  if (samples == 0 || size == 0) return result;
  const double spacing = step / samples;
  const auto side = static_cast<double>(size);
  for (int64_t i = 0; i < count; ++i) {
    const double begin = start + (static_cast<double>(i) * step);
    // A box may be far larger than the picture. Its own samples are over half a pixel apart.
    const double first = ratio > 0 ? 0 : std::max(std::floor((-1 - begin) / spacing) - 1, 0.0);
    const double visits = ratio > 0 ? samples : std::min(samples - first, (2 * side) + 8);
    if (visits > 0) result[i].taps.reserve(2 * static_cast<std::size_t>(visits));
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
double RoiAlign::pool(const double* plane, int64_t row_length, const Bin& row,
                      const Bin& column) const {
  const double samples = row.samples * column.samples;
  if (!(samples > 0)) return samples;
  const bool is_inside = row.is_inside() && column.is_inside();
  double result = takes_max && is_inside ? -std::numeric_limits<double>::infinity() : 0;
  for (const Tap& i : row.taps) {
    for (const Tap& j : column.taps) {
      const double term = i.weight * j.weight * plane[(i.index * row_length) + j.index];
      result = takes_max ? larger(result, term) : result + term;
    }
  }
  return takes_max ? result : result / samples;
}

MaxRoiPool::MaxRoiPool(const Attributes& attributes)
    : pooled(bounded_list(attributes, "pooled_shape", 1)),
      scale(attributes.get("spatial_scale", 1.0F)) {
  if (pooled.size() != 2) {
    invalid("attribute \"pooled_shape\": expected 2 elements, got {}", to_string(pooled));
  }
}

DataType MaxRoiPool::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return common_type(inputs, Types::Float);
}

void MaxRoiPool::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_rank(inputs[0], 4, "input");
  expect_shape(inputs[1], {Dim::unknown(), 5}, "rois");
  outputs[0].shape = {inputs[1]->dims()[0], inputs[0]->dims()[1], pooled[0], pooled[1]};
}

void MaxRoiPool::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  const Shape& shape = inputs[0].shape();
  const std::vector<double> x = widen<double>(inputs[0]);
  const std::vector<double> boxes = widen<double>(inputs[1]);
  const int64_t results = shape[1] * pooled[0] * pooled[1];
  workers.share(inputs[1].shape()[0], 32 * results, [&](int64_t begin, int64_t end) {
    std::vector<double> y(results);
    for (int64_t r = begin; r < end; ++r) {
      const double* box = &boxes[r * 5];
      const int64_t picture = picture_index(box[0], shape[0]);
      const double* plane = x.data() + (picture * (std::ssize(x) / shape[0]));
      const auto rows = bins(box[2], box[4], pooled[0], shape[2]);
      const auto columns = bins(box[1], box[3], pooled[1], shape[3]);
      auto result = y.begin();
      for (int64_t c = 0; c < shape[1]; ++c, plane += shape[2] * shape[3]) {
        for (const auto& [top, bottom] : rows) {
          for (const auto& [left, right] : columns) {
            double most = top < bottom && left < right ? plane[(top * shape[3]) + left] : 0;
            for (int64_t i = top; i < bottom; ++i) {
              for (int64_t j = left; j < right; ++j) most = larger(most, plane[(i * shape[3]) + j]);
            }
            *result++ = most;
          }
        }
      }
      store<double>(y, outputs[0], r * results);
    }
  });
}

std::vector<std::pair<int64_t, int64_t>> MaxRoiPool::bins(double from, double to, int64_t count,
                                                          int64_t size) const {
  const double start = std::round(from * scale);
  const double extent = std::max(std::round(to * scale) - start + 1, 1.0);
  if (!std::isfinite(start + extent))
    invalid("rois: expected finite corners, got {} and {}", from, to);
  const auto edge = [&](int64_t i) {
    return extent * static_cast<double>(i) / static_cast<double>(count);
  };
  const auto inside = [&](double offset) {
    return static_cast<int64_t>(std::clamp(start + offset, 0.0, static_cast<double>(size)));
  };
  std::vector<std::pair<int64_t, int64_t>> result(count);
  for (int64_t i = 0; i < count; ++i)
    result[i] = {inside(std::floor(edge(i))), inside(std::ceil(edge(i + 1)))};
  return result;
}

OpPtr make_max_roi_pool(const Attributes& attributes) {
  return std::make_shared<MaxRoiPool>(attributes);
}

OpPtr make_roi_align(const Attributes& attributes) {
  return std::make_shared<RoiAlign>(attributes);
}

}  // namespace ferrule::ops
