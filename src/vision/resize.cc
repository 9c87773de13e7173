#include "vision/resize.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "vision/lanes.h"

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

/// Scales rows to another width. A value is 128 times a byte, and all steps fit in 16 bits.
class RowScaler {
 public:
  RowScaler(int source, int scaled)
      : columns_(neighbours(source, scaled, kChannels)),
        last_((source - 1) * kChannels),
        firsts_(scaled * kChannels + 1),
        seconds_(firsts_.size()) {
    for (const Neighbours& column : columns_) {
      weights_.insert(weights_.end(), kChannels, static_cast<std::int16_t>(column.second_weight));
    }
  }

  void scale(const std::uint8_t* row, std::int16_t* values) {
    std::uint8_t* first = firsts_.data();
    std::uint8_t* second = seconds_.data();
    const std::size_t last = last_;
    for (const Neighbours column : columns_) {
      if (column.second < last) {  // Four bytes move at once, but none lies past the last pixel.
        std::memcpy(first, row + column.first, 4);
        std::memcpy(second, row + column.second, 4);
      } else {
        std::memcpy(first, row + column.first, kChannels);
        std::memcpy(second, row + column.second, kChannels);
      }
      first += kChannels;
      second += kChannels;
    }
    in_lanes(weights_.size(), [values, a = firsts_.data(), b = seconds_.data(),
                               weights = weights_.data()](std::size_t i) {
      const auto rise = static_cast<std::int16_t>(b[i] - a[i]);
      const auto rest = static_cast<std::int16_t>(rise * (weights[i] & 15));
      values[i] = static_cast<std::int16_t>(a[i] * 128 + rise * (weights[i] >> 4) + (rest >> 4));
    });
  }

 private:
  std::vector<Neighbours> columns_;
  std::size_t last_;
  std::vector<std::uint8_t> firsts_;
  std::vector<std::uint8_t> seconds_;
  std::vector<std::int16_t> weights_;  ///< Of each byte's second neighbour.
};

/// The source pixels under a scaled one's triangle, with weights that sum to about 1 << kBits.
struct Footprint {
  static constexpr int kBits = 22;
  static constexpr int kHalf = 1 << (kBits - 1);

  static std::uint8_t byte_of(int sum) {
    return static_cast<std::uint8_t>(std::min((sum + kHalf) >> kBits, 255));
  }

  std::size_t first;
  std::vector<int> weights;
};

/// Of the `kept` in the middle of the `scaled`. A margin that ends in a half rounds to even.
std::vector<Footprint> footprints(int source, int scaled, int kept) {
  const double ratio = static_cast<double>(source) / scaled;
  const double reach = std::max(ratio, 1.0);
  const double margin = std::nearbyint((scaled - kept) / 2.0);
  std::vector<Footprint> all(kept);
  for (int i = 0; i < kept; ++i) {
    const double centre = (margin + i + 0.5) * ratio - 0.5;
    const int first = std::max(0, static_cast<int>(std::ceil(centre - reach)));
    const int last = std::min(source - 1, static_cast<int>(std::floor(centre + reach)));
    const auto height = [&](int at) { return 1 - std::abs(at - centre) / reach; };
    double sum = 0;
    for (int at = first; at <= last; ++at) sum += height(at);
    all[i].first = first;
    for (int at = first; at <= last; ++at) {
      const double weight = height(at) / sum * (1 << Footprint::kBits);
      all[i].weights.push_back(static_cast<int>(std::lround(weight)));
    }
  }
  return all;
}

}  // namespace

Picture resize_bilinear(const Picture& picture, Size size) {
  RowScaler scaler(picture.width(), size.width);
  const std::size_t count = size.width * kChannels;
  std::vector<std::int16_t> upper(count);
  std::vector<std::int16_t> lower(count);
  Picture scaled(size.width, size.height);
  std::uint8_t* out = scaled.pixels().data();
  for (const Neighbours row :
       neighbours(picture.height(), size.height, picture.width() * kChannels)) {
    scaler.scale(&picture.pixels()[row.first], upper.data());
    if (row.second_weight != 0) scaler.scale(&picture.pixels()[row.second], lower.data());
    in_lanes(count, [out, a = upper.data(), b = lower.data(),
                     a_weight = static_cast<std::int16_t>(row.first_weight),
                     b_weight = static_cast<std::int16_t>(row.second_weight)](std::size_t i) {
      // A row's part of the result, in quarters.
      const auto part = [](std::int16_t value, std::int16_t weight) {
        return static_cast<std::int16_t>((value * weight) >> 16);
      };
      out[i] = static_cast<std::uint8_t>((part(a[i], a_weight) + part(b[i], b_weight) + 2) >> 2);
    });
    out += count;
  }
  return scaled;
}

Picture resize_antialiased(const Picture& picture, Size size, Size kept) {
  const std::vector<Footprint> columns = footprints(picture.width(), size.width, kept.width);
  const std::vector<Footprint> rows = footprints(picture.height(), size.height, kept.height);
  const std::size_t top = rows.front().first;
  const std::size_t bottom = rows.back().first + rows.back().weights.size();

  Picture narrowed(kept.width, static_cast<int>(bottom - top));
  std::uint8_t* out = narrowed.pixels().data();
  for (std::size_t y = top; y < bottom; ++y) {
    const std::uint8_t* row = &picture.pixels()[y * picture.width() * kChannels];
    for (const Footprint& column : columns) {
      const std::uint8_t* pixel = row + column.first * kChannels;
      int red = 0;
      int green = 0;
      int blue = 0;
      for (const int weight : column.weights) {
        red += weight * *pixel++;
        green += weight * *pixel++;
        blue += weight * *pixel++;
      }
      for (const int sum : {red, green, blue}) *out++ = Footprint::byte_of(sum);
    }
  }

  Picture scaled(kept.width, kept.height);
  std::vector<int> sums(kept.width * kChannels);
  out = scaled.pixels().data();
  for (const Footprint& row : rows) {
    std::ranges::fill(sums, 0);
    const std::uint8_t* in = &narrowed.pixels()[(row.first - top) * sums.size()];
    for (const int weight : row.weights) {
      in_lanes(sums.size(), [=, sum = sums.data()](std::size_t i) { sum[i] += weight * in[i]; });
      in += sums.size();
    }
    out = std::ranges::transform(sums, out, Footprint::byte_of).out;
  }
  return scaled;
}

}  // namespace ferrule::vision
