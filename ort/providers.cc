// Execution providers, as names for ferrule's devices. Registering one opens its device, so that a
// client hears of a failure while it can still fall back. No other call opens a GPU's driver,
// except those that list or choose among them.
#include <array>
#include <charconv>
#include <cstdlib>
#include <optional>

#include "ort/memory.h"
#include "ort/options.h"
#include "ort/status.h"

namespace ferrule::ort {
namespace {

struct ProviderKind {
  const char* name;
  Text short_name;
  Text device;  ///< How the names of its devices begin.
};

constexpr ProviderKind kTensorRt = {"TensorrtExecutionProvider", "Tensorrt", "cuda:"};
constexpr ProviderKind kCuda = {"CUDAExecutionProvider", "CUDA", "cuda:"};
constexpr ProviderKind kDml = {"DmlExecutionProvider", "DML", "vulkan:"};
constexpr ProviderKind kCpu = {"CPUExecutionProvider", "CPU", "cpu"};
constexpr std::array kProviders = {kTensorRt, kCuda, kDml, kCpu};

constexpr const char* kStreamKey = "user_compute_stream";

uint64_t number_entry(const Entries& entries, Text key) {
  const std::string* const text = find_entry(entries, key);
  if (text == nullptr) return 0;
  uint64_t number = 0;
  const char* const last = text->data() + text->size();
  const auto [end, error] = std::from_chars(text->data(), last, number);
  if (error != std::errc() || end != last) {
    invalid(key, ": expected a number of 0 or more, got \"", *text, "\"");
  }
  return number;
}

bool switch_entry(const Entries& entries, Text key, bool otherwise) {
  const std::string* const text = find_entry(entries, key);
  if (text == nullptr) return otherwise;
  if (*text == "1" || *text == "true" || *text == "True") return true;
  if (*text == "0" || *text == "false" || *text == "False") return false;
  invalid(key, ": expected 0 or 1, got \"", *text, "\"");
}

/// Whether the variable of the environment begins with a number other than 0.
bool is_switched_on(const char* variable) {
  const char* const setting = std::getenv(variable);
  return setting != nullptr && std::strtol(setting, nullptr, 10) != 0;
}

/// None if FERRULE_PRECISION is not set, or is empty.
std::optional<Precision> precision_of_environment() {
  const char* const setting = std::getenv("FERRULE_PRECISION");
  const Text name = setting != nullptr ? setting : "";
  if (name.empty()) return std::nullopt;
  if (name == "float32") return Precision::Float32;
  if (name == "tf32") return Precision::Tf32;
  if (name == "float16") return Precision::Float16;
  if (name == "fast") return Precision::Fast;
  invalid("FERRULE_PRECISION: expected float32, tf32, float16 or fast, got \"", name, "\"");
}

/// What the program asks for comes first, then the environment, then ONNX Runtime's default.
Precision precision_of(const ProviderKind& kind, const Entries& entries) {
  const std::optional<Precision> by_default = precision_of_environment();
  if (kind.device != kCuda.device) return by_default.value_or(Precision::Float32);
  if (switch_entry(entries, "trt_fp16_enable", false)) return Precision::Float16;
  if (!entries.contains("use_tf32")) return by_default.value_or(Precision::Tf32);
  return switch_entry(entries, "use_tf32", true) ? Precision::Tf32 : Precision::Float32;
}

/// Other keys tune ONNX Runtime's own kernels and arenas, and mean nothing here.
Provider open_provider(const ProviderKind& kind, const Entries& entries) {
  const Precision precision = precision_of(kind, entries);
  if (kind.device == kCpu.device) return {kind.name, Device::cpu(), precision};

  const std::string device = joined(kind.device, number_entry(entries, "device_id"));
  if (kind.device == kDml.device) return {kind.name, Device::open(device), precision};

  const auto stream = static_cast<std::uintptr_t>(number_entry(entries, kStreamKey));
  return {kind.name, Device::open(device), precision, reinterpret_cast<void*>(stream)};
}

void append_provider(OrtSessionOptions& options, const ProviderKind& kind, const Entries& entries) {
  const Provider provider = open_provider(kind, entries);
  if (!options.provider) options.provider = provider;
}

Entries card_entries(int card, const void* stream = nullptr) {
  return {{"device_id", joined(card)},
          {kStreamKey, joined(reinterpret_cast<std::uintptr_t>(stream))}};
}

void update_entries(Entries& entries, Names keys, Names values, size_t count) {
  pointers_to("keys", keys, count);
  pointers_to("values", values, count);
  for (size_t i = 0; i < count; ++i) set_entry(entries, keys[i], values[i]);
}

}  // namespace

std::vector<Offer> offers() {
  const std::vector<std::string> devices = Device::available();
  std::vector<Offer> found;
  for (const ProviderKind& kind : kProviders) {
    for (const std::string& device : devices) {
      if (!device.starts_with(kind.device)) continue;
      found.push_back({kind.name, device, device.substr(kind.device.size())});
    }
  }
  return found;
}

Provider chosen_provider(const OrtSessionOptions& options) {
  if (options.provider) return *options.provider;
  if (options.policy == DevicePolicy::PreferGpu || options.policy == DevicePolicy::MaxPerformance) {
    for (const Offer& offer : offers()) {
      for (const ProviderKind& kind : {kCuda, kDml}) {
        if (Text(offer.provider) == kind.name)
          return open_provider(kind, {{"device_id", offer.id}});
      }
    }
  }
  return open_provider(kCpu, {});
}

void SessionOptionsSetEpSelectionPolicy(OrtSessionOptions& options, DevicePolicy policy) {
  options.policy = policy;
}

void GetAvailableProviders(char**& out, int& count) {
  const std::vector<Offer> all = offers();
  out = new char*[all.size()];
  count = 0;
  for (const Offer& offer : all) {
    if (count == 0 || Text(out[count - 1]) != offer.provider) {
      out[count++] = const_cast<char*>(offer.provider);
    }
  }
}

void ReleaseAvailableProviders(char** names, int /*count*/) { delete[] names; }

void SessionOptionsAppendExecutionProvider(OrtSessionOptions& options, Text name, Names keys,
                                           Names values, size_t count) {
  Entries entries;
  update_entries(entries, keys, values, count);
  for (const ProviderKind& kind : kProviders) {
    if (name == kind.name || name == kind.short_name) {
      return append_provider(options, kind, entries);
    }
  }
  unsupported("ferrule has no provider \"", name, "\"; it has CPU, CUDA, Tensorrt and DML");
}

void AppendCpu(OrtSessionOptions& options, int /*use_arena*/) {
  append_provider(options, kCpu, {});
}

void AppendCuda(OrtSessionOptions& options, int card) {
  append_provider(options, kCuda, card_entries(card));
}

void AppendTensorRt(OrtSessionOptions& options, int card) {
  // The one call that has no options, and so the one for which ONNX Runtime reads its variables.
  Entries entries = card_entries(card);
  if (is_switched_on("ORT_TENSORRT_FP16_ENABLE")) entries["trt_fp16_enable"] = "1";
  append_provider(options, kTensorRt, entries);
}

void AppendDml(OrtSessionOptions& options, int card) {
  append_provider(options, kDml, card_entries(card));
}

void AppendDmlByKind(OrtSessionOptions& options, const OrtDmlDeviceOptions& wanted) {
  if ((wanted.Filter & OrtDmlDeviceOptions::kGpus) == 0) unsupported("ferrule runs on no NPU");
  AppendDml(options, 0);
}

void SessionOptionsAppendExecutionProvider_CUDA(OrtSessionOptions& options,
                                                const OrtCUDAProviderOptions& cuda) {
  const void* const stream = cuda.has_user_compute_stream != 0 ? cuda.user_compute_stream : nullptr;
  append_provider(options, kCuda, card_entries(cuda.device_id, stream));
}

void SessionOptionsAppendExecutionProvider_TensorRT(OrtSessionOptions& options,
                                                    const OrtTensorRTProviderOptions& trt) {
  const void* const stream = trt.has_user_compute_stream != 0 ? trt.user_compute_stream : nullptr;
  Entries entries = card_entries(trt.device_id, stream);
  if (trt.trt_fp16_enable != 0) entries["trt_fp16_enable"] = "1";
  append_provider(options, kTensorRt, entries);
}

void SessionOptionsAppendExecutionProvider_CUDA_V2(OrtSessionOptions& options,
                                                   const OrtProviderOptions& cuda) {
  append_provider(options, kCuda, cuda.entries);
}

void SessionOptionsAppendExecutionProvider_TensorRT_V2(OrtSessionOptions& options,
                                                       const OrtProviderOptions& trt) {
  append_provider(options, kTensorRt, trt.entries);
}

void CreateCUDAProviderOptions(OrtProviderOptions*& out) { out = new OrtProviderOptions; }

void UpdateCUDAProviderOptions(OrtProviderOptions& options, Names keys, Names values,
                               size_t count) {
  update_entries(options.entries, keys, values, count);
}

void UpdateCUDAProviderOptionsWithValue(OrtProviderOptions& options, Text key, void* value) {
  set_entry(options.entries, key, joined(reinterpret_cast<std::uintptr_t>(value)));
}

void GetCUDAProviderOptionsByName(const OrtProviderOptions& options, Text key, void*& out) {
  out = reinterpret_cast<void*>(static_cast<std::uintptr_t>(number_entry(options.entries, key)));
}

void GetCUDAProviderOptionsAsString(const OrtProviderOptions& options, OrtAllocator& allocator,
                                    char*& out) {
  std::string text;
  for (const auto& [key, value] : options.entries) {
    text += joined(text.empty() ? "" : ";", key, "=", value);
  }
  out = copy_text(allocator, text).release();
}

// TensorRT's options are the same object as CUDA's.

void CreateTensorRTProviderOptions(OrtProviderOptions*& out) { CreateCUDAProviderOptions(out); }

void UpdateTensorRTProviderOptions(OrtProviderOptions& options, Names keys, Names values,
                                   size_t count) {
  UpdateCUDAProviderOptions(options, keys, values, count);
}

void UpdateTensorRTProviderOptionsWithValue(OrtProviderOptions& options, Text key, void* value) {
  UpdateCUDAProviderOptionsWithValue(options, key, value);
}

void GetTensorRTProviderOptionsByName(const OrtProviderOptions& options, Text key, void*& out) {
  GetCUDAProviderOptionsByName(options, key, out);
}

void GetTensorRTProviderOptionsAsString(const OrtProviderOptions& options, OrtAllocator& allocator,
                                        char*& out) {
  GetCUDAProviderOptionsAsString(options, allocator, out);
}

}  // namespace ferrule::ort
