#include "ferrule/output_file.h"

#include <chrono>
#include <string>
#include <system_error>
#include <utility>

#include "base/errors.h"
#include "base/files.h"
#include "base/output_system.h"
#include "base/system.h"

namespace ferrule {
namespace {

[[noreturn]] void unwritable(ErrorCode code, const std::filesystem::path& path,
                             const std::string& reason) {
  fail(code, "cannot write \"{}\": {}", display(path), reason);
}

void expect_written(bool succeeded, const std::filesystem::path& path) {
  if (succeeded) return;
  const bool is_missing = output_system::folder_was_missing();
  unwritable(is_missing ? ErrorCode::NotFound : ErrorCode::Failed, path, last_system_error());
}

void expect_file_or_nothing(const std::filesystem::path& path,
                            std::span<const std::filesystem::path> sources) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::file_status old = fs::status(path, error);
  if (error == std::errc::filename_too_long) unwritable(ErrorCode::Failed, path, error.message());
  if (fs::exists(old) && !fs::is_regular_file(old)) {
    unwritable(ErrorCode::InvalidArgument, path,
               fs::is_directory(old) ? "it is a folder" : "it is a disk or a socket");
  }
  for (const fs::path& source : sources) {
    if (!output_system::is_same_file(path, source)) continue;
    unwritable(ErrorCode::InvalidArgument, path,
               format("that would replace \"{}\", which it is made from", display(source)));
  }
}

}  // namespace

OutputFile::OutputFile(const std::filesystem::path& path, Existing existing,
                       std::span<const std::filesystem::path> sources)
    : path_(path), existing_(existing) {
  // The system would stop at the NUL and take another file.
  if (path.empty() || path.native().find('\0') != std::string::npos) {
    unwritable(ErrorCode::InvalidArgument, path, "its name is empty or holds a NUL");
  }
  if (is_stream(path)) {
    existing_ = Existing::Refuse;  // What a stream has taken cannot be taken back.
    handle_ = output_system::open_stream(path);
  } else {
    expect_file_or_nothing(path, sources);
    if (existing == Existing::Append) {
      handle_ = output_system::open_to_append(path);
    } else {
      open_draft(sources);
    }
  }
  expect_written(handle_ != output_system::kFailed, path);
}

OutputFile::OutputFile(OutputFile&& other) noexcept
    : path_(std::move(other.path_)),
      existing_(other.existing_),
      draft_(std::exchange(other.draft_, {})),
      handle_(std::exchange(other.handle_, output_system::kFailed)) {}

OutputFile::~OutputFile() {
  if (handle_ != output_system::kFailed) output_system::close(handle_);
  if (std::error_code ignored; !draft_.empty()) std::filesystem::remove(draft_, ignored);
}

bool OutputFile::is_stream(const std::filesystem::path& path) {
  return output_system::is_stream(path);
}

void OutputFile::open_draft(std::span<const std::filesystem::path> sources) {
  const std::filesystem::path folder = path_.has_parent_path() ? path_.parent_path() : ".";
  auto number = std::chrono::steady_clock::now().time_since_epoch().count();
  do {
    draft_ = join(folder, format(".ferrule-{}-{}.tmp", process_id(), number++));
    handle_ = output_system::create_draft(draft_, path_, sources);
  } while (handle_ == output_system::kFailed && output_system::name_was_taken());
}

void OutputFile::write(std::span<const std::byte> bytes) {
  std::size_t written = 0;
  try {
    while (written < bytes.size()) {
      const std::int64_t count = output_system::write(handle_, bytes.subspan(written));
      expect_written(count > 0, path_);
      written += count;
    }
  } catch (const Error&) {
    if (existing_ == Existing::Append && written != 0) {
      std::error_code error;
      const std::uintmax_t size = std::filesystem::file_size(path_, error);
      if (!error && size >= written) std::filesystem::resize_file(path_, size - written, error);
    }
    throw;
  }
}

void OutputFile::close() {
  if (handle_ == output_system::kFailed) return;
  expect_written(draft_.empty() || output_system::flush(handle_), path_);
  expect_written(output_system::close(std::exchange(handle_, output_system::kFailed)), path_);
}

void OutputFile::commit() {
  close();
  if (draft_.empty()) return;
  expect_written(output_system::rename(draft_, path_, existing_ == Existing::Replace), path_);
  draft_.clear();
}

}  // namespace ferrule
