#include "detect_pictures.h"

#include <algorithm>
#include <new>
#include <string_view>
#include <utility>

#include "text.h"
#include "threads.h"

namespace ferrule::cli {
namespace {

/// Calls `action`, and gives the message of a failure that other pictures need not have.
template <class Action>
std::string error_of(const Action& action) {
  try {
    action();
    return "";
  } catch (const Error& error) {
    if (error.code() == ErrorCode::Unsupported) throw;
    return error.what();
  } catch (const std::bad_alloc&) {
    return "there is not enough memory for it";
  }
}

void save(const DetectSetup& setup, const DetectJob& job, Picture& picture, PictureResult& result) {
  std::vector<std::byte> bytes;
  result.error = error_of([&] {
    setup.annotator->draw(picture, result.detections);
    bytes =
        picture.encode(setup.arguments.format == "jpg" ? PictureFormat::Jpeg : PictureFormat::Png);
  });
  if (!result.error.empty()) return;
  OutputFile file = setup.files.outputs.create(job.target, Paths{job.name});
  file.write(bytes);
  file.commit();
  result.saved_as = job.target.string();
}

}  // namespace

PictureWorkers::PictureWorkers(const DetectSetup& setup) : setup_(setup) {
  const std::size_t count = std::min<std::size_t>(setup.arguments.callers, setup.files.jobs.size());
  threads_ = std::async(std::launch::async, [this, count] {
    std::exception_ptr error;
    try {
      on_threads(static_cast<int>(count), [this](int) { work(); });
    } catch (...) {
      error = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    error_ = error;
    has_ended_ = true;
    changed_.notify_all();
  });
}

std::optional<PictureResult> PictureWorkers::take(std::size_t job) {
  std::unique_lock lock(mutex_);
  taken_ = job;
  changed_.notify_all();
  changed_.wait(lock, [&] { return has_ended_ || results_.contains(job); });
  if (const auto found = results_.extract(job)) return std::move(found.mapped());
  if (error_) std::rethrow_exception(error_);
  return std::nullopt;
}

void PictureWorkers::stop() {
  const std::lock_guard lock(mutex_);
  is_stopped_ = true;
  changed_.notify_all();
}

void PictureWorkers::work() try {
  const std::size_t count = setup_.files.jobs.size();
  const std::size_t batch = setup_.detector.batch_size();
  const std::size_t most_ahead = 2 * batch * setup_.arguments.callers;  // Masks make results large.
  for (std::unique_lock lock(mutex_);; changed_.notify_all()) {
    changed_.wait(lock,
                  [&] { return is_stopped_ || next_ >= count || next_ < taken_ + most_ahead; });
    if (is_stopped_ || next_ >= count) return;
    const std::size_t first = std::exchange(next_, next_ + batch);
    lock.unlock();
    Results done = process(first, std::min(first + batch, count));
    lock.lock();
    results_.merge(done);
  }
} catch (...) {
  stop();
  throw;
}

PictureWorkers::Results PictureWorkers::process(std::size_t first, std::size_t end) const {
  const std::vector<DetectJob>& jobs = setup_.files.jobs;
  Results results;
  std::vector<Picture> pictures;
  std::vector<std::size_t> loaded;
  for (std::size_t index = first; index < end; ++index) {
    const DetectJob& job = jobs[index];
    std::optional<PictureResult>& result = results[index];
    if (job.video) continue;
    result = {.picture = job.name, .error = job.error};
    if (!job.error.empty()) continue;
    result->error = error_of([&] { pictures.push_back(Picture::load(job.name)); });
    if (result->error.empty()) loaded.push_back(index);
    // Only its contents show that such a file is a video.
    if (result->error.find("several frames", job.name.size()) != std::string::npos) result.reset();
  }

  std::vector<std::vector<Detection>> found;
  const std::string error = error_of([&] { found = setup_.detector.detect_batch(pictures); });
  for (std::size_t i = 0; i < loaded.size(); ++i) {
    PictureResult& result = *results[loaded[i]];
    result.error = error;
    if (!error.empty()) continue;
    result.width = pictures[i].width();
    result.height = pictures[i].height();
    result.detections = std::move(found[i]);
    if (setup_.annotator) save(setup_, jobs[loaded[i]], pictures[i], result);
  }
  for (auto& [index, result] : results) {
    if (!result || result->error.empty() || result->error.starts_with(result->picture)) continue;
    result->error = formatted("{}: {}", result->picture, result->error);
  }
  return results;
}

}  // namespace ferrule::cli
