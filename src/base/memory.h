#pragma once

#include <cstddef>
#include <memory>

namespace ferrule {

/// A cache line, and the widest vector.
inline constexpr std::size_t kAlignment = 64;

/// Uninitialised memory, aligned to kAlignment and never null. Throws OutOfMemory.
std::shared_ptr<std::byte> allocate(std::size_t bytes);

/// The same, but a large block goes back to the system when it is freed, where the heap might keep
/// it. Every such block starts with page faults, so this is for memory that is kept and used again.
std::shared_ptr<std::byte> allocate_returnable(std::size_t bytes);

}  // namespace ferrule
