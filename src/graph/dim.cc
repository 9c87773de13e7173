#include "graph/dim.h"

#include <algorithm>

#include "base/errors.h"

namespace ferrule {

Dim operator+(const Dim& a, const Dim& b) {
  if (!b.is_constant()) return a.is_constant() ? b + a : Dim::unknown();
  if (a.is_constant()) return checked_add(a.offset_, b.offset_);
  // Sentinels such as INT64_MAX are no sizes, and must not make a valid model overflow here.
  const auto is_small = [](int64_t value) { return -INT32_MAX < value && value < INT32_MAX; };
  if (a.is_unknown() || !is_small(b.offset_) || !is_small(a.offset_)) return Dim::unknown();
  return {a.symbol_, a.offset_ + (b.offset_ * a.divisor_), a.divisor_};
}

Dim operator-(const Dim& a, const Dim& b) {
  if (a == b) return 0;
  if (!b.is_constant()) return Dim::unknown();
  if (a.is_constant()) return checked_subtract(a.offset_, b.offset_);
  return b.offset_ == INT64_MIN ? Dim::unknown() : a + Dim(-b.offset_);
}

Dim operator*(const Dim& a, const Dim& b) {
  if (!b.is_constant()) return a.is_constant() ? b * a : Dim::unknown();
  if (a.is_constant()) return checked_multiply(a.offset_, b.offset_);
  if (b == 0) return 0;
  return b == 1 ? a : Dim::unknown();
}

Dim floor_divide(const Dim& dim, int64_t divisor) {
  if (dim.is_constant()) return floor_divide(dim.offset_, divisor);
  if (dim.is_unknown() || divisor > INT32_MAX / dim.divisor_) return Dim::unknown();
  return {dim.symbol_, dim.offset_, dim.divisor_ * divisor};
}

std::string to_string(const Dim& dim) {
  if (dim.is_constant()) return format("{}", dim.offset_);
  if (dim.is_unknown()) return "?";
  if (dim.offset_ == 0 && dim.divisor_ == 1) return format("s{}", dim.symbol_);
  return format("(s{}{:+})/{}", dim.symbol_, dim.offset_, dim.divisor_);
}

Dim product(std::span<const Dim> dims) {
  Dim result = 1;
  for (const Dim& dim : dims) result = result * dim;
  return result;
}

Dims broadcast(std::span<const Dim> a, std::span<const Dim> b) {
  Dims result(std::max(a.size(), b.size()));
  for (std::size_t back = 1; back <= result.size(); ++back) {
    const Dim x = back <= a.size() ? a[a.size() - back] : 1;
    const Dim y = back <= b.size() ? b[b.size() - back] : 1;
    Dim& size = result[result.size() - back];
    if (x == 1 || x == y) {
      size = y;
    } else if (y == 1) {
      size = x;
    } else if (differs(x, y)) {
      invalid("the shapes {} and {} cannot be broadcast together", to_string(a), to_string(b));
    } else if (x.is_constant() || y.is_constant()) {
      size = x.is_constant() ? x : y;
    } else {
      size = Dim::unknown();
    }
  }
  return result;
}

Dims to_dims(std::span<const int64_t> shape) { return {shape.begin(), shape.end()}; }

std::optional<Shape> to_shape(std::span<const Dim> dims) {
  if (!std::ranges::all_of(dims, &Dim::is_constant)) return std::nullopt;
  Shape shape(dims.size());
  std::ranges::transform(dims, shape.begin(), &Dim::value);
  return shape;
}

std::string to_string(std::span<const Dim> dims) {
  std::string text;
  for (const Dim& dim : dims) text += (text.empty() ? "" : ", ") + to_string(dim);
  return "[" + text + "]";
}

}  // namespace ferrule
