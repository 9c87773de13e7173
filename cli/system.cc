#include "system.h"

#include <atomic>
#include <csignal>
#include <cstdio>
#include <ctime>

#if defined(_WIN32)
#include <io.h>
#include <windows.h>
#else
#include <sys/stat.h>
#include <unistd.h>
#endif

namespace ferrule::cli {

#if defined(_WIN32)

std::optional<FileIdentity> identity_of(const std::filesystem::path& path) {
  constexpr DWORD kSharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
  HANDLE file = CreateFileW(path.c_str(), 0, kSharing, nullptr, OPEN_EXISTING, 0, nullptr);
  if (file == INVALID_HANDLE_VALUE) return std::nullopt;
  BY_HANDLE_FILE_INFORMATION about;
  const bool is_known =
      GetFileType(file) == FILE_TYPE_DISK && GetFileInformationByHandle(file, &about) != 0;
  CloseHandle(file);
  if (!is_known) return std::nullopt;
  // Some network drives give all files one index, and only the size tells them apart.
  return FileIdentity{about.dwVolumeSerialNumber,
                      (std::uint64_t{about.nFileIndexHigh} << 32) | about.nFileIndexLow,
                      about.nFileSizeLow};
}

void survive_size_limit() {}

constexpr std::array kInterruptions = {SIGINT, SIGTERM, SIGBREAK};

bool stdin_is_terminal() { return _isatty(_fileno(stdin)) != 0; }
bool stderr_is_terminal() { return _isatty(_fileno(stderr)) != 0; }

#else

std::optional<FileIdentity> identity_of(const std::filesystem::path& path) {
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return FileIdentity{static_cast<std::uint64_t>(status.st_dev), status.st_ino};
}

void survive_size_limit() { std::signal(SIGXFSZ, SIG_IGN); }

constexpr std::array kInterruptions = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};

bool stdin_is_terminal() { return isatty(STDIN_FILENO) != 0; }
bool stderr_is_terminal() { return isatty(STDERR_FILENO) != 0; }

#endif

namespace {

std::atomic<int> last_interruption = 0;
std::atomic<std::time_t> first_interruption_time = 0;

void note_interruption(int signal) {
  // One event may bring several signals. A later one means that the first has not helped.
  constexpr std::time_t kPatience = 2;
  const std::time_t now = std::time(nullptr);
  if (last_interruption.exchange(signal) == 0) first_interruption_time = now;
  const std::time_t first = first_interruption_time;
  const bool is_insistent =
      (signal == SIGINT || signal == SIGTERM) && first != 0 && now - first >= kPatience;
  std::signal(signal, is_insistent ? SIG_DFL : note_interruption);  // Windows forgets it each time.
  if (is_insistent) std::raise(signal);
}

}  // namespace

Interruptions::Interruptions() {
  for (const int each : kInterruptions) {
    earlier_[each] = std::signal(each, note_interruption);
    // As under nohup. A shell also has its background jobs ignore SIGINT, which is still sent on
    // purpose.
    if (earlier_[each] == SIG_IGN && each != SIGINT) std::signal(each, SIG_IGN);
  }
}

Interruptions::~Interruptions() {
  if (signal() != 0) return;
  for (const auto& [each, handler] : earlier_) std::signal(each, handler);
}

int Interruptions::signal() { return last_interruption; }

}  // namespace ferrule::cli
