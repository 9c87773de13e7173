#include "ort/options.h"

#include <algorithm>

#include "ort/env.h"
#include "ort/status.h"

namespace ferrule::ort {

void set_entry(Entries& entries, Text key, Text value) {
  if (key.empty()) invalid("the key is empty");
  entries[std::string(key)] = value;
}

const std::string* find_entry(const Entries& entries, Text key) {
  const auto found = entries.find(key);
  return found != entries.end() ? &found->second : nullptr;
}

void CreateSessionOptions(OrtSessionOptions*& out) { out = new OrtSessionOptions; }

void CloneSessionOptions(const OrtSessionOptions& options, OrtSessionOptions*& out) {
  out = new OrtSessionOptions(options);
}

void SetSessionGraphOptimizationLevel(OrtSessionOptions& options, OptimizationLevel level) {
  using enum OptimizationLevel;
  if ((level < None || level > Layout) && level != All) {
    invalid("expected a level of 0, 1, 2, 3 or 99, got ", static_cast<int>(level));
  }
  options.engine.optimize = level != None;
}

void SetIntraOpNumThreads(OrtSessionOptions& options, int threads) {
  options.engine.threads = std::max(threads, 0);  // Clients pass -1 for the default.
}

void DisablePerSessionThreads(OrtSessionOptions& options) { options.uses_env_threads = true; }

void SetOptimizedModelFilePath(OrtSessionOptions& options, Path path) {
  options.settings.optimized_model = path;
}

void AddFreeDimensionOverride(OrtSessionOptions& options, Text denotation, int64_t size) {
  options.engine.denoted_sizes[std::string(denotation)] = size;
}

void AddFreeDimensionOverrideByName(OrtSessionOptions& options, Text name, int64_t size) {
  if (size < 0) invalid("axis \"", name, "\": expected a size of 0 or more, got ", size);
  options.engine.axis_sizes[std::string(name)] = size;
}

void EnableProfiling(OrtSessionOptions& options, Path prefix) { options.profile_prefix = prefix; }

void DisableProfiling(OrtSessionOptions& options) { options.profile_prefix.reset(); }

void SessionOptionsSetLoadCancellationFlag(OrtSessionOptions& options, bool cancel) {
  options.cancelled.store(cancel);
}

void SetSessionLogId(OrtSessionOptions& options, Text id) { options.log_id = id; }

void SetSessionLogSeverityLevel(OrtSessionOptions& options, Severity level) {
  options.log_level = checked_severity(level);
}

void SetUserLoggingFunction(OrtSessionOptions& options, LogFunction function, void* user) {
  options.log_function = function;
  options.log_user = user;
}

void SetSessionExecutionMode(OrtSessionOptions& options, int mode) {
  if (mode != 0 && mode != 1) invalid("expected a mode of 0 or 1, got ", mode);
  options.execution_mode = mode;
}

void GetSessionExecutionMode(const OrtSessionOptions& options, int& out) {
  out = options.execution_mode;
}

void EnableMemPattern(OrtSessionOptions& options) { options.memory_pattern = true; }

void DisableMemPattern(OrtSessionOptions& options) { options.memory_pattern = false; }

void GetMemPatternEnabled(const OrtSessionOptions& options, int& out) {
  out = options.memory_pattern ? 1 : 0;
}

void AddSessionConfigEntry(OrtSessionOptions& options, Text key, Text value) {
  set_entry(options.settings.config, key, value);
}

void HasSessionConfigEntry(const OrtSessionOptions& options, Text key, int& out) {
  out = options.settings.config.contains(key) ? 1 : 0;
}

void GetSessionConfigEntry(const OrtSessionOptions& options, Text key, char* out, size_t& size) {
  const std::string* const value = find_entry(options.settings.config, key);
  if (value == nullptr) invalid("there is no entry \"", key, "\"");
  copy_out(*value, out, size);
}

void GetSessionOptionsConfigEntries(const OrtSessionOptions& options, OrtKeyValuePairs*& out) {
  out = make_pairs(options.settings.config);
}

void CreateArenaCfg(size_t, int, int, int, OrtArenaCfg*& out) { out = new OrtArenaCfg; }

void CreateArenaCfgV2(Names, const size_t*, size_t, OrtArenaCfg*& out) { out = new OrtArenaCfg; }

void CreatePrepackedWeightsContainer(OrtPrepackedWeightsContainer*& out) {
  out = new OrtPrepackedWeightsContainer;
}

void CreateRunOptions(OrtRunOptions*& out) {
  out = new OrtRunOptions{.terminate = std::make_shared<std::atomic<bool>>(false)};
}

void RunOptionsSetTerminate(OrtRunOptions& options) { *options.terminate = true; }

void RunOptionsUnsetTerminate(OrtRunOptions& options) { *options.terminate = false; }

void RunOptionsSetRunTag(OrtRunOptions& options, Text tag) { options.tag = tag; }

void RunOptionsGetRunTag(const OrtRunOptions& options, const char*& out) {
  out = options.tag.c_str();
}

void RunOptionsSetRunLogSeverityLevel(OrtRunOptions& options, Severity level) {
  options.log_level = checked_severity(level);
}

void RunOptionsGetRunLogSeverityLevel(const OrtRunOptions& options, Severity& out) {
  out = options.log_level;
}

void RunOptionsSetRunLogVerbosityLevel(OrtRunOptions& options, int level) {
  options.log_verbosity = level;
}

void RunOptionsGetRunLogVerbosityLevel(const OrtRunOptions& options, int& out) {
  out = options.log_verbosity;
}

void RunOptionsEnableProfiling(OrtRunOptions& options, Path prefix) {
  options.profile_prefix = prefix;
}

void RunOptionsDisableProfiling(OrtRunOptions& options) { options.profile_prefix.reset(); }

void AddRunConfigEntry(OrtRunOptions& options, Text key, Text value) {
  set_entry(options.config, key, value);
}

const char* GetRunConfigEntry(const OrtRunOptions* options, const char* key) noexcept {
  if (options == nullptr || key == nullptr) return nullptr;
  const std::string* const value = find_entry(options->config, key);
  return value != nullptr ? value->c_str() : nullptr;
}

}  // namespace ferrule::ort
