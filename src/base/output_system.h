#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

// What an OutputFile needs from the operating system. A call gives kFailed or false on an error,
// which `last_system_error` then tells.
namespace ferrule::output_system {

using Handle = std::intptr_t;
inline constexpr std::intptr_t kFailed = -1;

/// Two of the errors that the last call can have had.
bool name_was_taken();
bool folder_was_missing();

/// Whether both names lead to one file that exists.
bool is_same_file(const std::filesystem::path& a, const std::filesystem::path& b);

/// As `OutputFile::is_stream`.
bool is_stream(const std::filesystem::path& path);
Handle open_stream(const std::filesystem::path& path);

/// Makes the file if it is not there.
Handle open_to_append(const std::filesystem::path& path);

/// Makes a file, unless its name is taken. It has the permissions of `target`, or the usual ones if
/// that is not there, less those of whoever cannot read one of `sources`.
Handle create_draft(const std::filesystem::path& path, const std::filesystem::path& target,
                    std::span<const std::filesystem::path> sources);

/// How many of the bytes it wrote.
std::int64_t write(Handle file, std::span<const std::byte> bytes);
bool flush(Handle file);
bool close(Handle file);
bool rename(const std::filesystem::path& from, const std::filesystem::path& to, bool replace);

}  // namespace ferrule::output_system
