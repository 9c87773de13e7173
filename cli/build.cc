#include <algorithm>
#include <atomic>
#include <filesystem>
#include <iterator>
#include <mutex>
#include <set>

#include "commands.h"
#include "feeds.h"
#include "ferrule/ferrule.h"
#include "file_names.h"
#include "outputs.h"
#include "text.h"
#include "threads.h"
#include "timing.h"

namespace ferrule::cli {
namespace {

struct BuildJob {
  std::string model;
  std::filesystem::path plan;  ///< Empty if it is not to be saved.
};

/// trtexec wants a name with a colon in quotes, as in 'input:0':1x3.
std::vector<std::string> without_quotes(std::vector<std::string> shapes) {
  for (std::string& word : shapes) {
    const std::size_t closing = word.rfind("':");
    if (word.starts_with('\'') && closing != 0 && closing != std::string::npos) {
      word.erase(closing, 1).erase(0, 1);
    }
  }
  return shapes;
}

bool has_shapes(const BuildArguments& arguments) {
  return !(arguments.shapes.empty() && arguments.min_shapes.empty() &&
           arguments.opt_shapes.empty() && arguments.max_shapes.empty());
}

/// As in trtexec, a bound that is left out is that of --optShapes, or else another that is given.
void add_shapes(BuildOptions& options, const BuildArguments& arguments, const ModelInfo& info) {
  const auto parsed = [&](const std::vector<std::string>& words) {
    return parse_shapes(info, without_quotes(words));
  };
  options.shapes = {parsed(arguments.shapes)};
  ShapeProfile profile{parsed(arguments.min_shapes), parsed(arguments.opt_shapes),
                       parsed(arguments.max_shapes)};
  const InputShapes timed = arguments.onnx.empty() ? InputShapes() : options.shapes[0];
  for (const InputShapes& other : {timed, profile.max, profile.min}) {
    profile.opt.insert(other.begin(), other.end());
  }
  profile.min.insert(profile.opt.begin(), profile.opt.end());
  profile.max.insert(profile.opt.begin(), profile.opt.end());
  if (!profile.opt.empty()) options.profiles = {profile};
}

/// Whether it is named as an ONNX file, and is there, and is no plan.
bool is_onnx_file(const std::filesystem::path& path) try {
  return path.extension() == ".onnx" && identity_of(path) && !PlanInfo::read(path);
} catch (const Error&) {  // A damaged plan, or a newer one.
  return false;
}

/// Throws unless every plan can be saved.
Outputs outputs_for(const std::vector<BuildJob>& jobs, bool overwrite) {
  Paths inputs;
  Paths plans;
  std::set<std::filesystem::path> taken;
  for (const auto& [model, plan] : jobs) {
    try {
      std::ranges::copy(model_files(model), std::back_inserter(inputs));
    } catch (const Error&) {  // Its own build reports that.
      inputs.emplace_back(model);
    }
    if (plan.empty()) continue;
    if (OutputFile::is_stream(plan)) {
      fail("cannot write \"{}\": it is a pipe or a device", plan.string());
    }
    // Words in the wrong order would cost a model.
    if (is_onnx_file(plan)) {
      throw UsageError(formatted("the plan would replace the model {}", plan.string()));
    }
    std::error_code ignored;
    const std::filesystem::path folder = std::filesystem::absolute(plan).parent_path();
    if (!taken.insert(std::filesystem::weakly_canonical(folder, ignored) / plan.filename())
             .second) {
      throw UsageError(
          formatted("two models would be saved as {}: give -o a folder", plan.string()));
    }
    plans.push_back(plan);
  }
  Outputs outputs(inputs, overwrite);
  outputs.check(plans);
  return outputs;
}

std::vector<BuildJob> jobs_for(const std::vector<std::string>& models,
                               const BuildArguments& arguments) {
  const std::string& out = arguments.out;
  const std::filesystem::path place = out;
  std::vector<BuildJob> jobs;
  std::vector<std::string> stems;
  for (const std::string& model : models) {
    std::filesystem::path path = model;
    stems.push_back(path.stem().string());
    jobs.push_back({model, out.empty() ? path.replace_extension(".plan") : place});
  }
  std::error_code ignored;
  if (!out.empty() && (models.size() > 1 || !place.has_filename() ||
                       std::filesystem::is_directory(place, ignored))) {
    make_folder(place);
    const Paths files = files_in(place, file_stems(stems), ".plan");
    for (std::size_t i = 0; i < jobs.size(); ++i) jobs[i].plan = files[i];
  }
  return jobs;
}

Plan build_plan(const BuildArguments& arguments, const std::string& model, const Device& device) {
  const SessionOptions& given = arguments.settings.options;
  BuildOptions options{.device = device,
                       .threads = given.threads,
                       .optimize = given.optimize,
                       .winograd = given.winograd,
                       .precision = given.precision,
                       .operators = given.operators};
  if (has_shapes(arguments)) add_shapes(options, arguments, ModelInfo::read(model));
  return Plan::build(model, options);
}

/// Reports how it went, a job's lines together.
bool run_job(const BuildArguments& arguments, const BuildJob& job, const Device& device,
             const Outputs& outputs, std::mutex& terminal) {
  try {
    const Stopwatch building;
    const Plan plan = build_plan(arguments, job.model, device);
    if (!job.plan.empty()) {
      OutputFile file = outputs.create(job.plan, plan.sources());
      file.write(plan.bytes());
      file.commit();
    }
    const std::lock_guard lock(terminal);
    for (const std::string& warning : plan.warnings())
      report("warning", formatted("{}: {}", job.model, warning));
    print(formatted("{}: built for {} in {:.2f} s, {:.1f} MiB, {}", job.model,
                    PlanInfo::read(plan.bytes())->target, building.ms() / 1000,
                    static_cast<double>(plan.bytes().size()) / (1 << 20),
                    job.plan.empty() ? "not saved" : "saved as " + job.plan.string()));
    return true;
  } catch (const BuildError& error) {
    const std::lock_guard lock(terminal);
    for (const BuildProblem& each : error.problems()) {
      const std::string node =
          each.node_index ? formatted("node {} \"{}\" ({}): ", *each.node_index, each.node, each.op)
                          : "";
      report("error", formatted("{}: {}{}", job.model, node, each.reason));
    }
  } catch (const Error& error) {
    const std::lock_guard lock(terminal);
    const std::string message = error.what();
    const bool names_model = message.find(job.model) != std::string::npos;
    report("error", names_model ? message : formatted("{}: {}", job.model, message));
  }
  return false;
}

/// One that fails does not stop the others.
bool run_jobs(const BuildArguments& arguments, const std::vector<BuildJob>& jobs) {
  // A build holds its model several times over, and writing is soon the limit.
  constexpr std::size_t kMostAtOnce = 4;
  const Outputs outputs = outputs_for(jobs, arguments.overwrite);
  const Device device = open_device(arguments.settings);
  std::atomic<std::size_t> next = 0;
  std::atomic<bool> all_built = true;
  std::mutex terminal;
  on_threads(static_cast<int>(std::min(jobs.size(), kMostAtOnce)), [&](int /*thread*/) {
    for (std::size_t i = next++; i < jobs.size(); i = next++) {
      if (!run_job(arguments, jobs[i], device, outputs, terminal)) all_built = false;
    }
  });
  return all_built;
}

/// Saves only if asked to, and then times what it has built or loaded.
int act_as_trtexec(const BuildArguments& arguments) {
  ModelArguments model = arguments.settings;
  const bool loads = arguments.onnx.empty();
  model.path = loads ? arguments.load_engine : arguments.onnx;
  if (!arguments.out.empty()) {
    const std::vector<BuildJob> jobs = jobs_for({model.path}, arguments);
    if (!run_jobs(arguments, jobs)) return 1;
    model.path = jobs[0].plan.string();
  } else if (!loads || has_shapes(arguments)) {
    if (!run_jobs(arguments, {{model.path}})) return 1;
  } else if (arguments.skip_inference) {
    print(formatted("{}: loads on {}", model.path, load(model).device().description()));
  }
  if (arguments.skip_inference) return 0;
  return execute(BenchArguments{
      .model = model,
      .shapes =
          without_quotes(arguments.shapes.empty() ? arguments.opt_shapes : arguments.shapes)});
}

}  // namespace

int execute(const BuildArguments& arguments) {
  if (!arguments.onnx.empty() || !arguments.load_engine.empty()) return act_as_trtexec(arguments);
  if (arguments.models.empty()) throw UsageError("expected a model, --onnx or --loadEngine");
  return run_jobs(arguments, jobs_for(arguments.models, arguments)) ? 0 : 1;
}

}  // namespace ferrule::cli
