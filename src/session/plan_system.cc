#include "session/plan_system.h"

#include <algorithm>
#include <string>

#if defined(_WIN32)
#include <windows.h>
#else
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#endif

#include "base/errors.h"
#include "base/files.h"

namespace ferrule::session {
namespace {

namespace fs = std::filesystem;

// Each call gives kFailed, null or false on an error, which `last_error` then tells.
namespace file_calls {

using Handle = std::intptr_t;
constexpr std::intptr_t kFailed = -1;

/// No system moves 2 GiB in one call.
constexpr std::size_t kMostAtOnce = std::size_t{1} << 30;

#if defined(_WIN32)

HANDLE native(Handle file) { return reinterpret_cast<HANDLE>(file); }
std::error_code last_error() { return {static_cast<int>(GetLastError()), std::system_category()}; }

Handle open_regular(const fs::path& path) {
  HANDLE file = CreateFileW(without_length_limit(path).c_str(), GENERIC_READ,
                            FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, nullptr,
                            OPEN_EXISTING, FILE_ATTRIBUTE_NORMAL, nullptr);
  if (file == INVALID_HANDLE_VALUE) return kFailed;
  if (GetFileType(file) == FILE_TYPE_DISK) return reinterpret_cast<Handle>(file);
  CloseHandle(file);
  return kFailed;
}

std::int64_t size_of(Handle file) {
  LARGE_INTEGER size;
  return GetFileSizeEx(native(file), &size) != 0 ? size.QuadPart : kFailed;
}

std::int64_t read(Handle file, std::uint64_t offset, std::byte* to, std::size_t size) {
  OVERLAPPED place{};
  place.Offset = static_cast<DWORD>(offset);
  place.OffsetHigh = static_cast<DWORD>(offset >> 32);
  DWORD count = 0;
  if (ReadFile(native(file), to, static_cast<DWORD>(size), &count, &place) != 0) return count;
  return GetLastError() == ERROR_HANDLE_EOF ? 0 : kFailed;
}

bool close(Handle file) { return CloseHandle(native(file)) != 0; }

void* map(Handle file, std::size_t size) {
  const HANDLE mapping = CreateFileMappingW(native(file), nullptr, PAGE_READONLY, 0, 0, nullptr);
  if (mapping == nullptr) return nullptr;
  void* const view = MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, size);
  const DWORD error = GetLastError();
  CloseHandle(mapping);
  SetLastError(error);
  return view;
}

void unmap(void* view, std::size_t /*size*/) { UnmapViewOfFile(view); }

#else

int native(Handle file) { return static_cast<int>(file); }
std::error_code last_error() { return {errno, std::generic_category()}; }

template <class Call>
auto despite_signals(const Call& call) {
  auto result = call();
  while (result == kFailed && errno == EINTR) result = call();
  return result;
}

Handle open_regular(const fs::path& path) {
  // Asked first, because opening a pipe can wait for ever.
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) return kFailed;
  return despite_signals([&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC); });
}

std::int64_t size_of(Handle file) {
  struct stat status = {};
  return fstat(native(file), &status) == 0 ? status.st_size : kFailed;
}

std::int64_t read(Handle file, std::uint64_t offset, std::byte* to, std::size_t size) {
  return despite_signals([&] { return pread(native(file), to, size, static_cast<off_t>(offset)); });
}

bool close(Handle file) { return ::close(native(file)) == 0 || errno == EINTR; }

void* map(Handle file, std::size_t size) {
  void* const view = mmap(nullptr, size, PROT_READ, MAP_SHARED, native(file), 0);
  return view != MAP_FAILED ? view : nullptr;
}

void unmap(void* view, std::size_t size) { munmap(view, size); }

#endif

}  // namespace file_calls

/// The system would stop at the NUL and take another file.
bool holds_nul(const fs::path& path) {
  return path.native().find(fs::path::value_type{}) != std::string::npos;
}

}  // namespace

std::unique_ptr<const SharedFile> SharedFile::open(const fs::path& path) {
  if (holds_nul(path)) return nullptr;
  std::unique_ptr<SharedFile> file(new SharedFile);
  file->handle_ = file_calls::open_regular(path);
  if (file->handle_ == file_calls::kFailed) return nullptr;
  const std::int64_t size = file_calls::size_of(file->handle_);
  if (size == file_calls::kFailed) return nullptr;
  file->size_ = size;
  return file;
}

SharedFile::~SharedFile() {
  if (handle_ != file_calls::kFailed) file_calls::close(handle_);
}

std::error_code SharedFile::read(std::uint64_t offset,
                                 std::span<std::byte> destination) const noexcept {
  while (!destination.empty()) {
    const std::int64_t count = file_calls::read(
        handle_, offset, destination.data(), std::min(destination.size(), file_calls::kMostAtOnce));
    if (count == file_calls::kFailed) return file_calls::last_error();
    if (count == 0) return std::make_error_code(std::errc::result_out_of_range);
    offset += count;
    destination = destination.subspan(count);
  }
  return {};
}

Blob SharedFile::map() const {
  const auto size = static_cast<std::size_t>(size_);
  void* const view = file_calls::map(handle_, size);
  if (view == nullptr) {
    const std::error_code error = file_calls::last_error();
    fail(error == std::errc::not_enough_memory ? ErrorCode::OutOfMemory : ErrorCode::NotFound,
         "cannot map the file: {}", error.message());
  }
  return {{static_cast<const std::byte*>(view),
           [view, size](const std::byte* /*first*/) { file_calls::unmap(view, size); }},
          size};
}

}  // namespace ferrule::session
