#include "ferrule/plan.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/errors.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/shape.h"
#include "base/spans.h"
#include "ferrule/ferrule.h"
#include "onnx/declarations.h"
#include "session/boundary.h"
#include "session/compile.h"
#include "session/devices.h"
#include "session/operator_libraries.h"
#include "session/plan_contents.h"

namespace ferrule::session {
namespace {

SessionOptions as_session(const BuildOptions& options) {
  return {.threads = options.threads,
          .optimize = options.optimize,
          .winograd = options.winograd,
          .data_folder = options.data_folder,
          .precision = options.precision,
          .cancelled = options.cancelled,
          .operators = options.operators};
}

/// Those of the model itself, or else those that it has with each set of shapes.
std::vector<BuildProblem> problems_of(const onnx::SplitModel& split, const BuildOptions& options) {
  std::vector<BuildProblem> problems = onnx::find_problems(split, {}, as_session(options));
  if (!problems.empty()) return problems;
  std::vector<InputShapes> to_check;
  const auto add = [&](const InputShapes& shapes) {
    if (!shapes.empty() && std::ranges::count(to_check, shapes) == 0) to_check.push_back(shapes);
  };
  std::ranges::for_each(options.shapes, add);
  for (const ShapeProfile& profile : options.profiles) {
    for (const InputShapes& bound : {profile.min, profile.opt, profile.max}) add(bound);
  }
  for (const InputShapes& shapes : to_check) {
    std::string listed;
    for (const auto& [name, shape] : shapes) {
      listed += format("{}\"{}\" as {}", listed.empty() ? "" : ", ", name, to_string(shape));
    }
    for (BuildProblem& problem : onnx::find_problems(split, shapes, as_session(options))) {
      problem.reason = format("with {}: {}", listed, problem.reason);
      problem.code = ErrorCode::InvalidArgument;
      problems.push_back(std::move(problem));
    }
  }
  return problems;
}

/// A line for each, up to a screenful.
std::string list_problems(const std::vector<BuildProblem>& problems) {
  constexpr std::size_t kMostListed = 50;
  std::string text = format("{} problem{}:", problems.size(), problems.size() == 1 ? "" : "s");
  for (const BuildProblem& each :
       std::span(problems).first(std::min(problems.size(), kMostListed))) {
    text += each.node_index ? format("\n  node {} \"{}\" ({}): {}", *each.node_index, each.node,
                                     each.op, each.reason)
                            : format("\n  {}", each.reason);
  }
  if (problems.size() > kMostListed)
    text += format("\n  and {} more", problems.size() - kMostListed);
  return text;
}

/// A model that is about to become a plan.
struct Ingredients {
  std::string name;
  onnx::SplitModel split;
  BuildOptions options;
};

template <class Source>
Ingredients gather(const Source& source, const runtime::Device& device, BuildOptions options) {
  const std::optional<PlanReader> plan = PlanReader::open(source);
  if (!plan)
    return {onnx::name_of(source), onnx::split_model(source, as_session(options)), options};
  return onnx::reading(plan->name(), [&] {
    const BuildNote note = read_note(*plan);
    apply_kept_options(note, options);
    if (options.profiles.empty()) options.profiles = note.profiles;
    return Ingredients{
        plan->name(),
        read_contents(*plan, false, loop_on(device, options.threads, options.cancelled)).split,
        options};
  });
}

std::vector<std::filesystem::path> files_of(const std::filesystem::path& model,
                                            const std::filesystem::path& data_folder) {
  return model_files(model, data_folder);
}

std::vector<std::filesystem::path> files_of(std::span<const std::byte> model,
                                            const std::filesystem::path& data_folder) {
  if (PlanReader::open(model)) return {};
  return onnx::data_files(model, data_folder);
}

/// The program may move to another folder before it saves the plan.
std::vector<std::filesystem::path> made_absolute(std::vector<std::filesystem::path> files) {
  std::error_code error;
  const std::filesystem::path here = std::filesystem::current_path(error);
  for (std::filesystem::path& file : files) {
    if (!error && !file.has_root_path()) file = join(here, file);
  }
  return files;
}

std::vector<Section> compile_sections(Ingredients given, const DevicePtr& device,
                                      std::vector<std::string>& warnings) {
  const BuildOptions& options = given.options;
  PackedCache cache({}, given.split.weights);
  const SessionOptions load = as_session(options);
  warnings = compile(onnx::import_split(given.split, load), device, load, &cache).warnings;
  const bool is_for_gpus =
      options.precision == Precision::Tf32 || options.precision == Precision::Float16;
  if (is_for_gpus && !device->is_remote()) {
    warnings.push_back(
        format("{} computes in float32; the plan keeps its precision for a GPU", device->name()));
  }
  const BuildNote note{{std::string(version()), device->target(), options.optimize,
                        options.winograd, options.precision, options.profiles},
                       std::string(fingerprint())};
  return sections_of(note, {std::move(given.split), cache.form()});
}

Blob assemble(std::vector<Section> sections, const Cancellation& cancelled) {
  const std::size_t size = plan_size(sections);
  const std::shared_ptr<std::byte> memory = allocate_returnable(size);
  std::byte* next = memory.get();
  write_plan(std::move(sections), [&](std::span<const std::byte> piece) {
    stop_if(cancelled);
    next = copy_range(piece, next);
  });
  return {memory, size};
}

Blob build_file(Ingredients given, const DevicePtr& device, std::vector<std::string>& warnings) {
  const std::string name = given.name;
  const Cancellation cancelled = given.options.cancelled;
  std::vector<BuildProblem> problems = onnx::reading(name, [&] {
    if (const InputShapes& shapes = given.options.declared_shapes; !shapes.empty()) {
      given.split.model = onnx::with_declared_shapes(given.split.model, shapes);
    }
    return problems_of(given.split, given.options);
  });
  if (!problems.empty()) {
    const std::string message = format("{} has {}", name, list_problems(problems));
    throw BuildError(message, std::move(problems));
  }
  return assemble(
      onnx::reading(name, [&] { return compile_sections(std::move(given), device, warnings); }),
      cancelled);
}

}  // namespace
}  // namespace ferrule::session

