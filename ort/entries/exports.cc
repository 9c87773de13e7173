// What ONNX Runtime exports.
#include "ferrule/export.h"
#include "ort/guarded.h"

namespace ferrule::ort {

#if defined(_WIN32)
#define FERRULE_ORT_EXPORT extern "C"  // onnxruntime.def lists them.
#else
#define FERRULE_ORT_EXPORT extern "C" FERRULE_API
#endif

FERRULE_ORT_EXPORT const OrtApiBase* OrtGetApiBase() noexcept { return &api_base(); }

#define PROVIDER(name, function)                                                          \
  FERRULE_ORT_EXPORT OrtStatus* name(OrtSessionOptions* options, int argument) noexcept { \
    return kAppend<#name, function>(options, argument);                                   \
  }
#define NO_PROVIDER(name) \
  FERRULE_ORT_EXPORT OrtStatus* name() noexcept { return refused<#name>(); }

PROVIDER(OrtSessionOptionsAppendExecutionProvider_CPU, AppendCpu)
PROVIDER(OrtSessionOptionsAppendExecutionProvider_CUDA, AppendCuda)
PROVIDER(OrtSessionOptionsAppendExecutionProvider_Tensorrt, AppendTensorRt)
PROVIDER(OrtSessionOptionsAppendExecutionProvider_DML, AppendDml)

// A program that names one of these must still load, so that it can fall back.
NO_PROVIDER(OrtSessionOptionsAppendExecutionProviderEx_DML)
NO_PROVIDER(OrtSessionOptionsAppendExecutionProvider_Dnnl)
NO_PROVIDER(OrtSessionOptionsAppendExecutionProvider_MIGraphX)
NO_PROVIDER(OrtSessionOptionsAppendExecutionProvider_ROCM)

#undef PROVIDER
#undef NO_PROVIDER
#undef FERRULE_ORT_EXPORT

}  // namespace ferrule::ort
