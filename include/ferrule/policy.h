// What ONNX Runtime's providers, config entries and profiles mean on ferrule. Its C interface and
// the Python package both load through this. Other programs need only `Session`.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/export.h"
#include "ferrule/options.h"
#include "ferrule/session.h"

namespace ferrule::policy {

using Entries = std::map<std::string, std::string, std::less<>>;

/// 0 if there is no such key. Throws InvalidArgument for a value that is no number.
FERRULE_API std::uint64_t number_entry(const Entries& entries, std::string_view key);

/// A device that can run, under the name of a provider that stands for it.
struct Offer {
  const char* provider;
  std::string device;  ///< Such as "cuda:1".
  std::string id;      ///< Such as "1". Empty for the CPU.
};

// These lists are in ONNX Runtime's order of preference. The last two load the GPUs' drivers.
FERRULE_API std::vector<const char*> all_providers();
FERRULE_API std::vector<const char*> available_providers();
FERRULE_API std::vector<Offer> offers();

/// The options that TensorRT takes from the environment when it is given none.
FERRULE_API Entries tensorrt_defaults();

/// What one of ONNX Runtime's execution providers stands for.
struct Provider {
  std::string name;
  Device device;
  std::optional<Precision> precision = {};  ///< If its options say.
  void* stream = nullptr;                   ///< The client's CUDA stream.
};

/// The providers that a program names, the preferred first. The first that is there runs the whole
/// model, and otherwise the CPU does.
class FERRULE_API Choice {
 public:
  struct Skipped {
    enum class Cause {
      Passed,   ///< Another comes first, or only a selection policy asked for it.
      Missing,  ///< `prefer` did not find it.
      Refused,  ///< `require` threw.
    };

    std::string provider;
    std::string reason;
    Cause cause;
  };

  /// With `isolate`, only workers load a GPU's driver.
  explicit Choice(bool isolate = false) : isolate_(isolate) {}

  /// The provider that stands for `device`.
  explicit Choice(const Device& device);

  /// Opens the provider or throws, so that a client hears of a failure while it can still fall
  /// back. It also takes a short name, such as "CUDA".
  void require(std::string_view name, const Entries& options);

  /// Opens the provider unless an earlier one is there. Throws only for malformed options.
  void prefer(std::string_view name, const Entries& options);

  /// Follows an OrtExecutionProviderDevicePolicy, unless a provider is there.
  void select(int device_policy);

  Provider provider() const;

  /// The providers of the chosen kind of device, and then the CPU.
  std::vector<std::string> in_use() const;

  const std::vector<Skipped>& skipped() const { return skipped_; }

 private:
  /// Lists a provider as in use or as passed, once the first is known.
  void note(std::string_view name);

  bool isolate_ = false;
  std::optional<Provider> provider_;
  std::vector<std::string> gpu_providers_;
  std::vector<Skipped> skipped_;
};

/// What a load takes beside the engine's own options.
struct Settings {
  Entries config = {};

  /// The provider's options come first, then this, then FERRULE_PRECISION, and then ONNX Runtime's
  /// default: TF32 on CUDA, and float32 elsewhere.
  std::optional<Precision> precision = {};

  /// Gets a copy of the model as it came. Programs load that next time, and ferrule optimises at
  /// every load.
  std::filesystem::path optimized_model = {};
};

struct LogLine {
  bool is_warning;  ///< Or else it only informs.
  std::string message;
};

struct Loaded {
  Session session;
  Provider provider;  ///< With the precision that was settled on.
  std::vector<LogLine> log;
};

/// The device and the precision in `options` are not read.
FERRULE_API Loaded load(const std::filesystem::path& path, const SessionOptions& options,
                        const Choice& choice, const Settings& settings);
FERRULE_API Loaded load(std::span<const std::byte> bytes, const SessionOptions& options,
                        const Choice& choice, const Settings& settings);

/// Whether a run's config entries ask for `Session::trim` after it.
FERRULE_API bool trims_after_run(const Entries& run_config);

/// Collects runs for a file in the Trace Event format, which Perfetto reads. Safe to use from any
/// number of threads.
class FERRULE_API Profile {
 public:
  using Clock = std::chrono::steady_clock;

  /// The file is named `prefix`, the time, and ".json".
  explicit Profile(const std::filesystem::path& prefix);

  /// When it began, in nanoseconds since 1970.
  std::uint64_t start() const;

  /// A load that began with the profile and has just ended.
  void add_load();

  /// A run that began at `began` and has just ended.
  void add_run(Clock::time_point began, std::span<const StepProfile> steps,
               std::string_view provider);

  /// Writes the file and returns its name. Later runs are dropped, and later calls return an empty
  /// name.
  std::filesystem::path end();

 private:
  void add(const std::string& events);

  const std::chrono::system_clock::time_point date_ = std::chrono::system_clock::now();
  const Clock::time_point began_ = Clock::now();
  const std::filesystem::path stem_;
  const std::filesystem::path absolute_stem_;  // The program may change its folder meanwhile.

  std::mutex mutex_;
  std::string events_;
  bool ended_ = false;
};

/// One run's steps on `device`, as a trace with the events that a Profile has for them.
FERRULE_API std::string trace_json(std::span<const StepProfile> steps, const Device& device);

}  // namespace ferrule::policy
