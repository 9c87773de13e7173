#include "vision/video/pipe.h"

#include <algorithm>
#include <cerrno>
#include <tuple>

#if defined(_WIN32)
#include <windows.h>
#else
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>
#endif

namespace ferrule::vision {
namespace {

/// About a 1080p frame, which then crosses with few switches between the processes.
constexpr int kPipeBytes = 1 << 22;

constexpr std::size_t kMostTextAtOnce = 1 << 16;

}  // namespace

#if defined(_WIN32)

namespace {

DWORD portion(std::span<const std::uint8_t> bytes) {
  return static_cast<DWORD>(std::min<std::size_t>(bytes.size(), kPipeBytes));
}

}  // namespace

Pipe::Pipe(Direction direction) {
  constexpr std::string_view kAction = "make a pipe";
  HANDLE reading = nullptr;
  HANDLE writing = nullptr;
  if (CreatePipe(&reading, &writing, nullptr, kPipeBytes) == 0) os::fail_to(kAction);
  own_end_ = os::adopt(reading, kAction);
  childs_end = os::adopt(writing, kAction);
  if (direction == Direction::ToChild) std::swap(own_end_, childs_end);
}

std::size_t Pipe::read(std::span<std::uint8_t> bytes) const {
  DWORD count = 0;
  // A write of no bytes ends a read too.
  while (count == 0 &&
         ReadFile(raw(own_end_), bytes.data(), portion(bytes), &count, nullptr) != 0) {
  }
  return count;
}

std::string Pipe::read_waiting_text() const {
  DWORD count = 0;
  if (PeekNamedPipe(raw(own_end_), nullptr, 0, nullptr, &count, nullptr) == 0 || count == 0)
    return {};
  std::string text(std::min<std::size_t>(count, kMostTextAtOnce), '\0');
  text.resize(read({reinterpret_cast<std::uint8_t*>(text.data()), text.size()}));
  return text;
}

bool Pipe::write(std::span<const std::uint8_t> bytes) const {
  for (DWORD count = 0; !bytes.empty(); bytes = bytes.subspan(count)) {
    if (WriteFile(raw(own_end_), bytes.data(), portion(bytes), &count, nullptr) == 0) return false;
  }
  return true;
}

void Pipe::end_writing() { own_end_ = {}; }

os::Handle standard_input() {
  HANDLE copy = nullptr;
  DuplicateHandle(GetCurrentProcess(), GetStdHandle(STD_INPUT_HANDLE), GetCurrentProcess(), &copy,
                  0, FALSE, DUPLICATE_SAME_ACCESS);
  return os::adopt(copy, "read the standard input");
}

#else

// Unlike a pipe, a socket can be written to without a signal, and be ended for all who hold it.
Pipe::Pipe(Direction direction) {
  std::tie(own_end_, childs_end) = os::socket_pair();
  const os::Handle& writing = direction == Direction::ToChild ? own_end_ : childs_end;
  setsockopt(descriptor(writing), SOL_SOCKET, SO_SNDBUF, &kPipeBytes, sizeof kPipeBytes);
}

std::size_t Pipe::read(std::span<std::uint8_t> bytes) const {
  for (;;) {
    const ssize_t count = recv(descriptor(own_end_), bytes.data(), bytes.size(), 0);
    if (count >= 0 || errno != EINTR) return std::max<ssize_t>(count, 0);
  }
}

std::string Pipe::read_waiting_text() const {
  std::string text(kMostTextAtOnce, '\0');
  text.resize(
      std::max<ssize_t>(recv(descriptor(own_end_), text.data(), text.size(), MSG_DONTWAIT), 0));
  return text;
}

bool Pipe::write(std::span<const std::uint8_t> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count =
        send(descriptor(own_end_), bytes.data(), bytes.size(), os::without_signal());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes = bytes.subspan(count);
  }
  return true;
}

void Pipe::end_writing() { shutdown(descriptor(own_end_), SHUT_WR); }

os::Handle standard_input() {
  return os::adopt(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0), "read the standard input");
}

#endif

}  // namespace ferrule::vision
