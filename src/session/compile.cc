#include "session/compile.h"

#include <optional>
#include <utility>

#include "base/float_mode.h"
#include "ferrule/ferrule.h"
#include "passes/optimize.h"
#include "passes/widen_halves.h"
#include "session/devices.h"
#include "session/plan_contents.h"

namespace ferrule::session {
namespace {

/// Why a plan's compiled form does not serve, if it does not. `options` has the plan's own applied.
std::optional<std::string> why_stale(const BuildNote& note, const runtime::Device& device,
                                     const SessionOptions& options) {
  if (note.release != version() || note.target != device.target()) {
    return format("was built by ferrule {} for {}, and this is ferrule {} on {}", note.release,
                  note.target, version(), device.target());
  }
  if (note.fingerprint != fingerprint()) {
    return format("was built by another build of ferrule {}", version());
  }
  if (options.optimize != note.optimize) return "was built with optimize on";
  if (options.winograd != note.winograd) return "was built with winograd on";
  if (!options.extra_outputs.empty()) return "was built without the extra outputs";
  return std::nullopt;
}

/// None if the form turns out not to be that of the model.
std::optional<Compiled> compile_from_form(const PlanReader& plan, const PlanReader::Loop& loop,
                                          const DevicePtr& device, const SessionOptions& options) {
  PlanContents contents = read_contents(plan, true, loop);
  onnx::Model model = onnx::import_split(contents.split);
  if (model.source) model.source = read_contents(plan, false, loop).split;  // Without stand-ins.
  // From here on only the graph holds the real weights, and frees each that a pass replaces.
  std::vector<Blob>& weights = contents.split.weights;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (!contents.form.superseded[i]) weights[i] = {};
  }
  PackedCache cache(std::move(contents.form.packed), std::move(weights));
  Compiled compiled = compile(std::move(model), device, options, &cache);
  if (!cache.was_known() || cache.form().superseded != contents.form.superseded)
    return std::nullopt;
  return compiled;
}

Compiled compile_plan(const PlanReader& plan, const DevicePtr& device, SessionOptions options) {
  const PlanReader::Loop loop = loop_on(*device, options.threads);
  const BuildNote note = read_note(plan);
  apply_kept_options(note, options);
  std::optional<std::string> stale;
  if (!note.target.empty()) {
    stale = why_stale(note, *device, options);
    if (!stale) {
      auto compiled = compile_from_form(plan, loop, device, options);
      if (compiled) return *std::move(compiled);
      stale = "has a compiled form that does not fit its model";
    }
  }
  onnx::Model model =
      onnx::import_split(read_contents(plan, false, loop).split, options.extra_outputs);
  Compiled compiled = compile(std::move(model), device, options, nullptr);
  if (stale) {
    compiled.warnings.push_back(
        format("the plan {}, so it was compiled again from the model in it", *stale));
  }
  return compiled;
}

template <class Source>
void freeze_source(const Source& source, const std::filesystem::path& data_folder,
                   const Sink& sink) {
  if (const std::optional<PlanReader> plan = PlanReader::open(source)) return plan->copy_to(sink);
  write_plan(sections_of({}, {onnx::split_model(source, data_folder)}), sink);
}

/// It takes the model's graph, and may add to its warnings.
ModelRunner::PlanPtr plan_of(onnx::Model& model, DevicePtr device, const SessionOptions& options,
                             PackedCache* cache) {
  runtime::DeviceOptions wishes{options.threads, options.winograd, options.precision};
  if (auto warning = device->vet(wishes)) model.warnings.push_back(*std::move(warning));
  // Its target does not name the instruction set of the steps that it leaves to the host.
  if (device->is_remote()) cache = nullptr;
  if (cache != nullptr) cache->count_reads(model.graph);
  if (options.optimize) {
    passes::widen_halves(model.graph);
    passes::optimize(model.graph, device->is_remote() ? passes::Target::Gpu : passes::Target::Cpu);
  }
  return runtime::Plan::build(std::move(model.graph), std::move(device), wishes, cache);
}

ModelRunner::Compile variant_compiler(onnx::SplitModel source, DevicePtr device,
                                      const SessionOptions& options) {
  return [source = std::move(source), device = std::move(device), options](
             std::span<const std::size_t> weights, const RunOptions& /*run*/) {
    const FloatModeScope mode(standard_float_mode());
    return in_context([] { return "the model with these weights fed"; },
                      [&] {
                        onnx::Model model =
                            onnx::import_with_fed_weights(source, options.extra_outputs, weights);
                        return plan_of(model, device, options, nullptr);
                      });
  };
}

}  // namespace

Compiled compile(onnx::Model model, DevicePtr device, const SessionOptions& options,
                 PackedCache* cache) {
  ModelRunner::Compile compile_variant;
  if (model.source) compile_variant = variant_compiler(*std::move(model.source), device, options);
  ModelRunner::PlanPtr plan = plan_of(model, std::move(device), options, cache);
  return {std::move(model.info), std::move(model.warnings),
          std::make_shared<ModelRunner>(std::move(plan), options, std::move(compile_variant))};
}

Compiled compile(const std::filesystem::path& path, DevicePtr device,
                 const SessionOptions& options) {
  if (const std::optional<PlanReader> plan = PlanReader::open(path, options.map_weights)) {
    return onnx::reading(plan->name(), [&] { return compile_plan(*plan, device, options); });
  }
  return compile(onnx::import_model(path, options.data_folder, options.extra_outputs),
                 std::move(device), options, nullptr);
}

Compiled compile(std::span<const std::byte> bytes, DevicePtr device, const SessionOptions& options,
                 const Origin& origin) {
  if (const std::optional<PlanReader> plan = PlanReader::open(bytes, origin.owner, origin.name)) {
    return onnx::reading(plan->name(), [&] { return compile_plan(*plan, device, options); });
  }
  return compile(onnx::import_model(bytes, options.data_folder, options.extra_outputs, origin.name),
                 std::move(device), options, nullptr);
}

PlanReader::Loop loop_on(const runtime::Device& device, int threads) {
  return [&host = device.host(), threads](std::size_t count,
                                          const std::function<void(std::size_t)>& task) {
    host.share_out(count, {.threads = threads}, task);
  };
}

void freeze(const std::filesystem::path& path, const std::filesystem::path& data_folder,
            const Sink& sink) {
  freeze_source(path, data_folder, sink);
}

void freeze(std::span<const std::byte> bytes, const std::filesystem::path& data_folder,
            const Sink& sink) {
  freeze_source(bytes, data_folder, sink);
}

}  // namespace ferrule::session
