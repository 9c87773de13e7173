// What a custom operator's kernel may ask of its node, and of a run.
#include <algorithm>

#include "ort/custom.h"
#include "ort/env.h"
#include "ort/options.h"
#include "ort/status.h"
#include "ort/type_info.h"

namespace ferrule::ort {

/// A kernel's warnings and errors go to standard error.
struct OrtLogger {
  Severity level;
};

namespace {

constexpr OrtLogger kKernelLogger = {Severity::Warning};

template <class T>
const T& attribute_of(const OrtKernelInfo& info, Text name) {
  const auto found = info.node.attributes.find(name);
  if (found == info.node.attributes.end()) {
    throw Failure(StatusCode::Fail, joined("the node has no attribute \"", name, "\""));
  }
  const T* const value = std::get_if<T>(&found->second);
  if (value != nullptr) return *value;
  throw Failure(StatusCode::Fail, joined("attribute \"", name, "\" has another type"));
}

void expect_host(const OrtMemoryInfo& memory) {
  if (memory.place != Place::Host) unsupported("custom operators run on the CPU");
}

}  // namespace

void KernelInfoGetAttribute_float(const OrtKernelInfo& info, Text name, float& out) {
  out = attribute_of<float>(info, name);
}

void KernelInfoGetAttribute_int64(const OrtKernelInfo& info, Text name, int64_t& out) {
  out = attribute_of<int64_t>(info, name);
}

void KernelInfoGetAttribute_string(const OrtKernelInfo& info, Text name, char* out, size_t& size) {
  copy_out(attribute_of<std::string>(info, name), out, size);
}

void KernelInfoGetAttributeArray_float(const OrtKernelInfo& info, Text name, float* out,
                                       size_t& size) {
  copy_out(std::span(attribute_of<std::vector<float>>(info, name)), out, size);
}

void KernelInfoGetAttributeArray_int64(const OrtKernelInfo& info, Text name, int64_t* out,
                                       size_t& size) {
  copy_out(std::span(attribute_of<std::vector<int64_t>>(info, name)), out, size);
}

void KernelInfoGetAttribute_tensor(const OrtKernelInfo& info, Text name, OrtAllocator& allocator,
                                   OrtValue*& out) {
  out = new OrtValue(copy_to(memory_of(allocator), attribute_of<Tensor>(info, name)));
}

void KernelInfoGetConstantInput_tensor(const OrtKernelInfo& info, size_t index, int& is_constant,
                                       const OrtValue*& out) {
  const OrtValue& weight = item_at(info.weights, index);
  is_constant = weight.has_value() ? 1 : 0;
  out = weight.has_value() ? &weight : nullptr;
}

void KernelInfo_GetInputCount(const OrtKernelInfo& info, size_t& out) {
  out = info.node.inputs.size();
}

void KernelInfo_GetOutputCount(const OrtKernelInfo& info, size_t& out) {
  out = info.node.outputs.size();
}

void KernelInfo_GetInputName(const OrtKernelInfo& info, size_t index, char* out, size_t& size) {
  copy_out(item_at(info.node.inputs, index).name, out, size);
}

void KernelInfo_GetOutputName(const OrtKernelInfo& info, size_t index, char* out, size_t& size) {
  copy_out(item_at(info.node.outputs, index).name, out, size);
}

void KernelInfo_GetInputTypeInfo(const OrtKernelInfo& info, size_t index, OrtTypeInfo*& out) {
  out = new OrtTypeInfo(item_at(info.node.inputs, index));
}

void KernelInfo_GetOutputTypeInfo(const OrtKernelInfo& info, size_t index, OrtTypeInfo*& out) {
  const TensorInfo& output = item_at(info.node.outputs, index);
  out = new OrtTypeInfo({output.name, output.type, info.node.declared_outputs[index].shape});
}

void KernelInfo_GetNodeName(const OrtKernelInfo& info, char* out, size_t& size) {
  copy_out(info.node.name, out, size);
}

void KernelInfo_GetOperatorDomain(const OrtKernelInfo& info, char* out, size_t& size) {
  copy_out(info.domain, out, size);
}

void KernelInfo_GetOperatorType(const OrtKernelInfo& info, char* out, size_t& size) {
  copy_out(info.type, out, size);
}

void KernelInfo_GetOperatorSinceVersion(const OrtKernelInfo& info, int& out) {
  out = info.since_version;
}

void CopyKernelInfo(const OrtKernelInfo& info, OrtKernelInfo*& out) {
  out = new OrtKernelInfo(info);
}

void KernelInfoGetAllocator(const OrtKernelInfo& /*info*/, MemoryUse /*use*/, OrtAllocator*& out) {
  GetAllocatorWithDefaultOptions(out);
}

void KernelInfo_GetLogger(const OrtKernelInfo& /*info*/, const OrtLogger*& out) {
  out = &kKernelLogger;
}

void KernelContext_GetLogger(const OrtKernelContext& /*context*/, const OrtLogger*& out) {
  out = &kKernelLogger;
}

void Logger_GetLoggingSeverityLevel(const OrtLogger& logger, Severity& out) { out = logger.level; }

void Logger_LogMessage(const OrtLogger& logger, Severity severity, Text message,
                       const PathChar* /*file*/, int /*line*/, const char* /*function*/) {
  Log(nullptr, nullptr, logger.level)
      .write(checked_severity(severity), Severity::Unset, "custom operator", std::string(message));
}

void KernelContext_GetInputCount(const OrtKernelContext& context, size_t& out) {
  out = context.inputs.size();
}

void KernelContext_GetOutputCount(const OrtKernelContext& context, size_t& out) {
  out = context.info.node.outputs.size();
}

void KernelContext_GetInput(const OrtKernelContext& context, size_t index, const OrtValue*& out) {
  const bool is_given = index < context.inputs.size() && context.inputs[index].has_value();
  out = is_given ? &context.inputs[index] : nullptr;
}

void KernelContext_GetOutput(OrtKernelContext& context, size_t index, const int64_t* sizes,
                             size_t rank, OrtValue*& out) {
  out = nullptr;
  if (index >= context.outputs.size() || !context.outputs[index].is_tensor()) return;
  OrtValue& output = context.outputs[index];
  const std::span given = array_of("sizes", sizes, rank);
  const Shape shape(given.begin(), given.end());
  if (!output.numbers && !output.strings) {
    // Zeros, so that what a kernel leaves unwritten shows nothing of other runs.
    output = to_value(Tensor(output.type, shape));
  } else if (output.shape != shape) {
    invalid("output ", index, " is ", describe_value(output.type, output.shape), " already");
  }
  out = &output;
}

void KernelContext_GetAllocator(const OrtKernelContext& /*context*/, const OrtMemoryInfo& memory,
                                OrtAllocator*& out) {
  expect_host(memory);
  GetAllocatorWithDefaultOptions(out);
}

void KernelContext_GetScratchBuffer(const OrtKernelContext& context, const OrtMemoryInfo& memory,
                                    size_t size, void*& out) {
  OrtAllocator* allocator = nullptr;
  KernelContext_GetAllocator(context, memory, allocator);
  AllocatorAlloc(*allocator, size, out);
}

void KernelContext_GetGPUComputeStream(const OrtKernelContext& /*context*/, void*& out) {
  out = nullptr;
}

void KernelContext_ParallelFor(const OrtKernelContext& context, TaskFunction task, size_t count,
                               size_t /*batches*/, void* user) {
  if (task == nullptr) invalid("the function is null");
  context.info.node.parallel_for(static_cast<int64_t>(count), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) task(user, static_cast<size_t>(i));
  });
}

}  // namespace ferrule::ort
