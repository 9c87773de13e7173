// The many calls that register an execution provider. Each opens its device. No other call opens a
// GPU's driver, except those that list or choose among them.
#include <algorithm>

#include "ort/memory.h"
#include "ort/options.h"
#include "ort/status.h"

namespace ferrule::ort {
namespace {

constexpr const char* kStreamKey = "user_compute_stream";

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

void SessionOptionsSetEpSelectionPolicy(OrtSessionOptions& options, DevicePolicy policy) {
  options.selection = policy;
}

void GetAvailableProviders(char**& out, int& count) {
  const std::vector<const char*> names = policy::available_providers();
  out = new char*[names.size()];
  std::ranges::transform(names, out, [](const char* name) { return const_cast<char*>(name); });
  count = static_cast<int>(names.size());
}

void ReleaseAvailableProviders(char** names, int /*count*/) { delete[] names; }

void SessionOptionsAppendExecutionProvider(OrtSessionOptions& options, Text name, Names keys,
                                           Names values, size_t count) {
  Entries entries;
  update_entries(entries, keys, values, count);
  options.providers.require(name, entries);
}

void AppendCpu(OrtSessionOptions& options, int /*use_arena*/) {
  options.providers.require("CPU", {});
}

void AppendCuda(OrtSessionOptions& options, int card) {
  options.providers.require("CUDA", card_entries(card));
}

void AppendTensorRt(OrtSessionOptions& options, int card) {
  // The one call that has no options, and so the one for which ONNX Runtime reads its variables.
  Entries entries = card_entries(card);
  entries.merge(policy::tensorrt_defaults());
  options.providers.require("Tensorrt", entries);
}

void AppendDml(OrtSessionOptions& options, int card) {
  options.providers.require("DML", card_entries(card));
}

void AppendDmlByKind(OrtSessionOptions& options, const OrtDmlDeviceOptions& wanted) {
  if ((wanted.Filter & OrtDmlDeviceOptions::kGpus) == 0) unsupported("ferrule runs on no NPU");
  AppendDml(options, 0);
}

void SessionOptionsAppendExecutionProvider_CUDA(OrtSessionOptions& options,
                                                const OrtCUDAProviderOptions& cuda) {
  const void* const stream = cuda.has_user_compute_stream != 0 ? cuda.user_compute_stream : nullptr;
  options.providers.require("CUDA", card_entries(cuda.device_id, stream));
}

void SessionOptionsAppendExecutionProvider_TensorRT(OrtSessionOptions& options,
                                                    const OrtTensorRTProviderOptions& trt) {
  const void* const stream = trt.has_user_compute_stream != 0 ? trt.user_compute_stream : nullptr;
  Entries entries = card_entries(trt.device_id, stream);
  if (trt.trt_fp16_enable != 0) entries["trt_fp16_enable"] = "1";
  options.providers.require("Tensorrt", entries);
}

void SessionOptionsAppendExecutionProvider_CUDA_V2(OrtSessionOptions& options,
                                                   const OrtProviderOptions& cuda) {
  options.providers.require("CUDA", cuda.entries);
}

void SessionOptionsAppendExecutionProvider_TensorRT_V2(OrtSessionOptions& options,
                                                       const OrtProviderOptions& trt) {
  options.providers.require("Tensorrt", trt.entries);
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
  const uint64_t address = policy::number_entry(options.entries, key);
  out = reinterpret_cast<void*>(static_cast<std::uintptr_t>(address));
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
