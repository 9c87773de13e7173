#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>

#include "ferrule/export.h"

namespace ferrule {

/// A file that is written whole or not at all. The bytes go to a draft beside its path, and
/// `commit` renames that. So whoever opens the path, also after a crash, finds what was there
/// before or all of the new bytes. Errors name the file and the system's cause.
///
/// For one thread at a time.
class FERRULE_API OutputFile {
 public:
  /// What to do if something is at the path.
  enum class Existing {
    Refuse,   ///< `commit` fails.
    Replace,  ///< The file keeps its permissions. Of a symbolic link, the link is replaced.
    Append,   ///< With no draft: each `write` is added at once, whole or not at all.
  };

  /// `sources` are the files that it is made from. It never replaces one of them. Except on
  /// Windows, it is no more readable than any, and it is private if one is gone.
  OutputFile(const std::filesystem::path& path, Existing existing,
             std::span<const std::filesystem::path> sources = {});
  OutputFile(OutputFile&& other) noexcept;
  OutputFile& operator=(OutputFile&&) = delete;

  /// Removes a draft that was not committed.
  ~OutputFile();

  /// Whether it is a pipe, a device such as /dev/null, or an open descriptor such as /dev/stdout.
  /// Such a thing is never replaced: the bytes go straight to it.
  static bool is_stream(const std::filesystem::path& path);

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }

  /// For another program to write to, in place of `write`. Empty for a stream, and for `Append`.
  const std::filesystem::path& draft() const noexcept { return draft_; }

  /// Waits until the disk has the draft; some file systems tell of a full disk only then. Files
  /// that belong together are all closed before the first is committed.
  void close();

  /// Closes the file, and gives it its name.
  void commit();

 private:
  void open_draft(std::span<const std::filesystem::path> sources);

  std::filesystem::path path_;
  Existing existing_;
  std::filesystem::path draft_;  ///< Empty if there is none.
  std::intptr_t handle_ = -1;
};

}  // namespace ferrule
