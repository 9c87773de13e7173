#include "vision/placing.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "vision/floats.h"
#include "vision/lanes.h"
#include "vision/resize.h"

namespace ferrule::vision {
namespace {

constexpr std::uint8_t kGrey = 114;

/// Halves round to even.
int rounded_side(double side) { return std::max(1, static_cast<int>(std::nearbyint(side))); }

Size scaled_to_fit(Size picture, Size canvas) {
  const double scale = std::min(static_cast<double>(canvas.width) / picture.width,
                                static_cast<double>(canvas.height) / picture.height);
  return {rounded_side(picture.width * scale), rounded_side(picture.height * scale)};
}

Size scaled_by_shorter_side(Size picture, int side) {
  const int shorter = std::min(picture.width, picture.height);
  const int longer = std::max(picture.width, picture.height);
  const int most = std::min(side * 1333 / 800, Picture::kMaxSide);
  Size scaled{side * longer / shorter, side};
  if (scaled.width > most) scaled = {most, rounded_side(1.0 * most * shorter / longer)};
  return picture.width >= picture.height ? scaled : Size{scaled.height, scaled.width};
}

/// What the model is fed for each byte of a channel.
template <class T>
std::array<T, 256> levels(std::size_t channel, bool standardise) {
  constexpr std::array<float, kChannels> kMeans = {0.485F, 0.456F, 0.406F};
  constexpr std::array<float, kChannels> kDeviations = {0.229F, 0.224F, 0.225F};
  std::array<T, 256> table{};
  for (std::size_t byte = 0; byte < table.size(); ++byte) {
    float level = static_cast<float>(byte) / 255;
    if (standardise) level = (level - kMeans[channel]) / kDeviations[channel];
    if constexpr (std::is_same_v<T, Float16>) {
      table[byte] = to_half(level);
    } else {
      table[byte] = level;
    }
  }
  return table;
}

template <class T>
Tensor all_levels_of(bool standardise) {
  Tensor all = Tensor::uninitialized(data_type_of<T>(), {kChannels * 256});
  for (std::size_t channel = 0; channel < kChannels; ++channel) {
    std::ranges::copy(levels<T>(channel, standardise), &all.data<T>()[channel * 256]);
  }
  return all;
}

}  // namespace

Tensor all_levels(DataType type, bool standardise) {
  return (type == DataType::Float16 ? all_levels_of<Float16> : all_levels_of<float>)(standardise);
}

Placing::Placing(Size picture, const Canvas& canvas)
    : picture_(picture), canvas_(canvas), scaled_(canvas.size) {
  Size& size = canvas_.size;
  if (canvas.fit == Canvas::Fit::ShorterSide) {
    size = scaled_ = scaled_by_shorter_side(picture, std::min(size.width, size.height));
  } else if (canvas.fit == Canvas::Fit::Letterbox) {
    scaled_ = scaled_to_fit(picture, size);
    if (canvas.stride != 0) {
      size = {scaled_.width + (size.width - scaled_.width) % canvas.stride,
              scaled_.height + (size.height - scaled_.height) % canvas.stride};
    }
    left_ = (size.width - scaled_.width) / 2;
    top_ = (size.height - scaled_.height) / 2;
  }
  uncropped_ = scaled_;
  if (canvas.fit == Canvas::Fit::Crop && size.width == size.height) {
    const int shorter = std::min(picture.width, picture.height);
    uncropped_ = {size.width * picture.width / shorter, size.height * picture.height / shorter};
  }
}

Box Placing::covered() const {
  return {static_cast<float>(left_), static_cast<float>(top_),
          static_cast<float>(left_ + scaled_.width), static_cast<float>(top_ + scaled_.height)};
}

template <class T>
void Placing::fill_with(const Picture& scaled, std::span<T> planes) const {
  const Size size = canvas_.size;
  std::array<std::array<T, 256>, kChannels> level{};
  std::array<T*, kChannels> next{};  // Each plane is written once, from its start to its end.
  for (std::size_t channel = 0; channel < kChannels; ++channel) {
    level[channel] = levels<T>(channel, canvas_.standardise);
    next[channel] = &planes[channel * size.area()];
  }
  const auto add_grey = [&](std::size_t count) {
    for (std::size_t channel = 0; channel < kChannels; ++channel) {
      in_lanes(count, [out = next[channel], grey = level[channel][kGrey]](std::size_t i) {
        out[i] = grey;
      });
      next[channel] += count;
    }
  };
  const std::uint8_t* pixel = scaled.pixels().data();
  add_grey(Size{size.width, top_}.area());
  for (int y = 0; y < scaled_.height; ++y) {
    add_grey(left_);
    auto [red, green, blue] = next;
    for (int x = 0; x < scaled_.width; ++x, pixel += kChannels) {
      *red++ = level[0][pixel[0]];
      *green++ = level[1][pixel[1]];
      *blue++ = level[2][pixel[2]];
    }
    next = {red, green, blue};
    add_grey(size.width - left_ - scaled_.width);
  }
  add_grey(Size{size.width, size.height - top_ - scaled_.height}.area());
}

void Placing::fill_planes(const Picture& picture, Tensor planes) const {
  const auto of = [&](const Picture& scaled) {
    planes.type() == DataType::Float16 ? fill_with(scaled, planes.data<Float16>())
                                       : fill_with(scaled, planes.data<float>());
  };
  picture_ == scaled_ ? of(picture) : of(resized(picture));
}

void Placing::paint(const Picture& picture, std::span<std::uint8_t> pixels) const {
  if (scaled_ != canvas_.size) std::ranges::fill(pixels, kGrey);
  const auto copy_rows = [&](const Picture& scaled) {
    const std::size_t row = scaled_.width * kChannels;
    for (int y = 0; y < scaled_.height; ++y) {
      const std::size_t start = (Size{canvas_.size.width, top_ + y}.area() + left_) * kChannels;
      std::copy_n(&scaled.pixels()[y * row], row, &pixels[start]);
    }
  };
  picture_ == scaled_ ? copy_rows(picture) : copy_rows(resized(picture));
}

Picture Placing::resized(const Picture& picture) const {
  return canvas_.antialias ? resize_antialiased(picture, uncropped_, scaled_)
                           : resize_bilinear(picture, scaled_);
}

Point Placing::restore(Point point) const {
  const auto back = [](double place, int margin, int scaled, int source) {
    return static_cast<float>(std::clamp((place - margin) / scaled, 0.0, 1.0) * source);
  };
  return {back(point.x, left_, scaled_.width, picture_.width),
          back(point.y, top_, scaled_.height, picture_.height)};
}

Box Placing::restore(const Box& box) const {
  const Point start = restore(Point{box.left, box.top});
  const Point end = restore(Point{box.right, box.bottom});
  return {start.x, start.y, end.x, end.y};
}

RotatedBox Placing::restore(const RotatedBox& box) const {
  const float across = static_cast<float>(picture_.width) / static_cast<float>(scaled_.width);
  const float down = static_cast<float>(picture_.height) / static_cast<float>(scaled_.height);
  return {(box.x - covered().left) * across, (box.y - covered().top) * down, box.width * across,
          box.height * down, box.angle};
}

Tensor planes_of(std::span<const Placed> batch, DataType type) {
  const Size size = batch[0].placing.size();
  Tensor planes = Tensor::uninitialized(type, {std::ssize(batch), 3, size.height, size.width});
  for (std::size_t i = 0; i < batch.size(); ++i) {
    batch[i].placing.fill_planes(*batch[i].picture, part_of(planes, i));
  }
  return planes;
}

Tensor part_of(const Tensor& batch, std::size_t picture) {
  Shape shape = batch.shape();
  const std::size_t bytes = batch.bytes().size() / std::exchange(shape[0], 1);
  return Tensor::view(batch.type(), std::move(shape), batch.bytes().data() + picture * bytes);
}

}  // namespace ferrule::vision
