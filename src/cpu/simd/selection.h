#pragma once

#include <cstddef>

#include "cpu/simd/operands.h"
#include "ferrule/data_type.h"

// The loops that rank and select elements. They work on keys: integers that are larger for better
// elements, so that one loop serves each type, both directions and NaN.
namespace ferrule::cpu::simd {

using Key = std::int32_t;

/// Each array of keys or of their indices needs room for so many more.
inline constexpr int64_t kKeySlack = 16;

constexpr bool has_keys(DataType type) {
  return type == DataType::Float32 || type == DataType::Float16 || type == DataType::BFloat16 ||
         type == DataType::Int32 || type == DataType::Int8 || type == DataType::UInt8;
}

struct KeyOrder {
  DataType type;
  bool prefers_large;
  bool prefers_nan;  ///< Or else it is worse than any number.
};

/// A search for the largest key of each of some lanes, which may take several calls.
struct Search {
  bool prefers_last;  ///< Among equal keys.
  Key* best;          ///< For each lane. It starts as the lowest key, and the index as zero.
  std::int32_t* index;
};

struct SelectionRoutines {
  /// The stride of `in` counts bytes. The keys have no gaps.
  void (*make_keys)(const KeyOrder& order, int64_t rows, int64_t columns, Rows<const std::byte> in,
                    Key* keys);

  /// Each row, or each column, is a piece of one lane from index `first` on.
  void (*search_rows)(int64_t rows, int64_t columns, const Key* keys, int64_t first, Search search);
  void (*search_columns)(int64_t rows, int64_t columns, const Key* keys, int64_t first,
                         Search search);

  /// Lists where the keys above `bar` are, and those equal to it until the list has `wanted`.
  /// Returns its length.
  int64_t (*list_keys)(int64_t count, const Key* keys, Key bar, int64_t wanted, std::int32_t* list);

  /// Lists all indices from the largest key down, of equal ones the first first. It compares each
  /// pair, so it is for few keys.
  void (*order_keys)(int64_t count, const Key* keys, std::int32_t* order);
};

}  // namespace ferrule::cpu::simd
