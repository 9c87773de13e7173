#include "base/strided.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <span>

#include "base/errors.h"
#include "base/row_walk.h"

namespace ferrule {
namespace {

/// Fills a run with copies of one element, at the C library's speed.
void fill_run(std::span<const std::byte> element, std::span<std::byte> run) {
  if (std::ranges::count(element, element[0]) == std::ssize(element)) {
    std::memset(run.data(), static_cast<int>(element[0]), run.size());
    return;
  }
  constexpr std::size_t kCachedBytes = 8192;
  std::memcpy(run.data(), element.data(), element.size());
  for (std::size_t done = element.size(); done < run.size();) {
    const std::size_t bytes = std::min({done, kCachedBytes, run.size() - done});
    std::memcpy(&run[done], run.data(), bytes);
    done += bytes;
  }
}

template <std::size_t kSize>
void copy_elements(const std::byte* from, int64_t from_step, std::byte* to, int64_t to_step,
                   int64_t count) {
  constexpr auto kBytes = static_cast<int64_t>(kSize);
  if (from_step == 1 && to_step == 1) {
    std::memcpy(to, from, count * kSize);
    return;
  }
  constexpr int64_t kLongRun = 64;
  if (from_step == 0 && to_step == 1 && count >= kLongRun) {
    return fill_run({from, kSize}, {to, count * kSize});
  }
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(to + (i * to_step * kBytes), from + (i * from_step * kBytes), kSize);
  }
}

auto element_copier(std::size_t size) {
  switch (size) {
    case 1:
      return &copy_elements<1>;
    case 2:
      return &copy_elements<2>;
    case 4:
      return &copy_elements<4>;
    case 8:
      return &copy_elements<8>;
    case 16:
      return &copy_elements<16>;
    default:
      unsupported("elements of {} bytes cannot be copied", size);
  }
}

}  // namespace

AxisOrder row_major(std::size_t rank) {
  AxisOrder order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

AxisOrder channels_last(std::size_t rank) {
  AxisOrder order = row_major(rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Strided Strided::dense(Shape shape) {
  Strides strides(shape.size());
  int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return {std::move(shape), std::move(strides)};
}

Strided Strided::dense(Shape shape, const AxisOrder& order) {
  Strides strides(shape.size());
  int64_t stride = 1;
  for (std::size_t place = order.size(); place-- > 0;) {
    strides[order[place]] = stride;
    stride *= shape[order[place]];
  }
  return {std::move(shape), std::move(strides)};
}

AxisOrder Strided::order() const {
  AxisOrder order = row_major(rank());
  const auto counts = [&](std::size_t axis) { return shape[axis] > 1 && strides[axis] != 0; };
  for (std::size_t outer = 0; outer < rank(); ++outer) {
    for (std::size_t inner = outer + 1; inner < rank(); ++inner) {
      if (counts(outer) && counts(inner) &&
          std::abs(strides[order[outer]]) < std::abs(strides[order[inner]])) {
        std::swap(order[outer], order[inner]);
      }
    }
  }
  return order;
}

bool Strided::is_dense() const {
  if (std::ranges::find(shape, 0) != shape.end()) return true;
  int64_t stride = 1;
  for (std::size_t axis = rank(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != stride) return false;
    stride *= shape[axis];
  }
  return true;
}

std::optional<Strided> Strided::reshaped(const Shape& target) const {
  Strided result = dense(target);
  result.offset = offset;
  if (is_dense()) return result;

  // From the innermost axis outwards, `run` elements lie `stride` apart and are not yet given out.
  std::size_t source = rank();
  int64_t run = 1;
  int64_t stride = 1;
  for (std::size_t axis = target.size(); axis-- > 0;) {
    while (run % target[axis] != 0) {
      --source;
      if (shape[source] == 1) continue;
      if (run == 1) {
        stride = strides[source];
      } else if (strides[source] != run * stride) {
        return std::nullopt;
      }
      run *= shape[source];
    }
    result.strides[axis] = stride;
    stride *= target[axis];
    run /= target[axis];
  }
  return result;
}

Strided Strided::permuted(const AxisOrder& permutation) const {
  Strided result = *this;
  for (std::size_t axis = 0; axis < rank(); ++axis) {
    result.shape[axis] = shape[permutation[axis]];
    result.strides[axis] = strides[permutation[axis]];
  }
  return result;
}

Strided Strided::sliced(std::size_t axis, int64_t start, int64_t count, int64_t step) const {
  Strided result = *this;
  result.shape[axis] = count;
  if (count > 0) result.offset += start * strides[axis];
  if (count > 1) result.strides[axis] *= step;
  return result;
}

Strided Strided::broadcast(const Shape& target) const {
  const auto refuse = [&] {
    invalid("{} cannot be broadcast to {}", to_string(shape), to_string(target));
  };
  if (rank() > target.size()) refuse();
  Strided result{target, Strides(target.size(), 0), offset};
  const std::size_t added = target.size() - rank();
  for (std::size_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] == 1) continue;
    if (shape[axis] != target[added + axis]) refuse();
    result.strides[added + axis] = strides[axis];
  }
  return result;
}

void copy_strided(std::size_t element_size, const void* source, const Strided& from,
                  void* destination, const Strided& to) {
  const auto copy = element_copier(element_size);
  const auto bytes = static_cast<int64_t>(element_size);
  const RowWalk walk({to, from});
  walk.for_each([&](RowWalk::Offsets offsets) {
    copy(static_cast<const std::byte*>(source) + (offsets[1] * bytes), walk.step(1),
         static_cast<std::byte*>(destination) + (offsets[0] * bytes), walk.step(0), walk.length());
  });
}

}  // namespace ferrule
