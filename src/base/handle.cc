#include "base/handle.h"

#include <array>
#include <cerrno>
#include <system_error>

#if defined(_WIN32)
#include <windows.h>
#else
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>
#endif

#include "base/errors.h"

namespace ferrule::os {

#if defined(_WIN32)

Handle::~Handle() {
  if (*this) CloseHandle(raw(*this));
}

void fail_to(std::string_view action, DWORD error) {
  const bool lacks_room = error == ERROR_NOT_ENOUGH_MEMORY || error == ERROR_OUTOFMEMORY ||
                          error == ERROR_COMMITMENT_LIMIT || error == ERROR_DISK_FULL;
  fail(lacks_room ? ErrorCode::OutOfMemory : ErrorCode::Failed, "cannot {}: {}", action,
       std::system_category().message(static_cast<int>(error)));
}

void fail_to(std::string_view action) { fail_to(action, GetLastError()); }

Handle adopt(HANDLE made, std::string_view action) {
  if (made == nullptr || made == INVALID_HANDLE_VALUE) fail_to(action);
  return Handle(reinterpret_cast<std::intptr_t>(made));
}

#else

#if defined(__APPLE__)
constexpr int kSocketType = SOCK_STREAM;
int without_signal() noexcept { return 0; }
#else
constexpr int kSocketType = SOCK_STREAM | SOCK_CLOEXEC;
int without_signal() noexcept { return MSG_NOSIGNAL; }
#endif

Handle::~Handle() {
  if (*this) close(descriptor(*this));
}

void fail_with(int error, std::string_view action) {
  fail(error == ENOMEM || error == ENOSPC ? ErrorCode::OutOfMemory : ErrorCode::Failed,
       "cannot {}: {}", action, std::generic_category().message(error));
}

Handle adopt(int made, std::string_view action) {
  if (made < 0) fail_with(errno, action);
  const Handle original(made);
  const int moved = fcntl(made, F_DUPFD_CLOEXEC, kFirstOwnDescriptor);
  if (moved < 0) fail_with(errno, action);
  return Handle(moved);
}

std::pair<Handle, Handle> socket_pair() {
  constexpr std::string_view kAction = "make a socket pair";
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, kSocketType, 0, ends.data()) != 0) fail_with(errno, kAction);
#if defined(__APPLE__)
  const int on = 1;
  for (const int end : ends) setsockopt(end, SOL_SOCKET, SO_NOSIGPIPE, &on, sizeof on);
#endif
  Handle second(ends[1]);
  Handle first = adopt(ends[0], kAction);
  return {std::move(first), adopt(fcntl(ends[1], F_DUPFD_CLOEXEC, 0), kAction)};
}

#endif

}  // namespace ferrule::os
