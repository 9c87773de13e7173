#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "session/isolation/system.h"

// What the two files of the POSIX side share.
namespace ferrule::isolation::posix {

/// Where a worker finds the model. Links arrive on its standard input.
inline constexpr int kModelDescriptor = os::kFirstOwnDescriptor - 1;

/// Sends one byte and some descriptors, with no wait and no SIGPIPE. False if it could not.
bool send_byte(const Handle& socket, std::span<const int> descriptors = {}) noexcept;

/// A scratch file of zeros, which nobody can make shorter.
Handle make_memory(std::size_t bytes);
std::shared_ptr<std::byte> map_memory(const Handle& memory, std::size_t bytes);

}  // namespace ferrule::isolation::posix
