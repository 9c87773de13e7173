// IoBinding: a request that is built a value at a time, and keeps the results of its last run.
#include <algorithm>
#include <mutex>
#include <utility>

#include "ort/run.h"
#include "ort/status.h"

namespace ferrule::ort {

struct OrtIoBinding {
  ~OrtIoBinding() {
    request = {};
    if (const std::shared_ptr<SpareStagings> open = spares.lock()) open->keep(std::move(staging));
  }

  const Device device;
  const std::weak_ptr<SpareStagings> spares;
  std::unique_ptr<Staging> staging;

  // A run takes the binding as a constant.
  mutable std::mutex mutex;
  Request request;
  mutable std::map<std::string, OrtValue> results;
};

namespace {

/// A name that is bound again keeps its position.
void bind_output(OrtIoBinding& binding, Text name, OrtValue target) {
  const std::scoped_lock lock(binding.mutex);
  std::vector<Output>& outputs = binding.request.outputs;
  const auto found = std::ranges::find(outputs, name, &Output::name);
  Output& output =
      found != outputs.end() ? *found : outputs.emplace_back(Output{std::string(name)});
  output.target = std::move(target);
  binding.results.erase(output.name);
}

}  // namespace

void CreateIoBinding(OrtSession& session, OrtIoBinding*& out) {
  const Model& model = *session.model;
  out =
      new OrtIoBinding{model.provider.device, model.stagings, model.stagings->take(model.session)};
}

void ReleaseIoBinding(OrtIoBinding* binding) noexcept { delete binding; }

void BindInput(OrtIoBinding& binding, Text name, const OrtValue& value) {
  // ONNX Runtime copies a host's tensor to a GPU now, so clients reuse its memory before they run.
  const bool copied = value.has_numbers() && value.memory.device == DeviceKind::Cpu &&
                      binding.device.name() != "cpu";
  const std::string key(name);
  const std::scoped_lock lock(binding.mutex);
  binding.request.inputs.erase(key);  // First, so that the copy can have its memory.
  binding.request.inputs.emplace(key, copied ? binding.staging->copy(name, value) : value);
}

// A client may have filled its inputs, or still be reading its outputs, on any stream.

void SynchronizeBoundInputs(OrtIoBinding& binding) { binding.device.synchronize(); }

void SynchronizeBoundOutputs(OrtIoBinding& binding) { binding.device.synchronize(); }

void BindOutput(OrtIoBinding& binding, Text name, const OrtValue& value) {
  bind_output(binding, name, value);
}

void BindOutputToDevice(OrtIoBinding& binding, Text name, const OrtMemoryInfo& memory) {
  // As in ONNX Runtime, a client whose provider failed to register gets the output on the host.
  bind_output(binding, name, {.memory = has_memory(binding.device, memory) ? memory : kHostMemory});
}

void ClearBoundInputs(OrtIoBinding* binding) noexcept {
  if (binding == nullptr) return;
  const std::scoped_lock lock(binding->mutex);
  binding->request.inputs.clear();
}

void ClearBoundOutputs(OrtIoBinding* binding) noexcept {
  if (binding == nullptr) return;
  const std::scoped_lock lock(binding->mutex);
  binding->request.outputs.clear();
  binding->results.clear();
}

void RunWithBinding(OrtSession& session, const OrtRunOptions* options,
                    const OrtIoBinding& binding) {
  const std::shared_ptr<const Model> model = session.model;
  std::unique_lock lock(binding.mutex);
  const Request request = binding.request;
  lock.unlock();
  std::vector<OrtValue> values = run_request(*model, request, options);
  lock.lock();
  for (size_t i = 0; i < values.size(); ++i) {
    binding.results[request.outputs[i].name] = std::move(values[i]);
  }
}

void GetBoundOutputNames(const OrtIoBinding& binding, OrtAllocator& allocator, char*& names,
                         size_t*& sizes, size_t& count) {
  const std::scoped_lock lock(binding.mutex);
  const std::vector<Output>& outputs = binding.request.outputs;
  ClientArray<size_t> lengths = client_array<size_t>(allocator, outputs.size());
  std::string all;
  for (size_t i = 0; i < outputs.size(); ++i) {
    lengths[i] = outputs[i].name.size();
    all += outputs[i].name;
  }
  names = outputs.empty() ? nullptr : copy_text(allocator, all).release();
  sizes = lengths.release();
  count = outputs.size();
}

void GetBoundOutputValues(const OrtIoBinding& binding, OrtAllocator& allocator, OrtValue**& out,
                          size_t& count) {
  const std::scoped_lock lock(binding.mutex);
  std::vector<std::unique_ptr<OrtValue>> values;
  for (const Output& output : binding.request.outputs) {
    const auto result = binding.results.find(output.name);
    values.push_back(std::make_unique<OrtValue>(result != binding.results.end() ? result->second
                                                                                : output.target));
  }
  out = client_array<OrtValue*>(allocator, values.size()).release();
  count = 0;
  for (std::unique_ptr<OrtValue>& value : values) out[count++] = value.release();
}

}  // namespace ferrule::ort
