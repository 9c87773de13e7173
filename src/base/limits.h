#pragma once

#include <cstddef>
#include <cstdint>

namespace ferrule {

inline constexpr std::size_t kMaxRank = 32;

/// Bounds a tensor's elements with its empty axes counted as 1, so that no stride, offset or
/// byte count can overflow.
inline constexpr std::int64_t kMaxElements = std::int64_t{1} << 40;

}  // namespace ferrule
