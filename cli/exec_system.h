#pragma once

#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

/// All that `exec` knows and asks of the operating system.
namespace ferrule::cli {

#if defined(_WIN32)
constexpr const char* kDropInLibrary = "onnxruntime.dll";
constexpr const char* kLibraryPathVariable = "PATH";
constexpr char kListSeparator = ';';
#elif defined(__APPLE__)
constexpr const char* kDropInLibrary = "libonnxruntime.1.dylib";
constexpr const char* kLibraryPathVariable = "DYLD_LIBRARY_PATH";
constexpr char kListSeparator = ':';
#else
constexpr const char* kDropInLibrary = "libonnxruntime.so.1";
constexpr const char* kLibraryPathVariable = "LD_LIBRARY_PATH";
constexpr char kListSeparator = ':';
#endif

/// This program's file, with links resolved.
std::filesystem::path own_file();

/// A variable of the environment. Empty if it is not set.
std::string get_variable(const char* name);

/// Sets a variable of the environment. No other thread may be running.
void set_variable(const char* name, const std::string& value);

#if defined(_WIN32)
/// Has the next command look for DLLs in `folder` before System32, where Windows has an
/// onnxruntime.dll of its own.
void prefer_libraries_in(const std::filesystem::path& folder);
#endif

/// The file that a command of this name runs. Empty if there is none.
std::filesystem::path find_program(const std::filesystem::path& name);

/// Whether `program` runs as another user or group. The loader then ignores the environment.
bool changes_user(const std::filesystem::path& program);

/// Replaces this process with `command`, which thus has its streams, signals and exit status.
/// Returns only if that fails, with the cause. `command` must be the end of the command line.
std::error_code become(std::vector<std::string> command);

/// The same for the command `start`, followed by the `words` after this program's subcommand. None
/// in `start` may have a double quote.
std::error_code become(std::vector<std::string> start, const std::vector<std::string>& words);

}  // namespace ferrule::cli
