#include "ops/movement/copies.h"

#include <algorithm>
#include <cstring>

#include "ops/loops.h"

namespace ferrule::ops {

void copy_part(const Tensor& x, const Strided& from, Tensor& y, const Strided& to,
               const Workers& workers) {
  const int64_t count = element_count(to.shape);
  if (count == 0) return;
  const std::size_t size = element_size(y.type());
  const auto outermost = std::ranges::find_if(to.shape, [](int64_t length) { return length > 1; });
  constexpr int64_t kFewElements = 4096;
  if (count <= kFewElements)
    return copy_strided(size, x.bytes().data(), from, y.bytes().data(), to);
  const auto axis = static_cast<std::size_t>(outermost - to.shape.begin());
  workers.share(*outermost, count / *outermost, [&](int64_t begin, int64_t end) {
    copy_strided(size, x.bytes().data(), from.sliced(axis, begin, end - begin), y.bytes().data(),
                 to.sliced(axis, begin, end - begin));
  });
}

void copy_whole(const Tensor& x, Tensor& y, const Workers& workers) {
  const Strided flat = Strided::dense({std::ssize(y)});
  copy_part(x, flat, y, flat, workers);
}

void fill(Tensor& y, const Tensor& value, const Workers& workers) {
  const Strided flat = Strided::dense({std::ssize(y)});
  copy_part(value, {flat.shape, {0}}, y, flat, workers);
}

void take(const Tensor& x, std::size_t axis, std::span<const int64_t> indices, Tensor& y,
          const Workers& workers) {
  if (y.size() == 0) return;
  const Lanes lanes(x.shape(), axis);
  const int64_t count = std::ssize(indices);
  const int64_t slice_bytes = lanes.inner * static_cast<int64_t>(element_size(x.type()));
  workers.share(lanes.outer * count, 2 + (slice_bytes / 4), [&](int64_t begin, int64_t end) {
    with_run_size(slice_bytes, [&](auto bytes) {
      const std::byte* from = x.bytes().data() + (begin / count * lanes.length * bytes);
      std::byte* to = y.bytes().data() + (begin * bytes);
      for (int64_t at = begin, first = begin % count; at < end; first = 0) {
        const auto some = indices.subspan(first, std::min(count - first, end - at));
        const auto move = [&](std::size_t i) {
          std::memcpy(to + (i * bytes), from + (some[i] * bytes), bytes);
        };
        std::size_t i = 0;
        for (; i + 4 <= some.size(); i += 4) move(i), move(i + 1), move(i + 2), move(i + 3);
        for (; i < some.size(); ++i) move(i);
        to += some.size() * bytes;
        at += std::ssize(some);
        from += lanes.length * bytes;
      }
    });
  });
}

Tensor take(const Tensor& x, std::size_t axis, std::span<const int64_t> indices) {
  Shape shape = x.shape();
  shape[axis] = std::ssize(indices);
  Tensor y = Tensor::uninitialized(x.type(), std::move(shape));
  take(x, axis, indices, y);
  return y;
}

}  // namespace ferrule::ops
