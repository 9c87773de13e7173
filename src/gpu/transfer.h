#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <span>

#include "gpu/driver.h"
#include "runtime/remote.h"

namespace ferrule::gpu {

/// How long to wait for a queue before looking up.
inline constexpr std::chrono::milliseconds kWaitSlice{10};

/// The room that so many bytes take in an allocation.
constexpr std::size_t padded(std::size_t bytes) { return (bytes + 255) / 256 * 256; }

inline Range to_range(const runtime::Resident& resident, std::size_t bytes) {
  return {std::static_pointer_cast<Memory>(resident.memory), resident.offset, bytes};
}

/// `Driver::allocate`, for any size but 0.
std::shared_ptr<Memory> allocate_on(Driver& driver, Memory::Kind kind, std::size_t bytes);

/// Returns when the queue's work has ended.
void drain(Queue& queue);

/// These copy all of the range through staging memory of their own, and wait. The queue is idle.
void upload(Driver& driver, Queue& queue, std::span<const std::byte> from, const Range& to);
void download(Driver& driver, Queue& queue, const Range& from, std::span<std::byte> to);

}  // namespace ferrule::gpu
