// A load as ONNX Runtime's options ask, and what the log says about it.
#include <algorithm>
#include <system_error>

#include "base/errors.h"
#include "base/files.h"
#include "base/system.h"
#include "ferrule/ferrule.h"
#include "ferrule/policy.h"

namespace ferrule::policy {
namespace {

namespace fs = std::filesystem;
using Bytes = std::span<const std::byte>;

/// Empty if there is no such key.
std::string_view entry(const Entries& entries, std::string_view key) {
  const auto found = entries.find(key);
  return found != entries.end() ? found->second : std::string_view();
}

Precision default_precision(const Device& device) {
  const std::string name = environment("FERRULE_PRECISION");
  if (name.empty()) return device.name().starts_with("cuda") ? Precision::Tf32 : Precision::Float32;
  if (name == "float32") return Precision::Float32;
  if (name == "tf32") return Precision::Tf32;
  if (name == "float16") return Precision::Float16;
  if (name == "fast") return Precision::Fast;
  invalid("FERRULE_PRECISION: expected float32, tf32, float16 or fast, got \"{}\"", name);
}

std::string_view rounding_at(Precision precision) {
  switch (precision) {
    case Precision::Tf32:
      return ", with TF32 allowed";
    case Precision::Float16:
      return ", with float16 allowed";
    case Precision::Fast:
      return ", at precision fast";
    case Precision::Float32:
      break;
  }
  return "";
}

std::string name_of(const fs::path& model) { return display(model); }
std::string name_of(Bytes model) { return format("a model of {} bytes", model.size()); }

bool is_one_file(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return fs::equivalent(a, b, ignored);
}

// These two return false, and write nothing, if the copy would not find its external weights.

bool write_copy(const fs::path& model, const fs::path& data_folder, const fs::path& target) {
  if (is_one_file(model, target)) return true;
  const std::vector<fs::path> sources = model_files(model, data_folder);
  const auto folder_of = [](const fs::path& file) { return fs::absolute(file).parent_path(); };
  if (sources.size() > 1 && !is_one_file(folder_of(model), folder_of(target))) return false;

  File source(model);
  OutputFile copy(target, OutputFile::Existing::Replace, sources);
  std::vector<std::byte> part(std::size_t{1} << 20);
  for (std::uint64_t offset = 0; offset < source.size(); offset += part.size()) {
    part.resize(std::min<std::uint64_t>(part.size(), source.size() - offset));
    source.read(offset, part);
    copy.write(part);
  }
  copy.commit();
  return true;
}

bool write_copy(Bytes model, const fs::path& data_folder, const fs::path& target) {
  // How ONNX encodes the key of a weight's file. Without a folder, the load has read none.
  constexpr std::string_view kLocation = "\x0a\x08location\x12";
  const std::string_view text(reinterpret_cast<const char*>(model.data()), model.size());
  if (!data_folder.empty() && text.find(kLocation) != std::string_view::npos) return false;

  OutputFile copy(target, OutputFile::Existing::Replace);
  copy.write(model);
  copy.commit();
  return true;
}

/// Returns why there is no file, or nothing if there is.
template <class Source>
std::string_view save_optimized(const Source& model, const SessionOptions& options,
                                const Settings& settings) {
  const fs::path& target = settings.optimized_model;
  const std::string_view asked = entry(settings.config, "session.save_model_format");
  const bool is_named_ort = target.extension() == ".ort" || target.extension() == ".ORT";
  if (asked.empty() ? is_named_ort : asked == "ORT") {
    return "ferrule does not write the .ort format";
  }
  if (!options.weights.empty() || !options.data_files.empty()) {
    return "it would lack the weights that the options give";
  }
  try {
    if (write_copy(model, options.data_folder, target)) return {};
  } catch (const Error& error) {
    throw Error(ErrorCode::Failed, error.what());
  }
  return "a model with external weights can be saved only in its own folder";
}

template <class Source>
Loaded load_source(const Source& model, SessionOptions options, const Choice& choice,
                   const Settings& settings) {
  Provider provider = choice.provider();
  std::vector<LogLine> log;
  for (const auto& [name, reason, cause] : choice.skipped()) {
    const bool is_refused = cause == Choice::Skipped::Cause::Refused;
    log.push_back({is_refused, format("{} is skipped: {}", name, reason)});
  }

  constexpr std::string_view kNoFallback = "session.disable_cpu_ep_fallback";
  if (entry(settings.config, kNoFallback) == "1" && choice.in_use().size() == 1) {
    std::string causes;
    for (const LogLine& line : log) causes += "; " + line.message;
    fail(ErrorCode::Failed, "{} is set, and no GPU is in use{}", kNoFallback, causes);
  }

  if (!provider.precision) provider.precision = settings.precision;
  if (!provider.precision) provider.precision = default_precision(provider.device);
  options.precision = *provider.precision;
  options.device = provider.device;
  const std::string_view folder =
      entry(settings.config, "session.model_external_initializers_file_folder_path");
  if (!folder.empty()) options.data_folder = std::u8string(folder.begin(), folder.end());
  const Session session(model, options);

  log.insert(log.begin(), {false, format("ferrule {} runs {} on {}, as {}{}", version(),
                                         name_of(model), provider.device.description(),
                                         provider.name, rounding_at(options.precision))});
  for (const std::string& warning : session.warnings()) log.push_back({true, warning});
  if (!settings.optimized_model.empty()) {
    if (const std::string_view why = save_optimized(model, options, settings); !why.empty()) {
      log.push_back(
          {true, format("{} is not written: {}", display(settings.optimized_model), why)});
    }
  }
  return {session, provider, log};
}

}  // namespace

Loaded load(const fs::path& path, const SessionOptions& options, const Choice& choice,
            const Settings& settings) {
  return load_source(path, options, choice, settings);
}

Loaded load(Bytes bytes, const SessionOptions& options, const Choice& choice,
            const Settings& settings) {
  return load_source(bytes, options, choice, settings);
}

bool trims_after_run(const Entries& run_config) {
  return !entry(run_config, "memory.enable_memory_arena_shrinkage").empty();
}

}  // namespace ferrule::policy
