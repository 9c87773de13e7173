#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

#include "ferrule/export.h"

namespace ferrule {

/// The type of a tensor's elements. The named values are those of ONNX's `TensorProto.DataType`.
/// An element of fewer than 8 bits lies in the low bits of a byte of its own, as in ml_dtypes.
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
  Float8E4M3FN = 17,
  Float8E4M3FNUZ = 18,
  Float8E5M2 = 19,
  Float8E5M2FNUZ = 20,
  UInt4 = 21,
  Int4 = 22,
  Float4E2M1 = 23,
  Float8E8M0 = 24,
  UInt2 = 25,
  Int2 = 26,
  Float6E2M3 = 27,
  Float6E3M2 = 28,
};

// A Tensor can also be a container of tensors, and these make and read the type of one. As in ONNX,
// a map holds elements, a sequence holds tensors or maps, and an optional holds any of those.

namespace type_bits {
inline constexpr std::int32_t kElement = 0xFF;
inline constexpr int kKeyShift = 8;
inline constexpr std::int32_t kKey = kElement << kKeyShift;
inline constexpr std::int32_t kSequence = 1 << 16;
inline constexpr std::int32_t kOptional = 1 << 17;
constexpr std::int32_t of(DataType type) { return static_cast<std::int32_t>(type); }
}  // namespace type_bits

constexpr DataType map_of(DataType key, DataType value) {
  return DataType{(type_bits::of(key) << type_bits::kKeyShift) | type_bits::of(value)};
}
constexpr DataType sequence_of(DataType item) {
  return DataType{type_bits::of(item) | type_bits::kSequence};
}
constexpr DataType optional_of(DataType item) {
  return DataType{type_bits::of(item) | type_bits::kOptional};
}

constexpr bool is_container(DataType type) { return type_bits::of(type) > type_bits::kElement; }
constexpr bool is_optional(DataType type) { return type_bits::of(type) >= type_bits::kOptional; }
constexpr bool is_sequence(DataType type) {
  return !is_optional(type) && type_bits::of(type) >= type_bits::kSequence;
}
constexpr bool is_map(DataType type) {
  return is_container(type) && type_bits::of(type) < type_bits::kSequence;
}

/// What an optional or a sequence holds, or the type of a map's values. Other types are their own.
constexpr DataType item_type(DataType type) {
  const std::int32_t outermost = is_optional(type)   ? type_bits::kOptional
                                 : is_sequence(type) ? type_bits::kSequence
                                                     : type_bits::kKey;
  return DataType{type_bits::of(type) & ~outermost};
}

/// The type of a map's keys.
constexpr DataType key_type(DataType type) {
  return DataType{(type_bits::of(type) & type_bits::kKey) >> type_bits::kKeyShift};
}

/// The name that NumPy gives the type, such as "float32"; or "sequence", "optional" or "map".
FERRULE_API std::string_view type_name(DataType type) noexcept;

/// The same, with what a container holds, such as "sequence(map(int64, float32))".
FERRULE_API std::string describe(DataType type);

/// Bytes per element, or 0 for a container and for a type that a Tensor cannot hold.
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
  } else if constexpr (std::is_same_v<U, std::string_view>) {
    return DataType::String;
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
