#pragma once

#include <cstddef>
#include <memory>

namespace ferrule {

/// A cache line, and the widest vector.
inline constexpr std::size_t kAlignment = 64;

/// Uninitialised memory, aligned to kAlignment and never null. Throws OutOfMemory.
std::shared_ptr<std::byte> allocate(std::size_t bytes);

}  // namespace ferrule
