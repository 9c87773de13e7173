#pragma once

#include <cstdint>
#include <cstring>

#include "session/support/models.h"

namespace ferrule::testing {

/// Quick for large tensors, even in a test that is not optimised.
inline bool same_memory(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && a.type() == b.type() &&
         std::memcmp(a.bytes().data(), b.bytes().data(), a.bytes().size()) == 0;
}

/// As a crash would end it, and with what the error then says.
void kill_process(std::int64_t id);
#if defined(_WIN32)
inline constexpr const char* kKilled = "exited with code 0xC0000005";
#else
inline constexpr const char* kKilled = "was killed by signal 9 (SIGKILL)";
#endif

void stop_process(std::int64_t id);
void kill_this_process();

/// False for a zombie too.
bool is_running(std::int64_t id);

/// Whether this process has a child, dead or alive. Windows keeps no account of them.
bool has_children();

}  // namespace ferrule::testing
