#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

#include "base/errors.h"
#include "ferrule/video.h"
#include "vision/video/reader.h"
#include "vision/video/threads.h"

namespace ferrule {

// A frame goes from the decoding thread to `decoded`, with a caller to the end of `batches`, and
// from its front to `read`. Each queue has a limit, so memory does not grow with the video.
struct VideoDetector::State {
  struct Batch {
    std::deque<Frame> frames;
    bool is_done = false;
    std::exception_ptr error = {};
  };

  State(const Detector& given, const VideoSource& source, const VideoOptions& options)
      : detector(given), reader(source, options) {
    // Callers only compute, so many more than there are cores would just take memory. On a live
    // source, each frame under way is time lost.
    const int cores = static_cast<int>(std::thread::hardware_concurrency());
    const int callers = std::min(options.callers, reader.is_live() ? 2 : cores + 1);
    most_batches = callers + (reader.is_live() ? 0 : 1);
    try {
      threads.emplace_back([this] { guarded(&State::decode); });
      for (int i = 0; i < callers; ++i) threads.emplace_back([this] { guarded(&State::detect); });
    } catch (...) {
      stop_and_join();
      throw;
    }
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { stop_and_join(); }

  /// A failure ends the video after the frames that came before it.
  void guarded(void (State::*work)()) noexcept {
    try {
      (this->*work)();
    } catch (...) {
      const std::lock_guard lock(mutex);
      if (!has_ended) error = std::current_exception();
      has_ended = true;
      changed.notify_all();
    }
  }

  void decode() {
    for (Frame frame; reader.read(frame);) {
      std::unique_lock lock(mutex);
      if (reader.is_live() && decoded.size() == detector.batch_size()) {
        spare.push_back(std::move(decoded.front().picture));
        decoded.pop_front();
        ++dropped;
      }
      changed.wait(lock, [&] { return is_closed || decoded.size() < detector.batch_size(); });
      if (is_closed || has_ended) return;
      decoded.push_back(std::exchange(frame, {}));
      changed.notify_all();
      if (spare.empty()) continue;
      frame.picture = std::move(spare.back());
      spare.pop_back();
    }
    const std::lock_guard lock(mutex);
    has_ended = true;
    changed.notify_all();
  }

  void detect() {
    for (std::unique_lock lock(mutex);; changed.notify_all()) {
      changed.wait(lock, [&] {
        const std::size_t enough = has_ended || reader.is_live() ? 1 : detector.batch_size();
        return is_closed || (decoded.size() >= enough && batches.size() < most_batches);
      });
      if (is_closed) return;
      Batch& batch = batches.emplace_back();  // It stays in place until it is done.
      batch.frames.swap(decoded);
      changed.notify_all();
      lock.unlock();
      run(batch);
      lock.lock();
      batch.is_done = true;
    }
  }

  void run(Batch& batch) const noexcept {
    try {
      std::vector<const Picture*> pictures;
      for (const Frame& frame : batch.frames) pictures.push_back(&frame.picture);
      auto found = detector.detect_batch(pictures, {.cancelled = [&] { return is_closed.load(); }});
      for (std::size_t i = 0; i < found.size(); ++i)
        batch.frames[i].detections = std::move(found[i]);
    } catch (...) {
      batch.error = std::current_exception();
    }
  }

  bool read(Frame& frame, const std::function<bool()>& cancelled) {
    const auto is_ready = [&] {
      return is_closed ||
             (batches.empty() ? has_ended && decoded.empty() : batches.front().is_done);
    };
    std::unique_lock lock(mutex, std::defer_lock);
    for (;; lock.unlock()) {
      if (cancelled && cancelled())
        fail(ErrorCode::Cancelled, "the wait for a frame was cancelled");
      lock.lock();
      if (changed.wait_for(lock, std::chrono::milliseconds(20), is_ready)) break;
    }
    if (is_closed) return false;
    if (batches.empty() || batches.front().error) {
      const std::exception_ptr failure = batches.empty() ? error : batches.front().error;
      lock.unlock();
      close();
      if (failure) std::rethrow_exception(failure);
      return false;
    }
    std::deque<Frame>& done = batches.front().frames;
    std::swap(frame, done.front());
    // The caller may have moved the last picture away.
    if (Picture& used = done.front().picture;
        used.pixels().size() == frame.picture.pixels().size()) {
      spare.push_back(std::move(used));
    }
    done.pop_front();
    if (done.empty()) batches.pop_front();
    changed.notify_all();
    return true;
  }

  void close() noexcept {
    {
      const std::lock_guard lock(mutex);
      is_closed = true;
      changed.notify_all();
    }
    reader.stop();
  }

  void stop_and_join() noexcept {
    close();
    for (std::thread& thread : threads) thread.join();
  }

  const Detector detector;
  vision::VideoReader reader;
  const vision::ThreadsHome home;
  std::size_t most_batches = 0;
  std::atomic<bool> is_closed = false;
  std::atomic<std::int64_t> dropped = 0;

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Frame> decoded;
  std::deque<Batch> batches;
  std::vector<Picture> spare;  // A frame's fresh memory would cost more than its decoding.
  bool has_ended = false;      // No more will be decoded.
  std::exception_ptr error;

  std::vector<std::thread> threads;
};

VideoDetector::VideoDetector(const Detector& detector, const VideoSource& source,
                             const VideoOptions& options) {
  constexpr int kMostCallers = 1024;
  if (options.callers < 1 || options.callers > kMostCallers) {
    invalid("callers: expected 1 to {}, got {}", kMostCallers, options.callers);
  }
  state_ = std::make_unique<State>(detector, source, options);
}

VideoDetector::~VideoDetector() {
  close();
  if (!state_->home.can_join()) std::ignore = state_.release();
}

bool VideoDetector::read(Frame& frame, const std::function<bool()>& cancelled) {
  if (!state_->home.has_threads()) {
    fail(ErrorCode::Closed, "a video can be read only in the process that opened it");
  }
  return state_->read(frame, cancelled);
}

void VideoDetector::close() noexcept {
  if (state_->home.has_threads()) state_->close();
}

bool VideoDetector::is_live() const noexcept { return state_->reader.is_live(); }
std::int64_t VideoDetector::dropped() const noexcept { return state_->dropped; }

}  // namespace ferrule
