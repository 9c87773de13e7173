#include "base/files.h"

#include <cerrno>
#include <system_error>

#include "base/errors.h"

namespace ferrule {
namespace {

#if defined(_WIN32)
std::FILE* open(const std::filesystem::path& path) { return _wfopen(path.c_str(), L"rbN"); }
bool seek(std::FILE* stream, std::int64_t offset) {
  return _fseeki64(stream, offset, SEEK_SET) == 0;
}
#else
std::FILE* open(const std::filesystem::path& path) { return std::fopen(path.c_str(), "rbe"); }
bool seek(std::FILE* stream, std::int64_t offset) { return fseeko(stream, offset, SEEK_SET) == 0; }
#endif

std::error_code last_error() { return {errno, std::generic_category()}; }

[[noreturn]] void unreadable(const std::string& reason) {
  fail(ErrorCode::NotFound, "cannot read the file: {}", reason);
}

}  // namespace

std::string display(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

std::filesystem::path join(const std::filesystem::path& folder,
                           const std::filesystem::path& relative) {
  std::filesystem::path::string_type text = folder.native();
  if (folder.has_filename()) text += std::filesystem::path::preferred_separator;
  return text + relative.native();
}

File::File(const std::filesystem::path& path) {
  // The system would stop at the NUL and open another file.
  if (path.native().find('\0') != std::string::npos) unreadable("its name holds a NUL");
  std::error_code error;
  // Asked first, because opening a pipe can wait for ever.
  const bool regular = std::filesystem::is_regular_file(path, error);
  if (!error && !regular) unreadable("it is a folder, a pipe or a device");
  if (!error) size_ = std::filesystem::file_size(path, error);
  if (error) unreadable(error.message());
  stream_.reset(open(path));
  if (!stream_) unreadable(last_error().message());
  std::setvbuf(stream_.get(), nullptr, _IONBF, 0);
}

void File::read(std::uint64_t offset, std::span<std::byte> destination) {
  if (destination.empty()) return;
  if (!seek(stream_.get(), static_cast<std::int64_t>(offset))) unreadable(last_error().message());
  if (std::fread(destination.data(), 1, destination.size(), stream_.get()) != destination.size()) {
    unreadable(std::feof(stream_.get()) != 0 ? "it shrank while it was being read"
                                             : last_error().message());
  }
}

}  // namespace ferrule
