// Fills the tables.
#include "ort/api.h"

#include <cstdio>

#include "ort/built_in_operators.h"
#include "ort/custom.h"
#include "ort/env.h"
#include "ort/guarded.h"
#include "ort/memory.h"
#include "ort/options.h"
#include "ort/session.h"
#include "ort/status.h"
#include "ort/type_info.h"
#include "ort/value.h"

namespace ferrule::ort {
namespace {

template <class Object>
void release(Object* object) noexcept {
  delete object;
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

const OrtApi& api_table() { return kApi; }

const OrtApiBase& api_base() { return kApiBase; }

}  // namespace ferrule::ort
