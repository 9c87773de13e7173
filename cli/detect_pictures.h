#pragma once

#include <condition_variable>
#include <cstddef>
#include <exception>
#include <future>
#include <map>
#include <mutex>
#include <optional>

#include "detect_setup.h"
#include "results.h"

namespace ferrule::cli {

/// Loads, detects, draws and saves the jobs that are pictures, on `--callers` threads. While some
/// decode or draw, the runs of the others spread over the cores that are left.
class PictureWorkers {
 public:
  explicit PictureWorkers(const DetectSetup& setup);
  PictureWorkers(const PictureWorkers&) = delete;
  PictureWorkers& operator=(const PictureWorkers&) = delete;
  ~PictureWorkers() { stop(); }

  /// Waits for each job's result in turn. None if it is a video, or was stopped before it began. A
  /// failure that may be one picture's alone is its result. One that would befall all is thrown.
  std::optional<PictureResult> take(std::size_t job);

  /// No more pictures are begun.
  void stop();

 private:
  using Results = std::map<std::size_t, std::optional<PictureResult>>;

  void work();
  Results process(std::size_t first, std::size_t end) const;

  const DetectSetup& setup_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t next_ = 0;
  std::size_t taken_ = 0;
  bool is_stopped_ = false;
  Results results_;
  std::exception_ptr error_;
  bool has_ended_ = false;

  std::future<void> threads_;  // Last, so that they end first.
};

}  // namespace ferrule::cli
