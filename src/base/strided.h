#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "base/shape.h"

namespace ferrule {

/// Per axis, the distance between neighbours, in elements. Zero repeats and negative reverses.
using Strides = std::vector<int64_t>;

/// A tensor's axes from the outermost in memory to the innermost.
using AxisOrder = std::vector<std::size_t>;

AxisOrder row_major(std::size_t rank);

/// Axis 1 innermost: NHWC for a picture.
AxisOrder channels_last(std::size_t rank);

/// Where a tensor's elements lie in a buffer. The stride of an axis of size 1 means nothing.
struct Strided {
  Shape shape;
  Strides strides;
  int64_t offset = 0;

  /// Without gaps, in row-major order or the one given.
  static Strided dense(Shape shape);
  static Strided dense(Shape shape, const AxisOrder& order);

  std::size_t rank() const { return shape.size(); }

  /// The order in which the axes lie. Axes of size 1 and repeated axes keep their own place.
  AxisOrder order() const;

  /// Whether it is row-major and without gaps.
  bool is_dense() const;

  /// The same elements in the same row-major sequence under another shape of the same size, if
  /// strides can express that.
  std::optional<Strided> reshaped(const Shape& target) const;

  /// Axis `i` of the result is axis `permutation[i]` of this.
  Strided permuted(const AxisOrder& permutation) const;

  /// `count` positions along `axis`, from `start`, `step` apart. They must be in range.
  Strided sliced(std::size_t axis, int64_t start, int64_t count, int64_t step = 1) const;

  /// Repeated to `target` as NumPy does. Throws if the shapes do not allow it.
  Strided broadcast(const Shape& target) const;
};

/// Copies between two arrangements of one shape. The pointers are those of the buffers.
void copy_strided(std::size_t element_size, const void* source, const Strided& from,
                  void* destination, const Strided& to);

}  // namespace ferrule
