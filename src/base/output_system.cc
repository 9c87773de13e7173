#include "base/output_system.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <system_error>

#if defined(_WIN32)
#include <windows.h>
#else
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstdio>
#endif

#if defined(__linux__)
#include <sys/xattr.h>
#endif

#include "base/files.h"

namespace ferrule::output_system {
namespace {

namespace fs = std::filesystem;

/// No system moves 2 GiB in one call.
constexpr std::size_t kMostAtOnce = std::size_t{1} << 30;

}  // namespace

#if defined(_WIN32)

namespace {

HANDLE native(Handle file) { return reinterpret_cast<HANDLE>(file); }

Handle open_as(const fs::path& path, DWORD access, DWORD disposition) {
  return reinterpret_cast<Handle>(CreateFileW(without_length_limit(path).c_str(), access,
                                              FILE_SHARE_READ | FILE_SHARE_WRITE, nullptr,
                                              disposition, FILE_ATTRIBUTE_NORMAL, nullptr));
}

std::optional<std::array<DWORD, 3>> identity_of(const fs::path& path) {
  const Handle file = open_as(path, 0, OPEN_EXISTING);
  if (file == kFailed) return std::nullopt;
  BY_HANDLE_FILE_INFORMATION about;
  const bool is_known = GetFileInformationByHandle(native(file), &about) != 0;
  close(file);
  if (!is_known) return std::nullopt;
  return std::array{about.dwVolumeSerialNumber, about.nFileIndexHigh, about.nFileIndexLow};
}

}  // namespace

bool name_was_taken() { return GetLastError() == ERROR_FILE_EXISTS; }

bool folder_was_missing() {
  return GetLastError() == ERROR_PATH_NOT_FOUND || GetLastError() == ERROR_FILE_NOT_FOUND;
}

/// The standard library sees no file whose path is long.
bool is_same_file(const fs::path& a, const fs::path& b) {
  const auto identity = identity_of(a);
  return identity && identity == identity_of(b);
}

/// By its name, since a pipe's server takes any look at it for a client. The full name of NUL is
/// \\.\NUL, in any folder.
bool is_stream(const fs::path& path) {
  std::wstring full(MAX_PATH, L'\0');
  const DWORD length = GetFullPathNameW(path.c_str(), MAX_PATH, full.data(), nullptr);
  full.resize(length < MAX_PATH ? length : 0);
  return full.starts_with(LR"(\\.\pipe\)") || _wcsicmp(full.c_str(), LR"(\\.\nul)") == 0 ||
         _wcsicmp(full.c_str(), LR"(\\.\con)") == 0;
}

Handle open_stream(const fs::path& path) { return open_as(path, GENERIC_WRITE, OPEN_EXISTING); }

Handle open_to_append(const fs::path& path) {
  return open_as(path, FILE_APPEND_DATA | SYNCHRONIZE, OPEN_ALWAYS);
}

/// Who may read it is up to its folder.
Handle create_draft(const fs::path& path, const fs::path& /*target*/,
                    std::span<const fs::path> /*sources*/) {
  return open_as(path, GENERIC_WRITE, CREATE_NEW);
}

std::int64_t write(Handle file, std::span<const std::byte> bytes) {
  const auto size = static_cast<DWORD>(std::min(bytes.size(), kMostAtOnce));
  DWORD count = 0;
  if (WriteFile(native(file), bytes.data(), size, &count, nullptr) != 0) return count;
  return kFailed;
}

bool flush(Handle file) { return FlushFileBuffers(native(file)) != 0; }
bool close(Handle file) { return CloseHandle(native(file)) != 0; }

/// Windows refuses while another thread renames, reads or scans the old file, so this waits a
/// while.
bool rename(const fs::path& from, const fs::path& to, bool replace) {
  constexpr int kAttempts = 250;
  const DWORD flags = MOVEFILE_WRITE_THROUGH | (replace ? MOVEFILE_REPLACE_EXISTING : 0);
  const std::wstring old_name = without_length_limit(from);
  const std::wstring new_name = without_length_limit(to);
  for (int attempt = 1;; ++attempt) {
    if (MoveFileExW(old_name.c_str(), new_name.c_str(), flags) != 0) return true;
    const DWORD error = GetLastError();
    const bool is_busy = error == ERROR_ACCESS_DENIED || error == ERROR_SHARING_VIOLATION;
    if (!is_busy || attempt == kAttempts) return false;
    Sleep(20);
  }
}

#else

namespace {

int native(Handle file) { return static_cast<int>(file); }

template <class Call>
auto despite_signals(const Call& call) {
  auto result = call();
  while (result == kFailed && errno == EINTR) result = call();
  return result;
}

int open_as(const fs::path& path, int flags, mode_t mode = 0666) {
  return despite_signals(
      [&] { return ::open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY | flags, mode); });
}

/// The descriptor that a path such as /dev/stdout stands for. It may be open on a regular file.
std::optional<int> descriptor_named(fs::path path) {
  constexpr int kMostLinks = 40;
  for (int links = 0; links < kMostLinks; ++links) {
    std::error_code error;
    const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
    const std::string name = path.filename();
    const char* const end = name.data() + name.size();
    if (int number = 0; std::from_chars(name.data(), end, number).ptr == end && !name.empty() &&
                        fs::equivalent(folder, "/dev/fd", error)) {
      return number;
    }
    const fs::path next = fs::read_symlink(path, error);
    if (error) break;
    path = next.is_absolute() ? next : join(folder, next);
  }
  return std::nullopt;
}

/// With an access control list, the group's bits are those of the users that it names.
bool has_access_list([[maybe_unused]] const fs::path& path) {
#if defined(__linux__)
  return getxattr(path.c_str(), "system.posix_acl_access", nullptr, 0) > 0;
#else
  return false;
#endif
}

/// The permissions that the draft at `path` may have, if it is to be no more readable than `other`.
mode_t allowed_by(const fs::path& other, const fs::path& path, gid_t group) {
  struct stat status = {};
  if (stat(other.c_str(), &status) != 0 || (status.st_mode & S_IRGRP) == 0) return S_IRWXU;
  if ((status.st_mode & S_IROTH) != 0) return S_IRWXU | S_IRWXG | S_IRWXO;
  const bool is_same_group =
      status.st_gid == group && has_access_list(other) == has_access_list(path);
  return is_same_group ? S_IRWXU | S_IRWXG : S_IRWXU;
}

}  // namespace

