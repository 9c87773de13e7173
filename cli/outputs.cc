#include "outputs.h"

#include <set>
#include <system_error>

#include "text.h"

namespace fs = std::filesystem;

namespace ferrule::cli {

Outputs::Outputs(const Paths& inputs, bool overwrite) : overwrite_(overwrite) {
  survive_size_limit();
  for (const fs::path& input : inputs) {
    if (const auto identity = identity_of(input)) inputs_.emplace(*identity, input);
  }
}

void Outputs::check(const Paths& files) const {
  refuse_losses(files);
  std::set<fs::path> folders;
  for (const fs::path& file : files) {
    if (OutputFile::is_stream(file)) continue;  // A pipe's reader would take a trial for the end.
    // A draft that is dropped shows that its folder takes files, and that nothing is in the way.
    const bool is_odd = is_taken(file) && !identity_of(file);
    if (folders.insert(file.parent_path()).second || is_odd) create(file);
  }
}

OutputFile Outputs::create(const fs::path& file, std::span<const fs::path> sources) const {
  return {file, allow(file), sources};
}

OutputFile::Existing Outputs::allow(const fs::path& file) const {
  refuse_losses({file});
  return overwrite_ ? OutputFile::Existing::Replace : OutputFile::Existing::Refuse;
}

OutputFile Outputs::append(const fs::path& file) const {
  refuse_input(file);
  // A link leads to a file that the user has not named.
  if (std::error_code ignored; fs::is_symlink(file, ignored)) refuse_losses({file});
  return {file, OutputFile::Existing::Append};
}

void Outputs::remove(const fs::path& file) const {
  refuse_losses({file});
  if (OutputFile::is_stream(file)) return;
  std::error_code error;
  fs::remove(file, error);
  if (error) fail("cannot remove \"{}\": {}", file.string(), error.message());
}

void Outputs::refuse_losses(const Paths& files) const {
  Paths lost;
  for (const fs::path& file : files) {
    refuse_input(file);
    if (OutputFile::is_stream(file) || !is_taken(file)) continue;
    if (std::error_code ignored; fs::is_directory(file, ignored)) {
      fail("cannot write \"{}\": it is a folder", file.string());
    }
    if (!overwrite_) lost.push_back(file);
  }
  if (lost.empty()) return;
  fail("{}{} would be replaced: pass --overwrite, or choose another place", lost[0].string(),
       lost.size() == 1 ? "" : formatted(" and {} more", lost.size() - 1));
}

void Outputs::refuse_input(const fs::path& file) const {
  const auto identity = identity_of(file);
  if (!identity || !inputs_.contains(*identity)) return;
  fail("the output {} would replace the input {}: choose another place", file.string(),
       inputs_.at(*identity).string());
}

void make_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail("cannot make the folder {}: {}", folder.string(), error.message());
}

bool is_taken(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

}  // namespace ferrule::cli
