#include "detect_report.h"

#include <cstdio>
#include <utility>

#include "detect_system.h"
#include "json.h"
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

/// As a full disk leaves it.
bool ends_within_a_line(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return false;
  std::ifstream file(path, std::ios::binary);
  return file.seekg(-1, std::ios::end) && file.get() != '\n';
}

}  // namespace

DetectReport::DetectReport(const DetectArguments& arguments, const DetectFiles& files)
    : arguments_(arguments),
      lines_path_(files.lines),
      shows_progress_(arguments.progress.value_or(stderr_is_terminal())),
      waiting_(files.jobs.size()) {
  const bool needs_line_end = !files.starts_lines_anew && ends_within_a_line(lines_path_);
  lines_.open(lines_path_,
              std::ios::binary | (files.starts_lines_anew ? std::ios::trunc : std::ios::app));
  if (!lines_) fail("{}: cannot be written", lines_path_.string());
  if (needs_line_end) lines_ << '\n';
  show_progress(formatted("0 of {} pictures", waiting_.size()));
}

void DetectReport::add(std::size_t index, PictureResult result) {
  const std::lock_guard lock(mutex_);
  show_progress("");
  waiting_[index] = std::move(result);
  while (told_ < waiting_.size() && waiting_[told_]) tell(*std::exchange(waiting_[told_++], {}));
  std::fflush(stdout);

  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
  const double each = elapsed.count() / static_cast<double>(++done_);
  show_progress(formatted("{} of {} pictures, {:.0f} ms each, {:.0f} s to go", done_,
                          waiting_.size(), each * 1000,
                          each * static_cast<double>(waiting_.size() - done_)));
}

int DetectReport::finish() {
  show_progress("");
  if (arguments_.json) {
    print_json(for_json_);
  } else if (!arguments_.jsonl && told_ > 1) {
    print(formatted("{} found in {} of {} pictures, listed in {}", found_, told_ - failed_, told_,
                    lines_path_.string()));
  }
  return failed_ == 0 ? 0 : 1;
}

void DetectReport::tell(const PictureResult& result) {
  const std::string line = json_line(result);
  if (!(lines_ << line + '\n').flush()) fail("{}: cannot be written", lines_path_.string());
  found_ += result.detections.size();
  if (!result.error.empty()) {
    ++failed_;
    report("error", result.error);
  }
  if (arguments_.json) {
    for_json_.push_back(result);
  } else if (arguments_.jsonl) {
    print_lines(line);
  } else if (result.error.empty()) {
    print_detections(result);
  }
}

/// Replaces the line that is shown.
void DetectReport::show_progress(const std::string& line) {
  if (!shows_progress_ || (line.empty() && progress_width_ == 0)) return;
  const std::string blanks(std::exchange(progress_width_, line.size()), ' ');
  std::fputs(formatted("\r{}\r{}", blanks, line).c_str(), stderr);
}

}  // namespace ferrule::cli
