#include "vision/letterbox.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace ferrule::vision {
namespace {

Size scaled_to_fit(Size picture, Size canvas) {
  const double scale = std::min(static_cast<double>(canvas.width) / picture.width,
                                static_cast<double>(canvas.height) / picture.height);
  // Halves round to even.
  const auto side = [&](int pixels) {
    return std::max(1, static_cast<int>(std::nearbyint(pixels * scale)));
  };
  return {side(picture.width), side(picture.height)};
}

/// The two source pixels that a scaled one lies between.
struct Neighbours {
  int first;
  int second;
  float share;  ///< Of the second.
};

std::vector<Neighbours> neighbours(int source, int scaled) {
  std::vector<Neighbours> all(scaled);
  for (int i = 0; i < scaled; ++i) {
    const double centre = std::clamp((i + 0.5) * source / scaled - 0.5, 0.0, source - 1.0);
    const int first = static_cast<int>(centre);
    all[i] = {first, std::min(first + 1, source - 1), static_cast<float>(centre - first)};
  }
  return all;
}

float blend(float first, float second, float share) { return first + (second - first) * share; }

}  // namespace

Letterbox::Letterbox(Size picture, Size canvas)
    : picture_(picture),
      canvas_(canvas),
      scaled_(scaled_to_fit(picture, canvas)),
      left_((canvas.width - scaled_.width) / 2),
      top_((canvas.height - scaled_.height) / 2) {}

Tensor Letterbox::fit(const Picture& picture) const {
  constexpr float kGrey = 114;
  Tensor tensor = Tensor::uninitialized(DataType::Float32, {1, 3, canvas_.height, canvas_.width});
  const std::span<float> values = tensor.data<float>();
  std::ranges::fill(values, kGrey / 255);

  const std::vector<Neighbours> columns = neighbours(picture_.width, scaled_.width);
  const std::vector<Neighbours> rows = neighbours(picture_.height, scaled_.height);
  for (std::size_t channel = 0; channel < 3; ++channel) {
    for (int y = 0; y < scaled_.height; ++y) {
      float* out = &values[(channel * canvas_.height + top_ + y) * canvas_.width + left_];
      for (const Neighbours& column : columns) {
        const auto in_row = [&](int row) {
          return blend(picture.at(column.first, row)[channel],
                       picture.at(column.second, row)[channel], column.share);
        };
        *out++ = blend(in_row(rows[y].first), in_row(rows[y].second), rows[y].share) / 255;
      }
    }
  }
  return tensor;
}

Box Letterbox::restore(const Box& box) const {
  const auto back = [](double place, int margin, int scaled, int source) {
    return static_cast<float>(std::clamp((place - margin) / scaled, 0.0, 1.0) * source);
  };
  const auto x = [&](float place) { return back(place, left_, scaled_.width, picture_.width); };
  const auto y = [&](float place) { return back(place, top_, scaled_.height, picture_.height); };
  return {x(box.left), y(box.top), x(box.right), y(box.bottom)};
}

}  // namespace ferrule::vision
