#include "ops/random/generator.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <random>

#include "base/errors.h"
#include "ops/elements.h"

namespace ferrule::ops {
namespace {

/// For `x <= 0`, by Taylor's series around the nearest power of two.
constexpr double portable_exp(double x) {
  if (x < -700) return 0;
  const auto exponent = static_cast<int64_t>((x * std::numbers::log2e) - 0.5);
  const double rest = x - (static_cast<double>(exponent) * std::numbers::ln2);
  double sum = 1;
  for (int n = 13; n > 0; --n) sum = 1 + (sum * (rest / n));
  return sum * std::bit_cast<double>((exponent + 1023) << 52);
}

/// The same for many numbers: a table leaves so small a rest that a short series is enough.
double quick_exp(double x) {
  constexpr int kSteps = 128;  // In each halving.
  constexpr double kStep = std::numbers::ln2 / kSteps;
  static constexpr std::array<double, kSteps> kPowers = [] {
    std::array<double, kSteps> powers{};
    for (int i = 0; i < kSteps; ++i) powers[i] = portable_exp(-i * kStep);
    return powers;
  }();
  if (x < -700) return 0;
  const auto steps = static_cast<int64_t>(0.5 - (x * (1 / kStep)));
  const double rest = x + (static_cast<double>(steps) * kStep);
  const double series =
      (1 + rest) + (rest * rest * (0.5 + (rest * (1.0 / 6 + (rest * (1.0 / 24))))));
  return series * kPowers[steps % kSteps] * std::bit_cast<double>((1023 - (steps / kSteps)) << 52);
}

/// For a positive normal number, by the series of the inverse hyperbolic tangent.
constexpr double portable_log(double x) {
  const auto bits = std::bit_cast<int64_t>(x);
  const int64_t exponent = (bits >> 52) - 1023;
  const auto fraction = std::bit_cast<double>(bits - (exponent << 52));
  const double ratio = (fraction - 1) / (fraction + 1);
  double sum = 0;
  for (int n = 33; n > 0; n -= 2) sum = (1.0 / n) + (sum * ratio * ratio);
  return (2 * ratio * sum) + (static_cast<double>(exponent) * std::numbers::ln2);
}

constexpr double bell(double x) { return portable_exp(-x * x / 2); }

/// Marsaglia and Tsang's ziggurat: layers of one area that cover the bell curve. Layer `i` has
/// `widths[i]`, and lies between `heights[i]` and the next. The lowest stands for the tail too.
struct Ziggurat {
  static constexpr std::size_t kLayers = 256;
  static constexpr double kTailStart = 3.6541528853610088;
  static constexpr double kLayerArea = 4.92867323399e-3;

  constexpr Ziggurat()
      : widths{kLayerArea / bell(kTailStart), kTailStart}, heights{0, bell(kTailStart)} {
    for (std::size_t i = 2; i < kLayers; ++i) {
      heights[i] = heights[i - 1] + (kLayerArea / widths[i - 1]);
      const double square = -2 * portable_log(heights[i]);
      widths[i] = widths[i - 1];
      for (int step = 0; step < 6; ++step) widths[i] = (widths[i] + (square / widths[i])) / 2;
    }
    heights[kLayers] = 1;
  }

  std::array<double, kLayers + 1> widths;
  std::array<double, kLayers + 1> heights;
};

constexpr Ziggurat kZiggurat;

std::uint64_t system_seed() {
  std::random_device device;
  const std::uint64_t high = device();
  return (high << 32) | device();
}

}  // namespace

Generator::Generator(std::optional<std::uint64_t> seed, std::uint64_t run, std::uint64_t turn)
    : state_(seed ? *seed : system_seed()) {
  state_ = next() ^ mix(mix(run) + turn);
}

void Generator::fill_normal(std::span<double> values) {
  for (double& value : values) {
    do {
      const std::uint64_t bits = next();
      const std::size_t layer = bits % Ziggurat::kLayers;
      const double across = static_cast<double>(static_cast<int64_t>(bits) >> 11) * 0x1p-52;
      value = across * kZiggurat.widths[layer];
      if (std::abs(value) < kZiggurat.widths[layer + 1]) break;
      value = normal_at_edge(layer, value);
    } while (std::isnan(value));
  }
}

/// For the one point in a hundred that the curve may not cover. NaN if it is rejected.
double Generator::normal_at_edge(std::size_t layer, double x) {
  if (layer > 0) {
    const double low = kZiggurat.heights[layer];
    const double y = low + (uniform() * (kZiggurat.heights[layer + 1] - low));
    return y < bell(x) ? x : std::numeric_limits<double>::quiet_NaN();
  }
  while (true) {
    const double beyond = -portable_log(1 - uniform()) / Ziggurat::kTailStart;
    if (-2 * portable_log(1 - uniform()) > beyond * beyond) {
      return std::copysign(Ziggurat::kTailStart + beyond, x);
    }
  }
}

void Generator::fill_categorical(std::span<double> logits, std::span<int64_t> indices) {
  double largest = -std::numeric_limits<double>::infinity();
  for (const double logit : logits) largest = larger(largest, logit);
  if (!std::isfinite(largest)) invalid("expected a finite largest logit, got {}", largest);
  double total = 0;
  for (double& logit : logits) logit = total += quick_exp(logit - largest);
  for (int64_t& index : indices) {
    index = std::ranges::lower_bound(logits, (1 - uniform()) * total) - logits.begin();
  }
}

}  // namespace ferrule::ops
