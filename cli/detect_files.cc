#include "detect_files.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <cstdio>

#include "detect_system.h"
#include "files.h"
#include "text.h"

namespace fs = std::filesystem;

namespace ferrule::cli {
namespace {

/// Formats that cannot be decoded count too, so that they are reported and not passed over.
bool is_named_as_picture(const fs::path& file) {
  constexpr auto kExtensions =
      std::to_array<std::string_view>({".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp",
                                       ".heic", ".heif", ".avif", ".gif", ".tif", ".tiff"});
  std::string extension = file.extension().string();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return std::ranges::count(kExtensions, extension) != 0;
}

/// Leaves out what is hidden, links to folders, and the output folder.
std::vector<PictureJob> pictures_in(const fs::path& top, const DetectArguments& arguments) {
  std::vector<PictureJob> jobs;
  for (std::vector<fs::path> folders = {top}; !folders.empty();) {
    const fs::path folder = folders.back();
    folders.pop_back();
    std::error_code error;
    for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
      const fs::path& path = entry->path();
      std::error_code ignored;  // A file that cannot be examined fails when it is read.
      if (path.filename().string().starts_with('.')) continue;
      if (!entry->is_directory(ignored)) {
        if (is_named_as_picture(path)) jobs.push_back({path.string()});
      } else if (arguments.recursive && !entry->is_symlink(ignored) &&
                 !fs::equivalent(path, arguments.folder, ignored)) {
        folders.push_back(path);
      }
    }
    if (error) {
      jobs.push_back(
          {.picture = folder.string(),
           .error = formatted("{}: cannot be listed: {}", folder.string(), error.message())});
    }
  }
  if (jobs.empty()) {
    jobs.push_back({.picture = top.string(),
                    .error = formatted("{}: the folder has no pictures{}", top.string(),
                                       arguments.recursive ? "" : " (--recursive looks deeper)")});
  }
  std::ranges::sort(jobs, {}, &PictureJob::picture);
  return jobs;
}

void refuse_earlier_results(const std::vector<fs::path>& targets) {
  const auto is_there = [](const fs::path& path) { return fs::exists(fs::symlink_status(path)); };
  const auto first = std::ranges::find_if(targets, is_there);
  if (first == targets.end()) return;
  const auto others = std::count_if(first + 1, targets.end(), is_there);
  fail("{}{} would be replaced: pass --overwrite, or choose another --out", first->string(),
       others == 0 ? "" : formatted(" and {} more", others));
}

}  // namespace

DetectFiles plan_files(const DetectArguments& arguments) {
  DetectFiles files;
  std::vector<std::string> inputs = {arguments.model.path, arguments.names};
  std::vector<std::string> stems;
  for (const std::string& given : arguments.pictures) {
    std::error_code ignored;
    const bool is_folder = fs::is_directory(given, ignored);
    for (const PictureJob& job :
         is_folder ? pictures_in(given, arguments) : std::vector{PictureJob{given}}) {
      files.jobs.push_back(job);
      if (!job.error.empty()) continue;
      const fs::path path = job.picture;
      inputs.push_back(job.picture);
      // A mistyped name alone must not cost the earlier results.
      files.starts_lines_anew |= arguments.overwrite && fs::exists(path, ignored);
      stems.push_back((is_folder ? path.lexically_relative(given) : path.filename())
                          .replace_extension()
                          .string());
    }
  }

  files.lines = output_files(arguments.folder, {"detections"}, ".jsonl", inputs)[0];
  if (arguments.format == "none") return files;
  const auto targets = output_files(arguments.folder, stems, "." + arguments.format, inputs);
  if (!arguments.overwrite) refuse_earlier_results(targets);
  auto target = targets.begin();
  for (PictureJob& job : files.jobs) {
    if (job.error.empty()) job.target = *target++;
  }
  return files;
}

void write_new_file(const fs::path& path, std::span<const std::byte> bytes, bool replace) {
  const auto give_up = [&](int code) {
    fail("{}: cannot be written: {}", path.string(), std::generic_category().message(code));
  };
  std::error_code ignored;  // What stays in the way fails the creation.
  if (replace && !fs::is_directory(fs::symlink_status(path, ignored))) fs::remove(path, ignored);
  std::FILE* file = create_exclusively(path);
  if (file == nullptr) give_up(errno);
  const bool is_whole = std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size();
  if (std::fclose(file) != 0 || !is_whole) {
    const int code = errno;
    fs::remove(path, ignored);
    give_up(code);
  }
}

}  // namespace ferrule::cli
