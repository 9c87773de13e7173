#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "ferrule/error.h"
#include "ferrule/model_info.h"
#include "ferrule/options.h"
#include "ferrule/placement.h"

// What a parent and its worker say to each other.
namespace ferrule::isolation {

/// A worker's first argument. It serves only a parent that has the same.
std::string release();

/// How a worker ends if it is given another. Every release must keep this number.
inline constexpr int kOtherReleaseExitCode = 78;

/// A request starts with one of these.
enum class Request {
  Load,      ///< A Job follows. It opens each channel to a worker that has a model, and loads once.
  Describe,  ///< The answer is a Description.
  Run,       ///< A RunRequest and the inputs follow. The answer is the outputs that it wants.
  Trim,
  Open,    ///< A device's name follows. The answer is a list of its one DeviceStatus.
  Survey,  ///< A platform's name follows. The answer is a list of DeviceStatus.
};

/// A reply is any number of steps and rooms, and then an answer or a failure. A room is where the
/// worker computes an output, so that the answer need only point to it.
enum class Reply { Step, Answer, Failure, Room };

struct Job {
  std::string name;  ///< What errors call the model.
  std::string device;
  int pool_threads = 0;  ///< For the CPU.
  SessionOptions options;
  std::vector<std::string> libraries = {};  ///< Of custom operators, in UTF-8.
  std::vector<std::string> warnings = {};   ///< From the copying of the model.
};

struct Description {
  ModelInfo info;
  std::vector<std::string> warnings;
  std::vector<StepPlacement> placements;
};

struct RunRequest {
  std::vector<std::size_t> outputs;  ///< Their positions, in order.
  bool wants_profile = false;
  std::optional<std::uint64_t> run_number = {};
  std::vector<std::size_t> weights = {};  ///< As `session::Arguments` has them.
};

struct Failure {
  ErrorCode code = ErrorCode::Failed;
  std::string message;
  bool is_fatal = false;  ///< This worker can run nothing more, as when its GPU is lost.
};

// The fields that cross. Each names them all, so that a new one cannot be forgotten here.

inline auto fields(Job& job) {
  auto& [name, device, pool_threads, options, libraries, warnings] = job;
  return std::tie(name, device, pool_threads, options, libraries, warnings);
}
inline auto fields(SessionOptions& options) {
  auto& [device, threads, optimize, winograd, memory_limit, data_folder, extra_outputs, precision,
         isolate, map_weights, seed, cancelled, operators, weights, data_files, axis_sizes,
         denoted_sizes] = options;
  return std::tie(threads, optimize, winograd, memory_limit, extra_outputs, precision, map_weights,
                  seed, axis_sizes, denoted_sizes);
}
inline auto fields(Description& description) {
  auto& [info, warnings, placements] = description;
  return std::tie(info, warnings, placements);
}
inline auto fields(ModelInfo& info) {
  auto& [inputs, outputs, metadata, producer_name, producer_version, domain, description,
         graph_name, graph_description, model_version, ir_version, opsets, operators,
         overridable_initializers] = info;
  return std::tie(inputs, outputs, metadata, producer_name, producer_version, domain, description,
                  graph_name, graph_description, model_version, ir_version, opsets, operators,
                  overridable_initializers);
}
inline auto fields(TensorInfo& tensor) {
  auto& [name, type, shape] = tensor;
  return std::tie(name, type, shape);
}
inline auto fields(Dimension& axis) {
  auto& [size, name] = axis;
  return std::tie(size, name);
}
inline auto fields(StepPlacement& step) {
  auto& [node, op, kernel, device, bytes] = step;
  return std::tie(node, op, kernel, device, bytes);
}
inline auto fields(StepProfile& step) {
  auto& [node, kernel, shapes, flop, start, duration] = step;
  return std::tie(node, kernel, shapes, flop, start, duration);
}
inline auto fields(DeviceStatus& device) {
  auto& [name, description, problem] = device;
  return std::tie(name, description, problem);
}
inline auto fields(RunRequest& request) {
  auto& [outputs, wants_profile, run_number, weights] = request;
  return std::tie(outputs, wants_profile, run_number, weights);
}
inline auto fields(Failure& failure) {
  auto& [code, message, is_fatal] = failure;
  return std::tie(code, message, is_fatal);
}

}  // namespace ferrule::isolation
