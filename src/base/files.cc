#include "base/files.h"

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/errors.h"
#include "base/system.h"

#if defined(_WIN32)
#include <fcntl.h>
#include <io.h>
#include <windows.h>
#endif

namespace ferrule {
namespace {

[[noreturn]] void unreadable(const std::string& reason) {
  fail(ErrorCode::NotFound, "cannot read the file: {}", reason);
}

constexpr const char* kNotRegular = "it is a folder, a pipe or a device";

#if defined(_WIN32)

/// It asks the open file about itself: by name, MinGW's library would describe a symbolic link.
std::FILE* open_regular(const std::filesystem::path& path, std::uint64_t& size) {
  // As on other systems, the file may be replaced or deleted while it is open.
  constexpr DWORD kSharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
  HANDLE opened = CreateFileW(without_length_limit(path).c_str(), GENERIC_READ, kSharing, nullptr,
                              OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, nullptr);
  if (opened == INVALID_HANDLE_VALUE) unreadable(last_system_error());
  std::unique_ptr<void, decltype(&CloseHandle)> handle(opened, CloseHandle);

  if (GetFileType(opened) != FILE_TYPE_DISK) unreadable(kNotRegular);
  BY_HANDLE_FILE_INFORMATION about;
  if (GetFileInformationByHandle(opened, &about) == 0) unreadable(last_system_error());
  if ((about.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0) unreadable(kNotRegular);
  size = (std::uint64_t{about.nFileSizeHigh} << 32) | about.nFileSizeLow;

  const int descriptor = _open_osfhandle(reinterpret_cast<std::intptr_t>(opened), _O_RDONLY);
  if (descriptor < 0) return nullptr;
  handle.release();
  std::FILE* stream = _fdopen(descriptor, "rb");
  if (stream == nullptr) _close(descriptor);
  return stream;
}

bool seek(std::FILE* stream, std::int64_t offset) {
  return _fseeki64(stream, offset, SEEK_SET) == 0;
}

#else

std::FILE* open_regular(const std::filesystem::path& path, std::uint64_t& size) {
  std::error_code error;
  // Asked first, because opening a pipe can wait for ever.
  const bool regular = std::filesystem::is_regular_file(path, error);
  if (!error && !regular) unreadable(kNotRegular);
  if (!error) size = std::filesystem::file_size(path, error);
  if (error) unreadable(error.message());
  return std::fopen(path.c_str(), "rbe");
}

bool seek(std::FILE* stream, std::int64_t offset) { return fseeko(stream, offset, SEEK_SET) == 0; }

#endif

std::string stream_error() { return std::generic_category().message(errno); }

}  // namespace

std::string display(const std::filesystem::path& path) {
#if defined(_WIN32)
  // A name may hold half of a surrogate pair, for which `u8string` would throw.
  const auto convert = [&](char* to, int room) {
    return WideCharToMultiByte(CP_UTF8, 0, path.c_str(), static_cast<int>(path.native().size()), to,
                               room, nullptr, nullptr);
  };
  std::string text(convert(nullptr, 0), '\0');
  convert(text.data(), static_cast<int>(text.size()));
  return text;
#else
  return path.native();
#endif
}

std::filesystem::path join(const std::filesystem::path& folder,
                           const std::filesystem::path& relative) {
  std::filesystem::path::string_type text = folder.native();
  if (folder.has_filename()) text += std::filesystem::path::preferred_separator;
  return text + relative.native();
}

#if defined(_WIN32)
std::wstring without_length_limit(const std::filesystem::path& path) {
  std::wstring full(GetFullPathNameW(path.c_str(), 0, nullptr, nullptr), L'\0');
  full.resize(
      GetFullPathNameW(path.c_str(), static_cast<DWORD>(full.size()), full.data(), nullptr));
  if (full.size() < MAX_PATH || full.starts_with(LR"(\\?\)")) return path.native();
  return full.starts_with(LR"(\\)") ? LR"(\\?\UNC)" + full.substr(1) : LR"(\\?\)" + full;
}
#endif

File::File(const std::filesystem::path& path) {
  // The system would stop at the NUL and open another file.
  if (path.native().find('\0') != std::string::npos) unreadable("its name holds a NUL");
  stream_.reset(open_regular(path, size_));
  if (!stream_) unreadable(stream_error());
  std::setvbuf(stream_.get(), nullptr, _IONBF, 0);
}

void File::read(std::uint64_t offset, std::span<std::byte> destination) {
  if (destination.empty()) return;
  if (!seek(stream_.get(), static_cast<std::int64_t>(offset))) unreadable(stream_error());
  while (!destination.empty()) {
    constexpr std::size_t kMostAtOnce = std::size_t{1} << 30;  // Windows counts in 32 bits.
    const std::size_t bytes = std::min(destination.size(), kMostAtOnce);
    if (std::fread(destination.data(), 1, bytes, stream_.get()) != bytes) {
      unreadable(std::feof(stream_.get()) != 0 ? "it shrank while it was being read"
                                               : stream_error());
    }
    destination = destination.subspan(bytes);
  }
}

}  // namespace ferrule
