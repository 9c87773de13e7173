#pragma once

#include "gpu/kernel.h"

namespace ferrule::gpu {

#include "gpu/kernels/numbers.params"

/// A kNumber constant for a type of 1, 4 or 8 bytes. Any other than float32 counts as an integer.
int to_number_type(DataType type);

/// Running sums along an axis, in an order that only the sizes decide.
struct Scan {
  struct Side {
    Argument argument;
    DataType type;
    Strides strides;
  };

  void launch(Encoder& encoder) const;

  Shape shape;
  std::size_t axis;
  Side x;
  Side y;  ///< Of x's type, or int64 for any integers or bools.
  bool is_exclusive = false;
  bool is_reversed = false;
  Argument total = {};  ///< If there is one lane, this may take its sum, even that of no elements.
};

}  // namespace ferrule::gpu
