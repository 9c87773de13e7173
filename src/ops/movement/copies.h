#pragma once

#include <cstdint>
#include <span>
#include <type_traits>

#include "base/strided.h"
#include "base/workers.h"
#include "ferrule/tensor.h"

// The threaded copies that plain kernels share. They take any type, the same on both sides.
namespace ferrule::ops {

/// Calls `action(bytes)`, with a constant for the usual short runs, which makes a `memcpy` one
/// move.
template <class Action>
void with_run_size(int64_t bytes, const Action& action) {
  switch (bytes) {
    case 1:
      return action(std::integral_constant<int64_t, 1>{});
    case 2:
      return action(std::integral_constant<int64_t, 2>{});
    case 4:
      return action(std::integral_constant<int64_t, 4>{});
    case 8:
      return action(std::integral_constant<int64_t, 8>{});
    case 16:
      return action(std::integral_constant<int64_t, 16>{});
    default:
      return action(bytes);
  }
}

/// Copies between places of one shape.
void copy_part(const Tensor& x, const Strided& from, Tensor& y, const Strided& to,
               const Workers& workers);

/// Copies between tensors of one size.
void copy_whole(const Tensor& x, Tensor& y, const Workers& workers);

/// Sets every element to the first of `value`.
void fill(Tensor& y, const Tensor& value, const Workers& workers = {});

/// Fills y with the slices of x along `axis` at these indices, which must be in range.
void take(const Tensor& x, std::size_t axis, std::span<const int64_t> indices, Tensor& y,
          const Workers& workers = {});

/// The same, into a new tensor.
Tensor take(const Tensor& x, std::size_t axis, std::span<const int64_t> indices);

}  // namespace ferrule::ops
