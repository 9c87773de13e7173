#include "detect_report.h"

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
      shows_progress_(arguments.progress.value_or(stderr_is_terminal())),
      waiting_(files.jobs.size()) {
  if (!files.starts_lines_anew) {
    lines_.emplace(files.outputs.append(files.lines));
    if (ends_within_a_line(files.lines)) unwritten_ += '\n';
  }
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
  if (!lines_) lines_.emplace(files_.outputs.create(files_.lines)).write(unwritten_);
  lines_->commit();
  if (arguments_.json) {
    print_json(for_json_);
  } else if (!arguments_.jsonl && told_ > 1) {
    print(formatted("{} found in {} of {} pictures, listed in {}", found_, told_ - failed_, told_,
                    files_.lines.string()));
  }
  return failed_ == 0 ? 0 : 1;
}

void DetectReport::tell(const PictureResult& result) {
  const std::string line = json_line(result);
  unwritten_ += line + '\n';
  if (lines_) lines_->write(std::exchange(unwritten_, {}));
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
