#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <vector>

#include "base/strided.h"
#include "ferrule/tensor.h"
#include "ops/small_types.h"

// Plain kernels compute in one of three wide types: double, int64_t and uint64_t. The templates
// here exist for those three, and convert from and to every type but strings and complex numbers,
// for which they throw.
namespace ferrule::ops {

/// Of 16 bits or more.
constexpr bool is_float(DataType type) {
  return type == DataType::Float32 || type == DataType::Float64 || type == DataType::Float16 ||
         type == DataType::BFloat16;
}

/// Of 8 bits or more, and not bool.
constexpr bool is_integer(DataType type) {
  return (type >= DataType::UInt8 && type <= DataType::Int64) || type == DataType::UInt32 ||
         type == DataType::UInt64;
}

constexpr bool is_complex(DataType type) {
  return type == DataType::Complex64 || type == DataType::Complex128;
}

/// Calls `action` with a zero of the wide type that holds every value of `type`.
template <class Action>
void with_wide_type(DataType type, const Action& action) {
  if (is_float(type) || is_small_float(type)) {
    action(double{});
  } else if (type == DataType::UInt64) {
    action(std::uint64_t{});
  } else {
    action(int64_t{});
  }
}

/// Calls `action` with the bytes per element as a constant, which makes a `memcpy` one move.
template <class Action>
void with_element_size(DataType type, const Action& action) {
  switch (element_size(type)) {
    case 1:
      return action(std::integral_constant<int64_t, 1>{});
    case 2:
      return action(std::integral_constant<int64_t, 2>{});
    case 4:
      return action(std::integral_constant<int64_t, 4>{});
    case 8:
      return action(std::integral_constant<int64_t, 8>{});
    default:
      return action(std::integral_constant<int64_t, 16>{});
  }
}

/// Fills `values` with the elements from `offset` on, `step` apart.
template <class T>
void load(const Tensor& tensor, std::span<T> values, int64_t offset = 0, int64_t step = 1);

/// The reverse. A float is rounded to the nearest float, or truncated to the nearest integer in
/// range, where NaN gives zero. An integer that does not fit keeps its low bits. `narrowing` is
/// for the small types alone.
template <class T>
void store(std::span<const T> values, Tensor& tensor, int64_t offset = 0, int64_t step = 1,
           Narrowing narrowing = {});

/// All the elements. An omitted input has none.
template <class T>
std::vector<T> widen(const Tensor& tensor) {
  std::vector<T> values(tensor.size());
  if (tensor) load<T>(tensor, values);
  return values;
}

/// The first element, or `fallback` for an omitted input.
template <class T>
T scalar(const Tensor& tensor, T fallback = {}) {
  if (tensor) load<T>(tensor, {&fallback, 1});
  return fallback;
}

/// Copies between tensors of one size, and of one type or any two that `load` takes.
void convert(const Tensor& from, Tensor& to, Narrowing narrowing = {});

/// A dense tensor of the elements that lie at `place` in `tensor`. It may share them.
Tensor arrange(const Tensor& tensor, const Strided& place);

/// Arithmetic in which integers wrap around.
template <class T>
T add(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b));
  } else {
    return a + b;
  }
}

template <class T>
T multiply(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b));
  } else {
    return a * b;
  }
}

template <class T>
T negate(T a) {
  return multiply(a, static_cast<T>(-1));
}

template <class T>
T magnitude(T a) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::abs(a);
  } else {
    return a > 0 ? a : negate(a);
  }
}

template <class T>
bool is_nan(T a) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::isnan(a);
  } else {
    return false;
  }
}

/// NaN if either is.
template <class T>
T larger(T a, T b) {
  return b > a || is_nan(b) ? b : a;
}

template <class T>
T smaller(T a, T b) {
  return b < a || is_nan(b) ? b : a;
}

}  // namespace ferrule::ops
