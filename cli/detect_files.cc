#include "detect_files.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ferrule/ferrule.h"
#include "file_names.h"
#include "text.h"

namespace fs = std::filesystem;

namespace ferrule::cli {
namespace {

/// Formats that cannot be decoded count too, so that they are reported and not passed over.
bool is_named_as_picture(const fs::path& file) {
  constexpr auto kExtensions =
      std::to_array<std::string_view>({".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp",
                                       ".heic", ".heif", ".avif", ".gif", ".tif", ".tiff"});
  const std::string extension = lower_case(file.extension().string());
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

}  // namespace

DetectFiles plan_files(const DetectArguments& arguments) {
  std::vector<PictureJob> jobs;
  Paths inputs = model_files(arguments.model.path);
  inputs.emplace_back(arguments.names);
  bool has_picture = false;
  std::vector<std::string> stems;
  for (const std::string& given : arguments.pictures) {
    std::error_code ignored;
    const bool is_folder = fs::is_directory(given, ignored);
    for (const PictureJob& job :
         is_folder ? pictures_in(given, arguments) : std::vector{PictureJob{given}}) {
      jobs.push_back(job);
      if (!job.error.empty()) continue;
      const fs::path path = job.picture;
      inputs.push_back(path);
      has_picture = has_picture || fs::exists(path, ignored);
      stems.push_back((is_folder ? path.lexically_relative(given) : path.filename())
                          .replace_extension()
                          .string());
    }
  }

  const fs::path lines = fs::path(arguments.folder) / "detections.jsonl";
  // A mistyped name alone must not cost the earlier results.
  const bool starts_lines_anew =
      arguments.overwrite && has_picture && is_taken(lines) && !OutputFile::is_stream(lines);
  Paths targets;
  if (has_picture && arguments.format != "none") {
    targets = files_in(arguments.folder, file_stems(stems), "." + arguments.format);
    auto target = targets.begin();
    for (PictureJob& job : jobs) {
      if (job.error.empty()) job.target = *target++;
    }
  }
  if (starts_lines_anew) targets.push_back(lines);
  make_folder(arguments.folder);
  Outputs outputs(inputs, arguments.overwrite && has_picture);
  outputs.check(targets);
  return {std::move(jobs), lines, starts_lines_anew, std::move(outputs)};
}

}  // namespace ferrule::cli
