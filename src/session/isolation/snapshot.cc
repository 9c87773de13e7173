#include "session/isolation/snapshot.h"

#include <utility>

#include "cpu/device.h"
#include "session/compile.h"

namespace ferrule::isolation {
namespace {

/// A function cannot cross to the worker. One that the model has no use for is no obstacle.
template <class Source>
std::vector<std::string> libraries_of(const Source& source, const SessionOptions& options) {
  std::vector<std::string> libraries;
  std::optional<ModelInfo> info;
  for (const CustomOperator& each : options.operators) {
    if (const std::u8string path = each.library.u8string(); !path.empty()) {
      const std::string text(path.begin(), path.end());
      if (libraries.empty() || libraries.back() != text) libraries.push_back(text);
      continue;
    }
    if (!info) info = ModelInfo::read(source);
    if (!info->operators.contains(each.type)) continue;
    unsupported(
        "an isolated session takes custom operators only from a library, and {} is a function of "
        "this process",
        each.type);
  }
  return libraries;
}

template <class Source>
Job job_for(const Source& source, const std::optional<session::PlanReader>& plan,
            const runtime::Device& device, const SessionOptions& options) {
  Job job{plan ? plan->name() : onnx::name_of(source), device.name(), cpu::threads_of(device),
          options, libraries_of(source, options)};
  job.options.device.reset();
  job.options.cancelled = {};
  job.options.operators.clear();
  job.options.weights.clear();
  job.options.data_files.clear();
  return job;
}

template <class Source>
Worker::Task with_frozen_copy(Job job, const Source& source, const SessionOptions& options) {
  Handle copy = make_scratch_file();
  job.warnings = session::freeze(source, options, [&](std::span<const std::byte> bytes) {
    stop_if(options.cancelled);
    append(copy, bytes);
  });
  return {std::move(job), std::move(copy)};
}

}  // namespace

Worker::Task snapshot(const std::filesystem::path& path, const runtime::Device& device,
                      const SessionOptions& options) {
  const std::optional<session::PlanReader> plan = session::PlanReader::open(path);
  Job job = job_for(path, plan, device, options);
  if (plan && options.map_weights && options.weights.empty())
    return {std::move(job), hold_file(path)};
  return with_frozen_copy(std::move(job), path, options);
}

Worker::Task snapshot(std::span<const std::byte> bytes, const runtime::Device& device,
                      const SessionOptions& options) {
  return with_frozen_copy(job_for(bytes, session::PlanReader::open(bytes), device, options), bytes,
                          options);
}

}  // namespace ferrule::isolation
