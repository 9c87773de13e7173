// Options of sessions, providers and runs.
#pragma once

#include <atomic>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ferrule/options.h"
#include "ort/calls.h"

namespace ferrule::ort {

using Entries = std::map<std::string, std::string, std::less<>>;

/// Throws for an empty key.
void set_entry(Entries& entries, Text key, Text value);

/// Null if there is no such key.
const std::string* find_entry(const Entries& entries, Text key);

OrtKeyValuePairs* make_pairs(const Entries& entries);

struct OrtProviderOptions {
  Entries entries;
};

/// What one of ONNX Runtime's execution providers stands for.
struct Provider {
  std::string name;
  Device device;
  Precision precision = Precision::Float32;
  void* stream = nullptr;  ///< The client's CUDA stream.
};

/// A device that can run, under the name of a provider that stands for it.
struct Offer {
  const char* provider;
  std::string device;  ///< Such as "cuda:1".
  std::string id;      ///< Such as "1". Empty for the CPU.
};

/// In ONNX Runtime's order of preference. Opens the GPUs' drivers.
std::vector<Offer> offers();

/// One thread may set it while others read or copy it.
struct Flag : std::atomic<bool> {
  Flag() : atomic(false) {}
  Flag(const Flag& other) : atomic(other.load()) {}
};

struct OrtSessionOptions {
  /// The first that was registered. It runs the whole model, so later ones have nothing to take.
  std::optional<Provider> provider;
  DevicePolicy policy = DevicePolicy::Default;

  SessionOptions engine;  ///< What a load starts from.

  bool optimize = true;
  int threads = 0;
  bool uses_env_threads = false;
  std::map<std::string, int64_t> sizes;  ///< Of named dynamic axes.
  std::optional<std::filesystem::path> profile_prefix;
  Entries config;
  Flag cancelled;

  std::string log_id;
  Severity log_level = Severity::Unset;
  LogFunction log_function = nullptr;
  void* log_user = nullptr;

  /// About what was asked for and will not be done. There is no log before there is a session.
  std::vector<std::string> warnings;

  // Kept only to be read back.
  int execution_mode = 0;
  bool memory_pattern = true;
};

/// The one that was registered, or else the one that the policy asks for.
Provider chosen_provider(const OrtSessionOptions& options);

/// Copies share `terminate`, so that a run can outlive the options that it was given.
struct OrtRunOptions {
  std::shared_ptr<std::atomic<bool>> terminate;
  std::string tag;
  Severity log_level = Severity::Unset;
  std::optional<std::filesystem::path> profile_prefix;

  // Kept only to be read back.
  int log_verbosity = 0;
  Entries config;
};

// ferrule sizes its arenas and shares packed weights by itself.
struct OrtArenaCfg {};
struct OrtPrepackedWeightsContainer {};

}  // namespace ferrule::ort
