#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "ferrule/export.h"

namespace ferrule {

/// The type of a tensor's elements. The values are those of ONNX's `TensorProto.DataType`.
enum class DataType : std::int32_t {
  Undefined = 0,
  Float32 = 1,
  UInt8 = 2,
  Int8 = 3,
  UInt16 = 4,
  Int16 = 5,
  Int32 = 6,
  Int64 = 7,
  String = 8,
  Bool = 9,
  Float16 = 10,
  Float64 = 11,
  UInt32 = 12,
  UInt64 = 13,
  Complex64 = 14,
  Complex128 = 15,
  BFloat16 = 16,
};

/// The name that NumPy gives the type, such as "float32".
FERRULE_API std::string_view type_name(DataType type) noexcept;

/// Bytes per element, or 0 for a type that a Tensor cannot hold.
FERRULE_API std::size_t element_size(DataType type) noexcept;

/// The bits of an IEEE half-precision number.
struct Float16 {
  std::uint16_t bits;
};

/// The upper half of a float's bits.
struct BFloat16 {
  std::uint16_t bits;
};

/// The DataType whose elements are `T`.
template <class T>
consteval DataType data_type_of() {
  using U = std::remove_const_t<T>;
  if constexpr (std::is_same_v<U, float>) {
    return DataType::Float32;
  } else if constexpr (std::is_same_v<U, double>) {
    return DataType::Float64;
  } else if constexpr (std::is_same_v<U, Float16>) {
    return DataType::Float16;
  } else if constexpr (std::is_same_v<U, BFloat16>) {
    return DataType::BFloat16;
  } else if constexpr (std::is_same_v<U, bool>) {
    return DataType::Bool;
  } else {
    static_assert(std::is_integral_v<U>, "not an element type of a tensor");
    constexpr bool is_signed = std::is_signed_v<U>;
    switch (sizeof(U)) {
      case 1:
        return is_signed ? DataType::Int8 : DataType::UInt8;
      case 2:
        return is_signed ? DataType::Int16 : DataType::UInt16;
      case 4:
        return is_signed ? DataType::Int32 : DataType::UInt32;
      default:
        return is_signed ? DataType::Int64 : DataType::UInt64;
    }
  }
}

}  // namespace ferrule
