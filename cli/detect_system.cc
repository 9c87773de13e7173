#include "detect_system.h"

#if defined(_WIN32)
#include <fcntl.h>
#include <io.h>
#include <sys/stat.h>
#else
#include <unistd.h>
#endif

namespace ferrule::cli {

#if defined(_WIN32)

std::FILE* create_exclusively(const std::filesystem::path& path) {
  const int file = _wopen(path.c_str(), _O_WRONLY | _O_CREAT | _O_EXCL | _O_BINARY | _O_NOINHERIT,
                          _S_IREAD | _S_IWRITE);
  return file < 0 ? nullptr : _fdopen(file, "wb");
}

bool stderr_is_terminal() { return _isatty(_fileno(stderr)) != 0; }

#else

std::FILE* create_exclusively(const std::filesystem::path& path) {
  return std::fopen(path.c_str(), "wbx");
}

bool stderr_is_terminal() { return isatty(STDERR_FILENO) != 0; }

#endif

}  // namespace ferrule::cli
