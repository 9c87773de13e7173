// The boundary: fills the tables, and exports what ONNX Runtime exports.
#include "ort/api.h"

#include <algorithm>
#include <cstdio>
#include <initializer_list>
#include <type_traits>

#include "ort/env.h"
#include "ort/memory.h"
#include "ort/options.h"
#include "ort/session.h"
#include "ort/status.h"
#include "ort/type_info.h"
#include "ort/value.h"

namespace ferrule::ort {
namespace {

/// A string literal as a template argument.
template <size_t N>
struct CallName {
  constexpr CallName(const char (&name)[N]) { std::copy_n(name, N, text); }
  char text[N];
};

template <class Parameter>
bool is_missing([[maybe_unused]] typename Passed<Parameter>::Type argument) {
  if constexpr (std::is_same_v<Parameter, decltype(argument)>) {
    return false;
  } else {
    return argument == nullptr;
  }
}

[[gnu::noinline]] void refuse_missing(std::initializer_list<bool> missing) {
  const auto* const first = std::ranges::find(missing, true);
  if (first != missing.end()) invalid("argument ", first - missing.begin() + 1, " is null");
}

template <class Parameter>
decltype(auto) received(typename Passed<Parameter>::Type argument) {
  if constexpr (std::is_reference_v<Parameter> && !std::is_same_v<Parameter, Path>) {
    return *argument;
  } else {
    return argument;
  }
}

/// No exception passes this.
template <CallName name, auto function, class... Parameters>
OrtStatus* guarded(typename Passed<Parameters>::Type... arguments) noexcept {
  try {
    refuse_missing({is_missing<Parameters>(arguments)...});
    if constexpr (!std::is_null_pointer_v<decltype(function)>) {
      function(received<Parameters>(arguments)...);
    }
    return nullptr;
  } catch (...) {
    return status_of_exception(name.text);
  }
}

template <class Object>
void release(Object* object) noexcept {
  delete object;
}

template <CallName name>
OrtStatus* refused() noexcept {
  return make_status(StatusCode::NotImplemented,
                     {name.text, ": ferrule, which stands in for ONNX Runtime, does not have it"});
}

std::uintptr_t absent() noexcept { return 0; }

constexpr OrtApi kApi = {
#define CALL(name, ...) guarded<#name, name, __VA_ARGS__>,
#define DIRECT(name, ...) name,
#define RELEASE(name, type) release<type>,
#define IGNORED(name, ...) guarded<#name, nullptr, __VA_ARGS__>,
#define REFUSED(name) refused<#name>,
#define ABSENT(name) absent,
#include "ort/slots.inc"
};

template <CallName name, auto function>
constexpr auto kAppend = guarded<name, function, OrtSessionOptions&, int>;

constexpr OrtDmlApi kDmlApi = {
    kAppend<"SessionOptionsAppendExecutionProvider_DML", AppendDml>,
    refused<"SessionOptionsAppendExecutionProvider_DML1">,
    refused<"CreateGPUAllocationFromD3DResource">,
    refused<"FreeGPUAllocation">,
    refused<"GetD3D12ResourceFromAllocation">,
    guarded<"SessionOptionsAppendExecutionProvider_DML2", AppendDmlByKind, OrtSessionOptions&,
            const OrtDmlDeviceOptions&>,
    refused<"GetDMLDevice">,
    refused<"GetDMLCommandQueue">,
};

const OrtApi* api_of_version(uint32_t version) noexcept {
  if (version >= 1 && version <= kApiVersion) return &kApi;
  // There is no status to say it with, and most clients go on to use the null.
  std::fprintf(stderr, "ferrule serves versions 1 to %u of ONNX Runtime's C interface, not %u\n",
               kApiVersion, version);
  return nullptr;
}

constexpr OrtApiBase kApiBase = {api_of_version, [] { return kRelease; }};

}  // namespace

const char* GetBuildInfoString() noexcept { return "ferrule " FERRULE_VERSION; }

void GetExecutionProviderApi(Text provider, uint32_t /*version*/, const void*& out) {
  out = nullptr;
  if (provider != "DML") invalid(R"(expected the provider "DML", got ")", provider, "\"");
  out = &kDmlApi;
}

#if defined(_WIN32)
#define FERRULE_ORT_EXPORT extern "C"  // onnxruntime.def lists them.
#else
#define FERRULE_ORT_EXPORT extern "C" FERRULE_API
#endif

FERRULE_ORT_EXPORT const OrtApiBase* OrtGetApiBase() noexcept { return &kApiBase; }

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
