#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <system_error>

#include "base/blob.h"

// What plans need from the operating system.
namespace ferrule::session {

/// A regular file that any number of threads may read at once. It stays the same file when another
/// takes its name.
class SharedFile {
 public:
  /// Null if there is no such file, or it cannot be opened.
  static std::unique_ptr<const SharedFile> open(const std::filesystem::path& path);

  SharedFile(const SharedFile&) = delete;
  SharedFile& operator=(const SharedFile&) = delete;
  ~SharedFile();

  std::uint64_t size() const { return size_; }

  /// Fills `destination`. A file that ends before that gives `result_out_of_range`.
  std::error_code read(std::uint64_t offset, std::span<std::byte> destination) const noexcept;

  /// The whole file, in pages that processes share. It may outlive this.
  Blob map() const;

 private:
  SharedFile() = default;

  std::intptr_t handle_ = -1;
  std::uint64_t size_ = 0;
};

}  // namespace ferrule::session
