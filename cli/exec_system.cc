#include "exec_system.h"

#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <sstream>
#include <string_view>
#include <utility>

#if defined(_WIN32)
#include <windows.h>
#else
#include <sys/stat.h>
#include <unistd.h>
#endif
#if defined(__APPLE__)
#include <mach-o/dyld.h>
#endif

namespace ferrule::cli {

#if defined(_WIN32)

namespace {

constexpr DWORD kLongestPath = 32'768;

std::error_code windows_error() {
  const DWORD code = GetLastError();
  if (code == ERROR_FILE_NOT_FOUND || code == ERROR_PATH_NOT_FOUND) {
    return std::make_error_code(std::errc::no_such_file_or_directory);
  }
  return {static_cast<int>(code), std::system_category()};
}

/// Removes the first word of a command line, with the blanks after it. Returns it without quotes.
std::wstring take_word(std::wstring_view& line) {
  const auto at_blank = [&] { return line.starts_with(L' ') || line.starts_with(L'\t'); };
  std::wstring word;
  for (bool quoted = false; !line.empty() && (quoted || !at_blank()); line.remove_prefix(1)) {
    if (line.front() == L'"') {
      quoted = !quoted;
    } else {
      word += line.front();
    }
  }
  while (at_blank()) line.remove_prefix(1);
  return word;
}

/// What follows the subcommand, as it was typed: on Windows each program has its own rules for
/// quotes and wildcards.
std::wstring_view typed_words() {
  std::wstring_view line = GetCommandLineW();
  take_word(line);
  take_word(line);
  return line;
}

/// Makes `process` end if this one is killed. Those that it starts are left alone.
void tie_to_this_process(HANDLE process) {
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits{};
  limits.BasicLimitInformation.LimitFlags =
      JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_SILENT_BREAKAWAY_OK;
  HANDLE job = CreateJobObjectW(nullptr, nullptr);
  SetInformationJobObject(job, JobObjectExtendedLimitInformation, &limits, sizeof limits);
  AssignProcessToJobObject(job, process);
}

BOOL WINAPI leave_to_the_command(DWORD /*such as Ctrl-C*/) { return TRUE; }

/// Windows cannot replace a process, so this one waits for the command and ends as it did.
std::error_code end_as(std::wstring line) {
  STARTUPINFOW streams{.cb = sizeof streams,
                       .dwFlags = STARTF_USESTDHANDLES,
                       .hStdInput = GetStdHandle(STD_INPUT_HANDLE),
                       .hStdOutput = GetStdHandle(STD_OUTPUT_HANDLE),
                       .hStdError = GetStdHandle(STD_ERROR_HANDLE)};
  PROCESS_INFORMATION child{};
  if (CreateProcessW(nullptr, line.data(), nullptr, nullptr, /*bInheritHandles=*/TRUE,
                     CREATE_SUSPENDED, nullptr, nullptr, &streams, &child) == 0) {
    return windows_error();
  }
  tie_to_this_process(child.hProcess);
  SetConsoleCtrlHandler(leave_to_the_command, TRUE);
  ResumeThread(child.hThread);
  DWORD status = 1;
  WaitForSingleObject(child.hProcess, INFINITE);
  GetExitCodeProcess(child.hProcess, &status);
  ExitProcess(status);
}

}  // namespace

std::filesystem::path own_file() {
  std::wstring name(kLongestPath, L'\0');
  name.resize(GetModuleFileNameW(nullptr, name.data(), kLongestPath));
  return name;
}

std::string get_variable(const char* name) {
  // Not getenv, whose copy of the environment does not see `set_variable`.
  std::string value(GetEnvironmentVariableA(name, nullptr, 0), '\0');
  if (value.empty()) return value;
  value.resize(GetEnvironmentVariableA(name, value.data(), static_cast<DWORD>(value.size())));
  return value;
}

void set_variable(const char* name, const std::string& value) {
  if (SetEnvironmentVariableA(name, value.c_str()) == 0) {
    throw std::system_error(windows_error(), name);
  }
}

void prefer_libraries_in(const std::filesystem::path& folder) {
  if (SetDllDirectoryW(folder.c_str()) == 0) {
    throw std::system_error(windows_error(), folder.string());
  }
}

std::filesystem::path find_program(const std::filesystem::path& name) {
  std::wstring found(kLongestPath, L'\0');
  found.resize(SearchPathW(nullptr, name.c_str(), L".exe", kLongestPath, found.data(), nullptr));
  return found;
}

bool changes_user(const std::filesystem::path& /*program*/) { return false; }

std::error_code become(std::vector<std::string> /*command*/) {
  const std::wstring_view line = typed_words();
  std::wstring_view rest = line;
  return end_as(std::wstring(take_word(rest) == L"--" ? rest : line));
}

std::error_code become(std::vector<std::string> start, const std::vector<std::string>& /*words*/) {
  std::wstring line;
  for (const std::string& word : start)
    line += L'"' + std::filesystem::path(word).wstring() + L"\" ";
  return end_as(line.append(typed_words()));
}

#else

std::filesystem::path own_file() {
#if defined(__APPLE__)
  std::uint32_t size = 0;
  _NSGetExecutablePath(nullptr, &size);
  std::string name(size, '\0');
  _NSGetExecutablePath(name.data(), &size);
  return std::filesystem::canonical(name.c_str());
#else
  return std::filesystem::read_symlink("/proc/self/exe");
#endif
}

std::string get_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void set_variable(const char* name, const std::string& value) {
  if (setenv(name, value.c_str(), /*overwrite=*/1) != 0) {
    throw std::system_error(errno, std::generic_category(), name);
  }
}

std::filesystem::path find_program(const std::filesystem::path& name) {
  std::istringstream folders(name.has_parent_path() ? "." : get_variable("PATH"));
  for (std::string folder; std::getline(folders, folder, kListSeparator);) {
    std::filesystem::path file = folder / name;
    std::error_code unreadable;
    if (std::filesystem::is_regular_file(file, unreadable) && access(file.c_str(), X_OK) == 0) {
      return file;
    }
  }
  return {};
}

bool changes_user(const std::filesystem::path& program) {
  struct stat file{};
  if (stat(program.c_str(), &file) != 0) return false;
  return ((file.st_mode & S_ISUID) != 0 && file.st_uid != getuid()) ||
         ((file.st_mode & S_ISGID) != 0 && file.st_gid != getgid());
}

std::error_code become(std::vector<std::string> command) {
  std::vector<char*> words;
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  execvp(words.front(), words.data());
  return {errno, std::generic_category()};
}

std::error_code become(std::vector<std::string> start, const std::vector<std::string>& words) {
  start.insert(start.end(), words.begin(), words.end());
  return become(std::move(start));
}

#endif

}  // namespace ferrule::cli
