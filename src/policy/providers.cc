// Execution providers, as names for ferrule's devices.
#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>

#include "base/errors.h"
#include "base/system.h"
#include "ferrule/policy.h"

namespace ferrule::policy {
namespace {

struct Kind {
  const char* name;
  std::string_view short_name;
  std::string_view platform;  ///< The name of its devices, up to the colon.
};

constexpr Kind kTensorRt = {"TensorrtExecutionProvider", "Tensorrt", "cuda"};
constexpr Kind kCuda = {"CUDAExecutionProvider", "CUDA", "cuda"};
constexpr Kind kDml = {"DmlExecutionProvider", "DML", "vulkan"};
constexpr Kind kCpu = {"CPUExecutionProvider", "CPU", "cpu"};
constexpr auto kKinds = std::to_array({kTensorRt, kCuda, kDml, kCpu});

std::string_view platform_of(std::string_view device) { return device.substr(0, device.find(':')); }

/// Null if ferrule has no provider of that name.
const Kind* kind_named(std::string_view name) {
  const auto found = std::ranges::find(kKinds, name, &Kind::name);
  return found != kKinds.end() ? &*found : nullptr;
}

std::optional<bool> switch_entry(const Entries& entries, std::string_view key) {
  const auto found = entries.find(key);
  if (found == entries.end()) return std::nullopt;
  const std::string& text = found->second;
  if (text == "1" || text == "true" || text == "True" || text == "TRUE") return true;
  if (text == "0" || text == "false" || text == "False" || text == "FALSE") return false;
  invalid("{}: expected 0 or 1, got \"{}\"", key, text);
}

std::optional<Precision> precision_in(const Entries& options) {
  if (switch_entry(options, "trt_fp16_enable").value_or(false)) return Precision::Float16;
  const std::optional<bool> tf32 = switch_entry(options, "use_tf32");
  if (!tf32) return std::nullopt;
  return *tf32 ? Precision::Tf32 : Precision::Float32;
}

std::string device_in(const Kind& kind, const Entries& options) {
  const auto id = options.find("device_id");
  // PyTorch numbers its default device None.
  if (id == options.end() || id->second == "None") return std::string(kind.platform);
  return format("{}:{}", kind.platform, number_entry(options, "device_id"));
}

/// Other options tune ONNX Runtime's own kernels and arenas, and mean nothing here.
Provider open_provider(std::string_view name, const Entries& options, bool isolate) {
  const Kind* const kind = kind_named(name);
  if (kind == nullptr) {
    unsupported("ferrule has no provider \"{}\"; it has {}, {}, {} and {}", name, kTensorRt.name,
                kCuda.name, kDml.name, kCpu.name);
  }
  Provider provider = {kind->name, Device::cpu()};
  if (kind->platform == kCpu.platform) return provider;
  if (kind->platform == kCuda.platform) {
    const auto stream = static_cast<std::uintptr_t>(number_entry(options, "user_compute_stream"));
    provider.stream = reinterpret_cast<void*>(stream);
    provider.precision = precision_in(options);
  }
  const std::string device = device_in(*kind, options);
  provider.device = isolate ? Session::isolated_device(device) : Device::open(device);
  return provider;
}

}  // namespace

std::uint64_t number_entry(const Entries& entries, std::string_view key) {
  const auto found = entries.find(key);
  if (found == entries.end()) return 0;
  const std::string& text = found->second;
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    invalid("{}: expected a number of 0 or more, got \"{}\"", key, text);
  }
  return number;
}

std::vector<const char*> all_providers() {
  std::vector<const char*> names(kKinds.size());
  std::ranges::transform(kKinds, names.begin(), &Kind::name);
  return names;
}

std::vector<const char*> available_providers() {
  std::vector<const char*> names;
  for (const Offer& offer : offers()) {
    if (names.empty() || names.back() != offer.provider) names.push_back(offer.provider);
  }
  return names;
}

std::vector<Offer> offers() {
  const std::vector<std::string> devices = Device::available();
  std::vector<Offer> found;
  for (const Kind& kind : kKinds) {
    for (const std::string& device : devices) {
      if (platform_of(device) != kind.platform) continue;
      const std::size_t number = std::min(kind.platform.size() + 1, device.size());
      found.push_back({kind.name, device, device.substr(number)});
    }
  }
  return found;
}

Entries tensorrt_defaults() {
  const std::string setting = environment("ORT_TENSORRT_FP16_ENABLE");
  if (std::strtol(setting.c_str(), nullptr, 10) == 0) return {};
  return {{"trt_fp16_enable", "1"}};
}

Choice::Choice(const Device& device) : provider_({kCpu.name, device}) {
  for (const Kind& kind : {kCuda, kDml}) {
    if (platform_of(device.name()) == kind.platform) provider_->name = kind.name;
  }
  note(provider_->name);
}

void Choice::require(std::string_view name, const Entries& options) {
  for (const Kind& kind : kKinds) {
    if (name == kind.short_name) name = kind.name;
  }
  try {
    const Provider provider = open_provider(name, options, isolate_);
    if (!provider_) provider_ = provider;
  } catch (const Error& error) {
    skipped_.push_back({std::string(name), error.what(), Skipped::Cause::Refused});
    throw;
  }
  note(name);
}

void Choice::prefer(std::string_view name, const Entries& options) {
  try {
    const bool has_defaults = name == kTensorRt.name && options.empty();
    if (!provider_) {
      provider_ = open_provider(name, has_defaults ? tensorrt_defaults() : options, isolate_);
    }
  } catch (const Error& error) {
    if (error.code() != ErrorCode::DeviceUnavailable && kind_named(name) != nullptr) throw;
    skipped_.push_back({std::string(name), error.what(), Skipped::Cause::Missing});
    return;
  }
  note(name);
}

void Choice::select(int device_policy) {
  constexpr int kPreferGpu = 3;
  constexpr int kMaxPerformance = 4;
  if (device_policy != kPreferGpu && device_policy != kMaxPerformance) return;
  for (const Kind& kind : {kCuda, kDml}) {
    if (provider_) return;
    prefer(kind.name, {});
    if (!provider_) skipped_.back().cause = Skipped::Cause::Passed;
  }
}

Provider Choice::provider() const {
  return provider_ ? *provider_ : Provider{kCpu.name, Device::cpu()};
}

std::vector<std::string> Choice::in_use() const {
  std::vector<std::string> names = gpu_providers_;
  names.emplace_back(kCpu.name);
  return names;
}

void Choice::note(std::string_view name) {
  if (name == kCpu.name) return;
  const Provider first = provider();
  const Kind* const kind = kind_named(name);
  if (kind != nullptr && kind->platform == platform_of(first.device.name())) {
    gpu_providers_.emplace_back(name);
  } else {
    const std::string reason = format("{} comes before it, and runs the whole model", first.name);
    skipped_.push_back({std::string(name), reason, Skipped::Cause::Passed});
  }
}

}  // namespace ferrule::policy
