#pragma once

#include <complex>
#include <cstdint>
#include <vector>

namespace ferrule::ops {

/// The angle of `part / whole` of a turn.
double turn_angle(std::int64_t part, std::int64_t whole);

/// The forward transform of one length, in O(n log n). Any number of threads may share one.
class Fourier {
 public:
  using Values = std::vector<std::complex<double>>;

  explicit Fourier(std::int64_t length);

  /// `spare` is working memory, which is worth keeping from one call to the next.
  void transform(Values& x, Values& spare) const;

  /// In the units of Workers.
  std::int64_t work() const { return 32 * std::ssize(roots_); }

 private:
  /// For as many values as there are roots.
  void transform_smooth(Values& x, Values& spare) const;

  Values roots_;

  // A length with a prime factor above 5 becomes a convolution of another, after Bluestein.
  Values chirp_;
  Values filter_;
};

}  // namespace ferrule::ops
