#include "base/shape.h"

#include "base/errors.h"
#include "base/limits.h"

namespace ferrule {

int64_t element_count(std::span<const int64_t> shape) {
  if (shape.size() > kMaxRank) invalid("rank {} is past the limit of {}", shape.size(), kMaxRank);
  constexpr int64_t kCannotOverflow = int64_t{1} << 22;
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) invalid("the shape {} has a negative size", to_string(shape));
    if (size == 0) {
      empty = true;
    } else if (size < kCannotOverflow ? count * size > kMaxElements : size > kMaxElements / count) {
      invalid("the shape {} is past the limit of {} elements", to_string(shape), kMaxElements);
    } else {
      count *= size;
    }
  }
  return empty ? 0 : count;
}

std::size_t resolve_axis(int64_t axis, std::size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count) invalid("axis {} is out of range for rank {}", axis, rank);
  return static_cast<std::size_t>(axis < 0 ? axis + count : axis);
}

std::string to_string(std::span<const int64_t> shape) {
  std::string text;
  for (const int64_t size : shape) text += format("{}{}", text.empty() ? "" : ", ", size);
  return "[" + text + "]";
}

std::string describe(const Tensor& tensor) {
  if (!tensor) return "no tensor";
  if (is_container(tensor.type())) return describe(tensor.type());
  return format("{} {}", type_name(tensor.type()), to_string(tensor.shape()));
}

}  // namespace ferrule
