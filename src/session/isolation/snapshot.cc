#include "session/isolation/snapshot.h"

#include <utility>

#include "cpu/device.h"
#include "session/compile.h"

namespace ferrule::isolation {
namespace {

Job job_for(std::string name, const runtime::Device& device, SessionOptions options) {
  options.device.reset();
  options.cancelled = {};
  return {std::move(name), device.name(), cpu::threads_of(device), std::move(options)};
}

template <class Source>
Handle frozen_copy(const Source& source, const SessionOptions& options) {
  Handle copy = make_scratch_file();
  const auto sink = [&](std::span<const std::byte> bytes) {
    stop_if(options.cancelled);
    append(copy, bytes);
  };
  session::freeze(source, options.data_folder, sink, options.cancelled);
  return copy;
}

}  // namespace

Worker::Task snapshot(const std::filesystem::path& path, const runtime::Device& device,
                      const SessionOptions& options) {
  const std::optional<session::PlanReader> plan = session::PlanReader::open(path);
  return {job_for(plan ? plan->name() : onnx::name_of(path), device, options),
          plan && options.map_weights ? hold_file(path) : frozen_copy(path, options)};
}

Worker::Task snapshot(std::span<const std::byte> bytes, const runtime::Device& device,
                      const SessionOptions& options) {
  const std::optional<session::PlanReader> plan = session::PlanReader::open(bytes);
  return {job_for(plan ? plan->name() : onnx::name_of(bytes), device, options),
          frozen_copy(bytes, options)};
}

}  // namespace ferrule::isolation
