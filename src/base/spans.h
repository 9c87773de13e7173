#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>

// With GCC 12, `std::ranges::copy` from constants and `std::ranges::equal` on `std::byte` go an
// element at a time. These take the C library's speed.
namespace ferrule {

/// Returns the end of what it wrote.
template <class Range, class Iterator>
Iterator copy_range(const Range& from, Iterator to) {
  return std::copy(std::begin(from), std::end(from), to);
}

inline bool same_bytes(std::span<const std::byte> a, std::span<const std::byte> b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0);
}

}  // namespace ferrule
