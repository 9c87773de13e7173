#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/plan.h"
#include "onnx/import.h"
#include "session/packed_cache.h"
#include "session/plan_format.h"

// What the sections of a plan hold.
namespace ferrule::session {

/// A hash of the sources and the compiler, so it changes whenever a compiled form might.
std::string_view fingerprint();

/// A plan without a target was never compiled.
struct BuildNote : PlanInfo {
  std::string fingerprint;
};

BuildNote read_note(const PlanReader& plan);

/// The model without its weights.
Blob read_model(const PlanReader& plan);

struct PlanContents {
  onnx::SplitModel split;
  CompiledForm form;
};

/// Checks the whole file. With `wants_form`, the weights that the form supersedes are stand-ins.
PlanContents read_contents(const PlanReader& plan, bool wants_form, const PlanReader::Loop& loop);

std::vector<Section> sections_of(const BuildNote& note, PlanContents contents);

/// Gives SessionOptions or BuildOptions the plan's own where they have the default.
template <class Options>
void apply_kept_options(const PlanInfo& plan, Options& options) {
  options.optimize = options.optimize && plan.optimize;
  options.winograd = options.winograd && plan.winograd;
  if (options.precision == Precision::Float32) options.precision = plan.precision;
}

}  // namespace ferrule::session
