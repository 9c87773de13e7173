#pragma once

#include <cstddef>
#include <cstdint>

namespace ferrule {

inline constexpr std::size_t kMaxRank = 32;

/// Bounds a tensor's elements with its empty axes counted as 1, so that no stride, offset or
/// byte count can overflow.
inline constexpr std::int64_t kMaxElements = std::int64_t{1} << 40;

/// The most nodes in a model's graph or in one of its functions.
inline constexpr std::size_t kMaxNodes = 2'000'000;

/// How deep a model's functions may call one another.
inline constexpr std::size_t kMaxFunctionDepth = 64;

/// How deep If, Loop and Scan may be nested.
inline constexpr std::size_t kMaxGraphDepth = 32;

/// The most memory that the nodes of a model's functions may take once every call is inlined. A
/// few nested calls can stand for billions of nodes.
inline constexpr std::size_t kMaxInlinedBytes = std::size_t{256} << 20;

}  // namespace ferrule
