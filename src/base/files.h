#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

namespace ferrule {

/// A path in UTF-8, for messages.
std::string display(const std::filesystem::path& path);

/// `folder / relative`, for a folder that is not empty. In libstdc++, that operator can free a
/// block twice when an allocation fails.
std::filesystem::path join(const std::filesystem::path& folder,
                           const std::filesystem::path& relative);

#if defined(_WIN32)
/// The form of a path that may be longer than 260 characters, whatever the host's manifest says.
std::wstring without_length_limit(const std::filesystem::path& path);
#endif

/// A regular file, open for reading. It is never mapped, so one that shrinks gives an error and no
/// signal. For one thread at a time.
class File {
 public:
  /// Throws NotFound with the reason; the caller says which file it was.
  explicit File(const std::filesystem::path& path);

  std::uint64_t size() const { return size_; }

  /// Fills `destination` with the bytes from `offset` on, or throws NotFound.
  void read(std::uint64_t offset, std::span<std::byte> destination);

 private:
  struct Close {
    void operator()(std::FILE* stream) const { std::fclose(stream); }
  };

  std::unique_ptr<std::FILE, Close> stream_;
  std::uint64_t size_ = 0;
};

}  // namespace ferrule