bool name_was_taken() { return errno == EEXIST; }
bool folder_was_missing() { return errno == ENOENT; }

bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return fs::equivalent(a, b, ignored);
}

bool is_stream(const fs::path& path) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  return fs::is_fifo(status) || fs::is_character_file(status) || descriptor_named(path);
}

Handle open_stream(const fs::path& path) {
  // Opened anew, a file would have a position of its own.
  const std::optional<int> descriptor = descriptor_named(path);
  return descriptor ? fcntl(*descriptor, F_DUPFD_CLOEXEC, 0) : open_as(path, 0);
}

Handle open_to_append(const fs::path& path) { return open_as(path, O_CREAT | O_APPEND); }

Handle create_draft(const fs::path& path, const fs::path& target,
                    std::span<const fs::path> sources) {
  struct stat wanted = {};
  const bool replaces = stat(target.c_str(), &wanted) == 0;
  if (!replaces) {
    const int usual = open_as(path, O_CREAT | O_EXCL);
    if (usual == kFailed || sources.empty()) return usual;
    // This one only shows what the umask and the folder give. Anybody may have opened it already.
    fstat(usual, &wanted);
    ::close(usual);
    unlink(path.c_str());
  }
  const int file = open_as(path, O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);
  if (file == kFailed) return file;
  const bool has_group = fchown(file, static_cast<uid_t>(-1), wanted.st_gid) == 0;
  const gid_t group = has_group ? wanted.st_gid : static_cast<gid_t>(-1);
  mode_t mode = wanted.st_mode & (S_IRWXU | S_IRWXG | S_IRWXO);
  if (replaces) mode &= allowed_by(target, path, group);
  for (const fs::path& source : sources) mode &= allowed_by(source, path, group);
  fchmod(file, mode);  // Some file systems have no permissions.
  return file;
}

std::int64_t write(Handle file, std::span<const std::byte> bytes) {
  return despite_signals(
      [&] { return ::write(native(file), bytes.data(), std::min(bytes.size(), kMostAtOnce)); });
}

/// EINVAL comes from a file system that has no such thing.
bool flush(Handle file) {
  return despite_signals([&] { return fsync(native(file)); }) == 0 || errno == EINVAL;
}

bool close(Handle file) { return ::close(native(file)) == 0 || errno == EINTR; }

bool rename(const fs::path& from, const fs::path& to, bool replace) {
  if (!replace) {
    // Unlike a rename, a link fails if the name is taken. Some file systems have no links.
    if (link(from.c_str(), to.c_str()) == 0) return unlink(from.c_str()) == 0;
    if (struct stat status = {}; lstat(to.c_str(), &status) == 0) {
      errno = EEXIST;
      return false;
    }
  }
  return std::rename(from.c_str(), to.c_str()) == 0;
}

#endif

}  // namespace ferrule::output_system
