#include "detect_files.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <span>
#include <utility>

#include "ferrule/ferrule.h"
#include "file_names.h"
#include "text.h"

namespace fs = std::filesystem;

namespace ferrule::cli {
namespace {

/// Formats that cannot be decoded count too, so that they are reported and not passed over.
constexpr auto kPictureExtensions =
    std::to_array<std::string_view>({".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp",
                                     ".heic", ".heif", ".avif", ".tif", ".tiff"});

constexpr auto kVideoExtensions = std::to_array<std::string_view>(
    {".mp4",  ".m4v", ".mov",   ".mkv",  ".webm", ".avi",  ".ts",   ".mts",
     ".m2ts", ".mpg", ".mpeg",  ".wmv",  ".asf",  ".flv",  ".3gp",  ".ogv",
     ".mxf",  ".y4m", ".mjpeg", ".mjpg", ".h264", ".h265", ".hevc", ".gif"});

bool has_extension(const fs::path& file, std::span<const std::string_view> extensions) {
  return std::ranges::count(extensions, lower_case(file.extension().string())) != 0;
}

/// It is neither a picture nor text, which ffmpeg would draw.
bool may_hold_video(const fs::path& file) {
  std::string start(1024, '\0');
  start.resize(
      std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start)).gcount());
  const bool is_picture = start.starts_with("\xFF\xD8") || start.starts_with("\x89PNG") ||
                          start.starts_with("BM") || start.find("WEBP") == 8;
  return !is_picture && start.find('\0') != std::string::npos;
}

/// For a name that is no folder's.
DetectJob job_for(const std::string& name) {
  if (name == "-") {
    if (stdin_is_terminal()) throw UsageError("- reads a video from a pipe, and there is none");
    return {name, VideoSource::standard_input()};
  }
  const bool is_video =
      OutputFile::is_stream(name) || has_extension(name, kVideoExtensions) ||
      (!has_extension(name, kPictureExtensions) && identity_of(name) && may_hold_video(name));
  return {name, is_video ? std::optional(VideoSource::file(name)) : std::nullopt};
}

/// Leaves out what is hidden, links to folders, and the output folder.
std::vector<DetectJob> jobs_in(const fs::path& top, const DetectArguments& arguments) {
  std::vector<DetectJob> jobs;
  bool has_video = false;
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
        const bool is_video = has_extension(path, kVideoExtensions);
        has_video = has_video || is_video;
        if (is_video ? arguments.takes_videos : has_extension(path, kPictureExtensions)) {
          jobs.push_back(
              {path.string(), is_video ? std::optional(VideoSource::file(path)) : std::nullopt});
        }
      } else if (arguments.recursive && !entry->is_symlink(ignored) &&
                 !fs::equivalent(path, arguments.folder, ignored)) {
        folders.push_back(path);
      }
    }
    if (error) {
      jobs.push_back(
          {.name = folder.string(),
           .error = formatted("{}: cannot be listed: {}", folder.string(), error.message())});
    }
  }
  if (jobs.empty()) {
    jobs.push_back({.name = top.string(),
                    .error = formatted("{}: the folder has no pictures{}", top.string(),
                                       has_video             ? " (--videos takes its videos)"
                                       : arguments.recursive ? ""
                                                             : " (--recursive looks deeper)")});
  }
  std::ranges::sort(jobs, {}, &DetectJob::name);
  return jobs;
}

}  // namespace

DetectFiles plan_files(const DetectArguments& arguments) {
  std::vector<DetectJob> jobs;
  Paths inputs = model_files(arguments.model.path);
  inputs.emplace_back(arguments.names);
  bool has_input = !arguments.camera.empty();
  std::vector<std::string> stems;
  if (has_input) {
    jobs.push_back({"camera " + arguments.camera, VideoSource::camera(arguments.camera)});
    stems.emplace_back("camera");
  }
  for (const std::string& given : arguments.inputs) {
    std::error_code ignored;
    const bool is_folder = given != "-" && fs::is_directory(given, ignored);
    for (const DetectJob& job :
         is_folder ? jobs_in(given, arguments) : std::vector{job_for(given)}) {
      jobs.push_back(job);
      if (!job.error.empty()) continue;
      const bool is_stdin = given == "-";
      const fs::path path = is_stdin ? "/dev/stdin" : job.name;  // It may be a file too.
      inputs.push_back(path);
      has_input = has_input || is_stdin || OutputFile::is_stream(path) || fs::exists(path, ignored);
      stems.push_back((is_folder ? path.lexically_relative(given) : path.filename())
                          .replace_extension()
                          .string());
    }
  }

  const fs::path lines = fs::path(arguments.folder) / "detections.jsonl";
  const bool starts_lines_anew =
      arguments.overwrite && has_input && is_taken(lines) && !OutputFile::is_stream(lines);
  Paths targets;
  if (has_input && arguments.format != "none") {
    targets = files_in(arguments.folder, file_stems(stems), "." + arguments.format);
    auto target = targets.begin();
    for (DetectJob& job : jobs) {
      if (!job.error.empty()) continue;
      if (job.video) target->replace_extension(kVideoExtension);
      job.target = *target++;
    }
  }
  if (starts_lines_anew) targets.push_back(lines);
  make_folder(arguments.folder);
  Outputs outputs(inputs, arguments.overwrite && has_input);
  outputs.check(targets);
  return {std::move(jobs), lines, starts_lines_anew, std::move(outputs)};
}

}  // namespace ferrule::cli