namespace ferrule {

struct Plan::State {
  /// `source` is a path or bytes.
  template <class Source>
  static std::shared_ptr<const State> build(const Source& source, BuildOptions options) {
    using namespace session;
    options.cancelled = in_this_mode(std::move(options.cancelled));
    if (options.threads < 0) invalid("threads: expected 0 or more, got {}", options.threads);
    options.operators = prepare_operators(std::move(options.operators));
    const Device chosen = options.device ? *options.device : Device::cpu();
    const FloatModeScope mode(standard_float_mode());
    return at_boundary([&] {
      // `chosen` outlives the build, so this pointer need not own its back end.
      const DevicePtr device = local_device({DevicePtr(), &Session::back_end(chosen)});
      auto state = std::make_shared<State>();
      state->sources = made_absolute(files_of(source, options.data_folder));
      state->file = build_file(gather(source, *device, options), device, state->warnings);
      return state;
    });
  }

  Blob file;
  std::vector<std::filesystem::path> sources;
  std::vector<std::string> warnings;
};

Plan Plan::build(const std::filesystem::path& path, const BuildOptions& options) {
  return Plan(session::at_boundary([&] { return State::build(path, options); }));
}

Plan Plan::build(std::span<const std::byte> bytes, const BuildOptions& options) {
  return Plan(session::at_boundary([&] { return State::build(bytes, options); }));
}

std::span<const std::byte> Plan::bytes() const { return state_->file.bytes(); }

const std::vector<std::filesystem::path>& Plan::sources() const { return state_->sources; }

void Plan::save(std::span<const std::byte> bytes, const std::filesystem::path& path,
                std::vector<std::filesystem::path> sources) {
  session::at_boundary([&] {
    if (OutputFile::is_stream(path)) {
      invalid("cannot write \"{}\": it is a pipe or a device", display(path));
    }
    // A plan that was built from a plan holds the same model, so it may take that one's place.
    std::erase_if(sources, [&](const std::filesystem::path& source) {
      std::error_code ignored;
      return std::filesystem::equivalent(source, path, ignored) && PlanInfo::read(path);
    });
    OutputFile file(path, OutputFile::Existing::Replace, sources);
    file.write(bytes);
    file.commit();
  });
}

const std::vector<std::string>& Plan::warnings() const { return state_->warnings; }

}  // namespace ferrule
