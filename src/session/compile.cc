#include "session/compile.h"

#include <utility>

#include "onnx/import.h"
#include "passes/optimize.h"
#include "passes/widen_halves.h"

namespace ferrule::session {
namespace {

Compiled compile_model(onnx::Model model, std::shared_ptr<const runtime::Device> device,
                       const SessionOptions& options) {
  runtime::DeviceOptions wishes{options.threads, options.winograd, options.precision};
  if (auto warning = device->vet(wishes)) model.warnings.push_back(*std::move(warning));
  if (options.optimize) {
    passes::widen_halves(model.graph);
    passes::optimize(model.graph, device->is_remote() ? passes::Target::Gpu : passes::Target::Cpu);
  }
  return {std::move(model.info), std::move(model.warnings),
          std::make_shared<runtime::Runner>(
              runtime::Plan::build(std::move(model.graph), std::move(device), wishes),
              options.memory_limit)};
}

}  // namespace

Compiled compile(const std::filesystem::path& path, std::shared_ptr<const runtime::Device> device,
                 const SessionOptions& options) {
  return compile_model(onnx::import_model(path, options.data_folder, options.extra_outputs),
                       std::move(device), options);
}

Compiled compile(std::span<const std::byte> bytes, std::shared_ptr<const runtime::Device> device,
                 const SessionOptions& options) {
  return compile_model(onnx::import_model(bytes, options.data_folder, options.extra_outputs),
                       std::move(device), options);
}

}  // namespace ferrule::session
