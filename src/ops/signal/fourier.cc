#include "ops/signal/fourier.h"

#include <array>
#include <bit>
#include <numbers>
#include <utility>

namespace ferrule::ops {
namespace {

using Phasor = std::complex<double>;
using std::int64_t;

/// Without the standard product's slow search for infinities.
Phasor complex_product(Phasor a, Phasor b) {
  return {(a.real() * b.real()) - (a.imag() * b.imag()),
          (a.real() * b.imag()) + (a.imag() * b.real())};
}

Phasor times_minus_i(Phasor a) { return {a.imag(), -a.real()}; }

// The transforms of 2, 3, 4 and 5 values.
std::array<Phasor, 2> butterfly(Phasor a, Phasor b) { return {a + b, a - b}; }

std::array<Phasor, 3> butterfly(Phasor a, Phasor b, Phasor c) {
  const Phasor even = a - ((b + c) * 0.5);
  const Phasor odd = times_minus_i(b - c) * (std::numbers::sqrt3 / 2);
  return {a + (b + c), even + odd, even - odd};
}

std::array<Phasor, 4> butterfly(Phasor a, Phasor b, Phasor c, Phasor d) {
  const Phasor odd = times_minus_i(b - d);
  return {(a + c) + (b + d), (a - c) + odd, (a + c) - (b + d), (a - c) - odd};
}

inline std::array<Phasor, 5> butterfly(Phasor a, Phasor b, Phasor c, Phasor d, Phasor e) {
  constexpr double kCos1 = (std::numbers::phi - 1) / 2;  // Of one fifth of a turn, and of two.
  constexpr double kCos2 = -std::numbers::phi / 2;
  constexpr double kSin1 = 0.95105651629515357212;
  constexpr double kSin2 = 0.58778525229247312917;
  const Phasor even1 = a + ((b + e) * kCos1) + ((c + d) * kCos2);
  const Phasor even2 = a + ((b + e) * kCos2) + ((c + d) * kCos1);
  const Phasor odd1 = times_minus_i(((b - e) * kSin1) + ((c - d) * kSin2));
  const Phasor odd2 = times_minus_i(((b - e) * kSin2) - ((c - d) * kSin1));
  return {a + (b + e) + (c + d), even1 + odd1, even2 + odd2, even2 - odd2, even1 - odd1};
}

/// One pass of Stockham's algorithm, which splits each of `count` interleaved transforms into as
/// many as there are indices. Returns how many there are then.
template <int64_t... kIndex>
int64_t stockham_pass(const Fourier::Values& roots, int64_t count, const Phasor* from, Phasor* to) {
  constexpr int64_t kRadix = sizeof...(kIndex);
  const int64_t part = std::ssize(roots) / kRadix;
  for (int64_t start = 0; start < part; start += count) {
    for (int64_t i = 0; i < count; ++i) {
      const auto sums = butterfly(from[start + i + (kIndex * part)]...);
      ((to[(kRadix * start) + i + (kIndex * count)] =
            kIndex == 0 || start == 0 ? sums[kIndex]
                                      : complex_product(sums[kIndex], roots[kIndex * start])),
       ...);
    }
  }
  return count * kRadix;
}

bool has_only_small_factors(int64_t length) {
  for (const int64_t factor : {2, 3, 5}) {
    while (length % factor == 0) length /= factor;
  }
  return length == 1;
}

}  // namespace

double turn_angle(int64_t part, int64_t whole) {
  return 2 * std::numbers::pi * static_cast<double>(part) / static_cast<double>(whole);
}

Fourier::Fourier(int64_t length) {
  const auto n = static_cast<std::size_t>(length);
  const std::size_t size = has_only_small_factors(length) ? n : std::bit_ceil((2 * n) - 1);
  roots_.resize(size);
  constexpr int64_t kFine = 64;  // Most roots are the product of a coarse one and a fine one.
  for (int64_t i = 0; i < std::ssize(roots_); ++i) {
    roots_[i] = i < kFine || i % kFine == 0
                    ? std::polar(1.0, -turn_angle(i, std::ssize(roots_)))
                    : complex_product(roots_[i - (i % kFine)], roots_[i % kFine]);
  }
  if (size == n) return;
  chirp_.resize(n);
  filter_.resize(size);
  for (int64_t i = 0, square = 0; i < length; square = (square + (2 * i) + 1) % (2 * length), ++i) {
    chirp_[i] = std::polar(1.0, -turn_angle(square, 2 * length));
    filter_[i] = filter_[(size - i) % size] = std::conj(chirp_[i]) / static_cast<double>(size);
  }
  Values spare;
  transform_smooth(filter_, spare);
}

void Fourier::transform(Values& x, Values& spare) const {
  if (chirp_.empty()) return transform_smooth(x, spare);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = complex_product(x[i], chirp_[i]);
  x.resize(filter_.size());
  transform_smooth(x, spare);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = std::conj(complex_product(x[i], filter_[i]));
  transform_smooth(x, spare);
  x.resize(chirp_.size());
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = complex_product(std::conj(x[i]), chirp_[i]);
}

void Fourier::transform_smooth(Values& x, Values& spare) const {
  spare.resize(x.size());
  for (int64_t count = 1; count < std::ssize(x); x.swap(spare)) {
    const int64_t length = std::ssize(x) / count;
    const auto pass = length % 4 == 0   ? stockham_pass<0, 1, 2, 3>
                      : length % 2 == 0 ? stockham_pass<0, 1>
                      : length % 3 == 0 ? stockham_pass<0, 1, 2>
                                        : stockham_pass<0, 1, 2, 3, 4>;
    count = pass(roots_, count, x.data(), spare.data());
  }
}

}  // namespace ferrule::ops
