#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "ferrule/detector.h"
#include "ferrule/session.h"
#include "ferrule/video.h"

/// What the subcommands find, before it is printed as text or as JSON.
namespace ferrule::cli {

struct PictureResult {
  std::string picture;
  std::string saved_as;  ///< Empty if it was not.
  int width = 0;
  int height = 0;
  std::vector<Detection> detections;
  std::string error;  ///< If not empty, the picture has no other result.
};

struct VideoResult {
  std::string video;
  std::string saved_as;  ///< Empty if it was not.
  std::int64_t frames = 0;
  std::int64_t dropped = 0;
  std::size_t found = 0;
  std::string error;  ///< If not empty, what came after those frames.
};

/// In milliseconds.
struct Latency {
  double min = 0;
  double p50 = 0;
  double p90 = 0;
  double p99 = 0;
  double max = 0;
  double mean = 0;
};

/// One step, or all the steps of one kernel, which have no node and no shapes.
struct Cost {
  std::string node;
  std::string kernel;
  std::string shapes;
  std::size_t steps = 1;
  double flop = 0;
  double ms = 0;

  /// 0 if the operations were not counted.
  double gflops() const { return ms > 0 ? flop / ms / 1e6 : 0; }
};

struct Profile {
  std::size_t runs = 0;
  std::vector<Cost> steps;    ///< In the order of the run, each with its median time.
  std::vector<Cost> kernels;  ///< Sums of those, the largest first.
  std::vector<StepProfile> median_run;
};

struct Benchmark {
  std::string model;
  std::string device;
  Feeds inputs;
  int threads = 0;
  int callers = 0;
  double load_ms = 0;
  double first_run_ms = 0;
  std::size_t runs = 0;
  double runs_per_second = 0;
  Latency latency;
  std::optional<Profile> profile;
};

}  // namespace ferrule::cli
