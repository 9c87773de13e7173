#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/shape.h"

namespace ferrule {

/// A size as the compiler knows it: a constant, `floor((symbol + offset) / divisor)`, or unknown.
/// That form follows a picture's side through convolutions and pools. Arithmetic that leaves it
/// gives unknown, and arithmetic that overflows throws. When a run binds, every Dim is a constant.
class Dim {
 public:
  constexpr Dim(int64_t size = 0) : offset_(size) {}  // NOLINT(google-explicit-constructor)

  static constexpr Dim unknown() { return {kUnknown, 0, 1}; }

  /// A size that is fixed within a run and never negative. `id` is positive.
  static constexpr Dim symbol(int64_t id) { return {id, 0, 1}; }

  bool is_constant() const { return symbol_ == kConstant; }
  bool is_unknown() const { return symbol_ == kUnknown; }

  /// Whether it is a symbolic size that is certain not to be negative.
  bool is_size() const { return symbol_ > 0 && offset_ >= 0; }

  /// For a constant.
  int64_t value() const { return offset_; }

  /// Equal in every run. So `a != b` means only "not known to be equal": see `differs`.
  friend bool operator==(const Dim& a, const Dim& b) {
    return !a.is_unknown() && a.symbol_ == b.symbol_ && a.offset_ == b.offset_ &&
           a.divisor_ == b.divisor_;
  }

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);

  /// For a positive `divisor`.
  friend Dim floor_divide(const Dim& dim, int64_t divisor);

  friend std::string to_string(const Dim& dim);

 private:
  static constexpr int64_t kConstant = 0;
  static constexpr int64_t kUnknown = -1;

  constexpr Dim(int64_t symbol, int64_t offset, int64_t divisor)
      : symbol_(symbol), offset_(offset), divisor_(divisor) {}

  int64_t symbol_ = kConstant;
  int64_t offset_ = 0;
  int64_t divisor_ = 1;
};

using Dims = std::vector<Dim>;

/// Unequal in every run. Shape rules refuse on this, and leave the rest for when a run binds.
inline bool differs(const Dim& a, const Dim& b) {
  return a.is_constant() && b.is_constant() && a != b;
}

Dim product(std::span<const Dim> dims);

/// The shape of an element-wise result, by NumPy's rule. Throws if there can be none.
Dims broadcast(std::span<const Dim> a, std::span<const Dim> b);

Dims to_dims(std::span<const int64_t> shape);

/// The sizes, if all are constants.
std::optional<Shape> to_shape(std::span<const Dim> dims);

/// Such as "[s1, 3, 640, ?]".
std::string to_string(std::span<const Dim> dims);

}  // namespace ferrule
