#include "session/compile.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "ferrule/ferrule.h"
#include "passes/half_factors.h"
#include "passes/optimize.h"
#include "passes/widen_halves.h"
#include "runtime/caller.h"
#include "session/devices.h"
#include "session/fallbacks.h"
#include "session/plan_contents.h"
#include "session/process.h"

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
  // The CPU packs other weights for Fast.
  const bool was_fast = note.precision == Precision::Fast;
  if (was_fast != (options.precision == Precision::Fast)) {
    return was_fast ? "was built with precision fast" : "was built without precision fast";
  }
  if (!options.extra_outputs.empty()) return "was built without the extra outputs";
  if (!options.weights.empty()) return "was built without the given weights";
  if (!options.axis_sizes.empty() || !options.denoted_sizes.empty()) {
    return "was built without the fixed axes";
  }
  return std::nullopt;
}

/// None if the form turns out not to be that of the model.
std::optional<Compiled> compile_from_form(const PlanReader& plan, const PlanReader::Loop& loop,
                                          const DevicePtr& device, const SessionOptions& options) {
  PlanContents contents = read_contents(plan, true, loop);
  onnx::Model model = onnx::import_split(contents.split, options);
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
  const PlanReader::Loop loop = loop_on(*device, options.threads, options.cancelled);
  const BuildNote note = read_note(plan);
  apply_kept_options(note, options);
  std::optional<std::string> stale;
  // A GPU's weights are not in a plan, so there any plan is as good as another.
  if (!note.target.empty() && !device->is_remote()) {
    stale = why_stale(note, *device, options);
    if (!stale) {
      auto compiled = compile_from_form(plan, loop, device, options);
      if (compiled) return *std::move(compiled);
      stale = "has a compiled form that does not fit its model";
    }
  }
  onnx::Model model = onnx::import_split(
      onnx::with_given_weights(read_contents(plan, false, loop).split, options), options);
  Compiled compiled = compile(std::move(model), device, options, nullptr);
  if (stale) {
    compiled.warnings.push_back(
        format("the plan {}, so it was compiled again from the model in it", *stale));
  }
  return compiled;
}

std::vector<std::string> write_frozen(const BuildNote& note, const onnx::SplitModel& split,
                                      const Sink& sink) {
  write_plan(sections_of(note, {split}), sink);
  return split.warnings;
}

template <class Source>
std::vector<std::string> freeze_source(const Source& source, const SessionOptions& options,
                                       const Sink& sink) {
  const std::optional<PlanReader> plan = PlanReader::open(source);
  if (!plan) return write_frozen({}, onnx::split_model(source, options), sink);
  if (options.weights.empty()) {
    plan->copy_to(sink);
    return {};
  }
  return onnx::reading(plan->name(), [&] {
    BuildNote note = read_note(*plan);
    note.target.clear();  // It keeps its options, and loses its compiled form.
    const DevicePtr device = shared_cpu();
    const PlanReader::Loop loop = loop_on(*device, options.threads, options.cancelled);
    return write_frozen(
        note, onnx::with_given_weights(read_contents(*plan, false, loop).split, options), sink);
  });
}

/// It takes the model's graph, and may add to its warnings.
ModelRunner::PlanPtr plan_of(onnx::Model& model, DevicePtr device, const SessionOptions& options,
                             PackedCache* cache) {
  runtime::DeviceOptions wishes{options.threads, options.winograd, options.precision};
  if (options.optimize && device->is_remote()) {
    const passes::HalfFactors halves = passes::find_half_factors(model.graph);
    wishes.half_layers = halves.layers;
    wishes.half_products = halves.products;
  }
  if (auto warning = device->vet(wishes)) model.warnings.push_back(*std::move(warning));
  // Its target does not name the instruction set of the steps that it leaves to the host.
  if (device->is_remote()) cache = nullptr;
  if (cache != nullptr) cache->count_reads(model.graph);
  if (options.optimize) {
    passes::widen_halves(model.graph, options.cancelled);
    passes::optimize(model.graph, device->is_remote() ? passes::Target::Gpu : passes::Target::Cpu,
                     options.cancelled);
  }
  std::optional<WorkEstimate> work;
  if (device->is_remote()) work.emplace(model.graph);
  ModelRunner::PlanPtr plan = runtime::Plan::build(std::move(model.graph), std::move(device),
                                                   wishes, cache, options.cancelled);
  if (auto warning = work ? work->check_fallbacks(*plan) : std::nullopt) {
    model.warnings.push_back(*std::move(warning));
  }
  return plan;
}

ModelRunner::Compile variant_compiler(onnx::SplitModel source, DevicePtr device,
                                      SessionOptions options) {
  options.cancelled = {};   // A variant answers to the run that needs it.
  options.weights.clear();  // `source` has them.
  options.data_files.clear();
  return [source = std::move(source), device = std::move(device), options](
             std::span<const std::size_t> weights, const RunOptions& run) {
    const runtime::Caller caller(run, runtime::Clock::now());
    SessionOptions own = options;
    own.cancelled = [&] {
      caller.stop_if_asked();
      return false;
    };
    return in_context([] { return "the model with these weights fed"; },
                      [&] {
                        onnx::Model model = onnx::import_with_fed_weights(source, weights, own);
                        return plan_of(model, device, own, nullptr);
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
  return compile(onnx::import_model(path, options), std::move(device), options, nullptr);
}

Compiled compile(std::span<const std::byte> bytes, DevicePtr device, const SessionOptions& options,
                 const Origin& origin) {
  if (const std::optional<PlanReader> plan = PlanReader::open(bytes, origin.owner, origin.name)) {
    return onnx::reading(plan->name(), [&] { return compile_plan(*plan, device, options); });
  }
  return compile(onnx::import_model(bytes, options, origin.name), std::move(device), options,
                 nullptr);
}

PlanReader::Loop loop_on(const runtime::Device& device, int threads, Cancellation cancelled) {
  return [&host = device.host(), threads, cancelled = std::move(cancelled)](
             std::size_t count, const std::function<void(std::size_t)>& task) {
    constexpr std::size_t kBetweenAsks = 256;
    for (std::size_t first = 0; first < count; first += kBetweenAsks) {
      stop_if(cancelled);
      host.share_out(std::min(count - first, kBetweenAsks), {.threads = threads},
                     [&](std::size_t index) { task(first + index); });
    }
  };
}

std::vector<std::string> freeze(const std::filesystem::path& path, const SessionOptions& options,
                                const Sink& sink) {
  return freeze_source(path, options, sink);
}

std::vector<std::string> freeze(std::span<const std::byte> bytes, const SessionOptions& options,
                                const Sink& sink) {
  return freeze_source(bytes, options, sink);
}

}  // namespace ferrule::session
