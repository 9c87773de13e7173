#pragma once

#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

/// All that `exec` knows and asks of the operating system.
namespace ferrule::cli {

constexpr const char* kDropInLibrary = "libonnxruntime.so.1";
constexpr const char* kLibraryPathVariable = "LD_LIBRARY_PATH";
constexpr char kListSeparator = ':';

/// This program's file, with links resolved.
std::filesystem::path own_file();

/// Sets a variable of the environment. No other thread may be running.
void set_variable(const char* name, const std::string& value);

/// Replaces this process with `command`, which thus has its streams, signals and exit status.
/// Returns only if that fails, with the cause.
std::error_code become(std::vector<std::string> command);

}  // namespace ferrule::cli
