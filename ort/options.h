// Options of sessions, providers and runs.
#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "ferrule/options.h"
#include "ferrule/policy.h"
#include "ort/calls.h"
#include "ort/custom.h"

namespace ferrule::ort {

using policy::Entries;

/// Throws for an empty key.
void set_entry(Entries& entries, Text key, Text value);

/// Null if there is no such key.
const std::string* find_entry(const Entries& entries, Text key);

OrtKeyValuePairs* make_pairs(const Entries& entries);

struct OrtProviderOptions {
  Entries entries;
};

/// One thread may set it while others read or copy it.
struct Flag : std::atomic<bool> {
  Flag() : atomic(false) {}
  Flag(const Flag& other) : atomic(other.load()) {}
};

struct OrtSessionOptions {
  policy::Choice providers;
  DevicePolicy selection = DevicePolicy::Default;

  SessionOptions engine;  ///< What a load starts from.
  std::vector<OrtCustomOpDomain> domains;
  policy::Settings settings;
  bool uses_env_threads = false;
  std::optional<std::filesystem::path> profile_prefix;
  Flag cancelled;

  std::string log_id;
  Severity log_level = Severity::Unset;
  LogFunction log_function = nullptr;
  void* log_user = nullptr;

  // Kept only to be read back.
  int execution_mode = 0;
  bool memory_pattern = true;
};

/// Copies share `terminate`, so that a run can outlive the options that it was given.
struct OrtRunOptions {
  std::shared_ptr<std::atomic<bool>> terminate;
  std::string tag;
  Severity log_level = Severity::Unset;
  std::optional<std::filesystem::path> profile_prefix;
  Entries config;

  int log_verbosity = 0;  ///< Kept only to be read back.
};

// ferrule sizes its arenas and shares packed weights by itself.
struct OrtArenaCfg {};
struct OrtPrepackedWeightsContainer {};

}  // namespace ferrule::ort
