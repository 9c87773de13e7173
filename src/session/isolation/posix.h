#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "session/isolation/system.h"

// What the two files of the POSIX side share.
namespace ferrule::isolation::posix {

/// Where a worker finds the model. Links arrive on its standard input.
inline constexpr int kModelDescriptor = 3;

[[noreturn]] void fail_with(int error, std::string_view action);

inline int descriptor(const Handle& handle) { return static_cast<int>(handle.value()); }

/// Owns the result of a call that makes a descriptor, or throws. It is moved past those that a
/// worker is given, which a host may have closed and still write to.
Handle adopt(int made, std::string_view action);

std::pair<Handle, Handle> socket_pair();

/// Sends one byte and some descriptors, with no wait and no SIGPIPE. False if it could not.
bool send_byte(const Handle& socket, std::span<const int> descriptors = {}) noexcept;

/// A scratch file of zeros, which nobody can make shorter.
Handle make_memory(std::size_t bytes);
std::shared_ptr<std::byte> map_memory(const Handle& memory, std::size_t bytes);

}  // namespace ferrule::isolation::posix
