#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/cancellation.h"
#include "ferrule/model_info.h"
#include "ferrule/options.h"
#include "onnx/import.h"
#include "session/model_runner.h"
#include "session/plan_format.h"

namespace ferrule::session {

/// A model that is ready to run in this process, and no longer needs its file.
struct Compiled {
  ModelInfo info;
  std::vector<std::string> warnings;
  std::shared_ptr<ModelRunner> runner;
};

/// Where the bytes of a model or a plan are from.
struct Origin {
  std::string name;                   ///< For errors, such as `model "a.onnx"`.
  std::shared_ptr<const void> owner;  ///< If there is one, a plan's weights stay in the bytes.
};

/// From a model or a plan. `device` is the back end of the one in `options`.
Compiled compile(const std::filesystem::path& path, std::shared_ptr<const runtime::Device> device,
                 const SessionOptions& options);
Compiled compile(std::span<const std::byte> bytes, std::shared_ptr<const runtime::Device> device,
                 const SessionOptions& options, const Origin& origin = {});

class PackedCache;

/// `cache` may be null. A remote device leaves it unused.
Compiled compile(onnx::Model model, std::shared_ptr<const runtime::Device> device,
                 const SessionOptions& options, PackedCache* cache);

/// Reads a plan on the threads that a load may use. The device must outlive it.
PlanReader::Loop loop_on(const runtime::Device& device, int threads, Cancellation cancelled);

/// Gives the sink bytes that `compile` takes with no other file: a plan as it is, and a model as a
/// plan that was never compiled. They have the options' weights. Returns the warnings.
std::vector<std::string> freeze(const std::filesystem::path& path, const SessionOptions& options,
                                const Sink& sink);
std::vector<std::string> freeze(std::span<const std::byte> bytes, const SessionOptions& options,
                                const Sink& sink);

}  // namespace ferrule::session
