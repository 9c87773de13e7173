#include "detect_report.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <utility>

#include "json.h"
#include "system.h"
#include "text.h"

namespace ferrule::cli {
namespace {

void print_detections(const PictureResult& result) {
  print(formatted("{}: {} found{}", result.picture, result.detections.size(),
                  result.saved_as.empty() ? "" : ", saved as " + result.saved_as));
  Table table;
  for (const Detection& detection : result.detections) {
    const auto [left, top, right, bottom] = detection.box;
    table.push_back({"  " + detection.name, formatted("{:.2f}", detection.score),
                     formatted("({:.0f}, {:.0f}) to ({:.0f}, {:.0f})", left, top, right, bottom)});
  }
  print_table(table, "<><");
}

/// As a crash or an editor may leave it.
bool ends_within_a_line(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return false;
  std::ifstream file(path, std::ios::binary);
  return file.seekg(-1, std::ios::end) && file.get() != '\n';
}

}  // namespace

DetectReport::DetectReport(const DetectArguments& arguments, const DetectFiles& files)
    : arguments_(arguments),
      files_(files),
      shows_progress_(arguments.progress.value_or(stderr_is_terminal())) {
  if (!files.starts_lines_anew) append_lines();
  if (std::ranges::any_of(files.jobs, [](const DetectJob& job) { return job.video.has_value(); })) {
    kind_ = "inputs";
  }
  show_progress(formatted("0 of {} {}", files.jobs.size(), kind_));
}

void DetectReport::add(const PictureResult& result) {
  has_result_ = has_result_ || result.error.empty();
  write_line(json_line(result));
  found_ += result.detections.size();
  if (prints_text() && result.error.empty()) print_detections(result);
  end_job(result.error);
}

void DetectReport::add(const VideoResult& video, const Frame& frame) {
  has_result_ = true;
  write_line(json_line(video, frame));
  const std::chrono::duration<double> elapsed = Clock::now() - job_start_;
  show_progress(formatted("frame {} at {:.1f} s, {:.1f} frames a second{}", frame.number,
                          frame.time, static_cast<double>(video.frames) / elapsed.count(),
                          video.dropped == 0 ? "" : formatted(", {} dropped", video.dropped)));
}

void DetectReport::add(const VideoResult& video) {
  show_progress("");
  if (!video.error.empty()) write_line(json_line(video));
  found_ += video.found;
  if (prints_text() && video.frames != 0) {
    print(formatted("{}: {} found in {} frame{}{}", video.video, video.found, video.frames,
                    video.frames == 1 ? "" : "s",
                    video.saved_as.empty() ? "" : ", saved as " + video.saved_as));
  }
  if (video.dropped != 0) {
    report("warning", formatted("{}: {} of {} frames were dropped, to keep up", video.video,
                                video.dropped, video.dropped + video.frames));
  }
  end_job(video.error);
}

void DetectReport::add_last_error(const VideoResult& video) { write_line(json_line(video)); }

int DetectReport::finish() {
  show_progress("");
  // A mistyped name or a missing program must not cost the earlier results.
  if (!lines_) has_result_ ? replace_lines() : append_lines();
  lines_->write(unwritten_);
  lines_->commit();
  if (arguments_.json) {
    print_json(for_json_);
  } else if (prints_text() && jobs_ > 1) {
    print(formatted("{} found in {} of {} {}, listed in {}", found_, jobs_ - failed_, jobs_, kind_,
                    files_.lines.string()));
  }
  return failed_ == 0 ? 0 : 1;
}

void DetectReport::replace_lines() { lines_.emplace(files_.outputs.create(files_.lines)); }

void DetectReport::append_lines() {
  lines_.emplace(files_.outputs.append(files_.lines));
  if (ends_within_a_line(files_.lines)) unwritten_.insert(0, 1, '\n');
}

void DetectReport::write_line(std::string line) {
  // A command that is killed leaves its draft behind, so that is begun late.
  constexpr std::size_t kMostUnwritten = 1 << 20;
  show_progress("");
  unwritten_.append(line) += '\n';
  if (!lines_ && has_result_ && unwritten_.size() > kMostUnwritten) replace_lines();
  if (lines_) lines_->write(std::exchange(unwritten_, {}));
  if (arguments_.jsonl) print_lines(line);
  std::fflush(stdout);
  if (arguments_.json) for_json_.push_back(std::move(line));
}

void DetectReport::end_job(const std::string& error) {
  std::fflush(stdout);
  if (!error.empty()) {
    ++failed_;
    report("error", error);
  }
  job_start_ = Clock::now();
  const std::size_t count = files_.jobs.size();
  const double each =
      std::chrono::duration<double>(job_start_ - start_).count() / static_cast<double>(++jobs_);
  show_progress(formatted("{} of {} {}, {:.0f} ms each, {:.0f} s to go", jobs_, count, kind_,
                          each * 1000, each * static_cast<double>(count - jobs_)));
}

/// Replaces the line that is shown.
void DetectReport::show_progress(const std::string& line) {
  if (!shows_progress_ || (line.empty() && progress_width_ == 0)) return;
  const std::string blanks(std::exchange(progress_width_, line.size()), ' ');
  std::fputs(formatted("\r{}\r{}", blanks, line).c_str(), stderr);
}

}  // namespace ferrule::cli
