#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>

/// What the subcommands ask of the operating system.
namespace ferrule::cli {

/// The same for all the names of one file, and for the links to it.
using FileIdentity = std::array<std::uint64_t, 3>;

/// None unless it is a regular file.
std::optional<FileIdentity> identity_of(const std::filesystem::path& path);

/// Makes a write past the limit on a file's size an error, where it would end the process.
void survive_size_limit();

bool stdin_is_terminal();
bool stderr_is_terminal();

/// While one lives, Ctrl-C and its like are only noted. Another Ctrl-C, two seconds later, ends
/// the process.
class Interruptions {
 public:
  Interruptions();
  Interruptions(const Interruptions&) = delete;
  Interruptions& operator=(const Interruptions&) = delete;
  ~Interruptions();

  /// The last that came, or 0. After one, this object's end changes nothing.
  static int signal();

 private:
  std::map<int, void (*)(int)> earlier_;
};

}  // namespace ferrule::cli
