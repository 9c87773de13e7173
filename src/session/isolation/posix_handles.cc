// Files, memory and bells on Linux and macOS.
#if !defined(_WIN32)

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <system_error>

#include "base/errors.h"
#include "base/files.h"
#include "base/linux_numbers.h"
#include "session/isolation/posix.h"

namespace ferrule::isolation {
namespace {

using os::descriptor;
using os::fail_with;

/// The limit holds for files in memory too, and passing it would end the host with a signal.
void respect_size_limit(std::uint64_t bytes) {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes) {
    fail(ErrorCode::OutOfMemory, "a worker needs a file of {} bytes, and `ulimit -f` allows {}",
         bytes, limit.rlim_cur);
  }
}

}  // namespace

bool posix::send_byte(const Handle& socket, std::span<const int> descriptors) noexcept {
  char byte = 0;
  iovec data{&byte, 1};
  msghdr message{};
  message.msg_iov = &data;
  message.msg_iovlen = 1;
  alignas(cmsghdr) std::array<char, 64> extra{};
  if (!descriptors.empty()) {
    message.msg_control = extra.data();
    message.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    cmsghdr* const header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    std::memcpy(CMSG_DATA(header), descriptors.data(), descriptors.size_bytes());
  }
  return sendmsg(descriptor(socket), &message, MSG_DONTWAIT | os::without_signal()) == 1;
}

Handle posix::make_memory(std::size_t bytes) {
  respect_size_limit(bytes);
  Handle memory = make_scratch_file();
  if (ftruncate(descriptor(memory), static_cast<off_t>(bytes)) != 0) {
    fail_with(errno, "make memory to share with a worker");
  }
#if defined(__linux__)
  fcntl(descriptor(memory), os::kAddSeals, os::kSealShrink);
#endif
  return memory;
}

std::shared_ptr<std::byte> posix::map_memory(const Handle& memory, std::size_t bytes) {
  void* const start =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor(memory), 0);
  if (start == MAP_FAILED) fail_with(errno, "map the memory that a worker shares");
#if defined(__linux__)
  madvise(start, bytes, MADV_DONTFORK);
#endif
  return {static_cast<std::byte*>(start), [bytes, mapper = getpid()](std::byte* mapping) {
            if (getpid() == mapper) munmap(mapping, bytes);
          }};
}

Handle hold_file(const std::filesystem::path& path) {
  return os::adopt(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK),
                   format("open \"{}\"", display(path)));
}

Handle make_scratch_file() {
  constexpr std::string_view kAction = "make a file to share with a worker";
#if defined(__linux__)
  constexpr unsigned kFlags = os::kMemfdCloseOnExec | os::kMemfdAllowSealing;
  return os::adopt(static_cast<int>(syscall(SYS_memfd_create, "ferrule", kFlags)), kAction);
#else
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::temp_directory_path(error);
  if (error) os::fail_with(error.value(), kAction);
  std::string name = join(folder, "ferrule-XXXXXX").native();
  const int made = mkostemp(name.data(), O_CLOEXEC);
  if (made >= 0) unlink(name.c_str());
  return os::adopt(made, kAction);
#endif
}

void append(const Handle& file, std::span<const std::byte> bytes) {
  respect_size_limit(lseek(os::descriptor(file), 0, SEEK_CUR) + bytes.size());
  while (!bytes.empty()) {
    constexpr std::size_t kMostAtOnce = std::size_t{1} << 30;
    const ssize_t written =
        write(os::descriptor(file), bytes.data(), std::min(bytes.size(), kMostAtOnce));
    if (written < 0 && errno != EINTR) os::fail_with(errno, "copy the model for a worker");
    if (written > 0) bytes = bytes.subspan(written);
  }
}

std::filesystem::path own_module() {
  void* const code = reinterpret_cast<void*>(&respect_size_limit);
#if defined(__linux__)
  // The loader has only the name that it was given, which may be relative to an earlier folder.
  std::ifstream mappings("/proc/self/maps");
  for (std::string line; std::getline(mappings, line);) {
    std::uintptr_t start = 0;
    std::uintptr_t end = 0;
    if (std::sscanf(line.c_str(), "%" SCNxPTR "-%" SCNxPTR, &start, &end) == 2 &&
        reinterpret_cast<std::uintptr_t>(code) - start < end - start &&
        line.find('/') != std::string::npos) {
      return line.substr(line.find('/'));
    }
  }
#endif
  Dl_info module{};
  std::error_code ignored;
  if (dladdr(code, &module) == 0 || module.dli_fname == nullptr) return {};
  return std::filesystem::canonical(module.dli_fname, ignored);
}

int current_core() {
#if defined(__linux__)
  return sched_getcpu();
#else
  return -1;
#endif
}

// A socket that is too full to take the byte has rung already.
void Link::ring() const noexcept { posix::send_byte(own_bell); }

bool Link::listen(std::chrono::milliseconds longest) const {
  pollfd bell{os::descriptor(own_bell), POLLIN, 0};
  if (poll(&bell, 1, static_cast<int>(longest.count())) <= 0) return true;
  std::array<char, 64> rings{};
  const ssize_t count = recv(bell.fd, rings.data(), rings.size(), MSG_DONTWAIT);
  return count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR));
}

}  // namespace ferrule::isolation

#endif
