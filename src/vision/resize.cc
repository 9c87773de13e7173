#include "vision/resize.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace ferrule::vision {
namespace {

/// The two source pixels that a scaled one lies between, with weights that sum to kWhole.
struct Neighbours {
  static constexpr int kWhole = 1 << 11;

  std::size_t first;
  std::size_t second;
  int first_weight;
  int second_weight;
};

/// `step` is the bytes from one pixel to the next.
std::vector<Neighbours> neighbours(int source, int scaled, std::size_t step) {
  std::vector<Neighbours> all(scaled);
  for (int i = 0; i < scaled; ++i) {
    const auto centre =
        static_cast<float>(std::clamp((i + 0.5) * source / scaled - 0.5, 0.0, source - 1.0));
    const int first = static_cast<int>(centre);
    const auto weight =
        static_cast<int>(std::lrint((centre - static_cast<float>(first)) * Neighbours::kWhole));
    all[i] = {first * step, std::min(first + 1, source - 1) * step, Neighbours::kWhole - weight,
              weight};
  }
  return all;
}

/// The source pixels under a scaled one's triangle, with weights that sum to 1.
struct Footprint {
  std::size_t first;
  std::vector<float> weights;
};

std::vector<Footprint> footprints(int source, int scaled) {
  const double ratio = static_cast<double>(source) / scaled;
  const double reach = std::max(ratio, 1.0);
  std::vector<Footprint> all(scaled);
  for (int i = 0; i < scaled; ++i) {
    const double centre = (i + 0.5) * ratio - 0.5;
    const int first = std::max(0, static_cast<int>(std::ceil(centre - reach)));
    const int last = std::min(source - 1, static_cast<int>(std::floor(centre + reach)));
    const auto height = [&](int at) { return 1 - std::abs(at - centre) / reach; };
    double sum = 0;
    for (int at = first; at <= last; ++at) sum += height(at);
    all[i].first = first;
    for (int at = first; at <= last; ++at) {
      all[i].weights.push_back(static_cast<float>(height(at) / sum));
    }
  }
  return all;
}

/// Blends bytes that lie `step` apart.
std::uint8_t blend(const Footprint& footprint, const std::uint8_t* bytes, std::size_t step) {
  float sum = 0.5F;  // So that cutting off the fraction rounds.
  std::size_t at = footprint.first * step;
  for (const float weight : footprint.weights) {
    sum += weight * static_cast<float>(bytes[at]);
    at += step;
  }
  return static_cast<std::uint8_t>(std::min(sum, 255.0F));
}

}  // namespace

Picture resize_bilinear(const Picture& picture, Size size) {
  const std::vector<Neighbours> columns = neighbours(picture.width(), size.width, kChannels);
  Picture scaled(size.width, size.height);
  std::uint8_t* out = scaled.pixels().data();
  for (const Neighbours row :
       neighbours(picture.height(), size.height, picture.width() * kChannels)) {
    const std::uint8_t* upper = &picture.pixels()[row.first];
    const std::uint8_t* lower = &picture.pixels()[row.second];
    for (const Neighbours column : columns) {
      // A row's part of the result, in quarters.
      const auto part = [&](const std::uint8_t* in, int weight) {
        const int across =
            in[column.first] * column.first_weight + in[column.second] * column.second_weight;
        return ((across >> 4) * weight) >> 16;
      };
      for (std::size_t c = 0; c < kChannels; ++c) {
        *out++ = static_cast<std::uint8_t>(
            (part(upper + c, row.first_weight) + part(lower + c, row.second_weight) + 2) >> 2);
      }
    }
  }
  return scaled;
}

Picture resize_antialiased(const Picture& picture, Size size) {
  Picture narrowed(size.width, picture.height());
  const std::vector<Footprint> columns = footprints(picture.width(), size.width);
  std::uint8_t* out = narrowed.pixels().data();
  for (std::size_t y = 0; y < static_cast<std::size_t>(picture.height()); ++y) {
    const std::uint8_t* row = &picture.pixels()[y * picture.width() * kChannels];
    for (const Footprint& column : columns) {
      for (std::size_t c = 0; c < kChannels; ++c) *out++ = blend(column, row + c, kChannels);
    }
  }

  Picture scaled(size.width, size.height);
  const std::size_t stride = size.width * kChannels;
  out = scaled.pixels().data();
  for (const Footprint& row : footprints(picture.height(), size.height)) {
    for (std::size_t i = 0; i < stride; ++i) *out++ = blend(row, &narrowed.pixels()[i], stride);
  }
  return scaled;
}

}  // namespace ferrule::vision
