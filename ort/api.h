// The tables of functions, as clients see them.
#pragma once

#include "ort/calls.h"

namespace ferrule::ort {

/// What a client passes for a parameter of a CALL.
template <class Parameter>
struct Passed {
  using Type = Parameter;
};
template <class T>
struct Passed<T&> {
  using Type = T*;
};
template <>
struct Passed<Text> {
  using Type = const char*;
};
template <>
struct Passed<Path> {
  using Type = const PathChar*;
};

template <class... Parameters>
using Slot = OrtStatus* (*)(typename Passed<Parameters>::Type...);

// These ignore their arguments, which the caller removes in every 64-bit calling convention.
using RefusedSlot = OrtStatus* (*)();
using AbsentSlot = std::uintptr_t (*)();

struct OrtApi {
#define CALL(name, ...) Slot<__VA_ARGS__> name;
#define DIRECT(name, result, ...) result (*name)(__VA_ARGS__);
#define RELEASE(name, type) void (*name)(type*);
#define IGNORED(name, ...) Slot<__VA_ARGS__> name;
#define REFUSED(name) RefusedSlot name;
#define ABSENT(name) AbsentSlot name;
#include "ort/slots.inc"
};

struct OrtApiBase {
  const OrtApi* (*GetApi)(uint32_t version);
  const char* (*GetVersionString)();
};

const OrtApi& api_table();
const OrtApiBase& api_base();

struct OrtDmlApi {
  Slot<OrtSessionOptions&, int> SessionOptionsAppendExecutionProvider_DML;
  RefusedSlot SessionOptionsAppendExecutionProvider_DML1;
  RefusedSlot CreateGPUAllocationFromD3DResource;
  RefusedSlot FreeGPUAllocation;
  RefusedSlot GetD3D12ResourceFromAllocation;
  Slot<OrtSessionOptions&, const OrtDmlDeviceOptions&> SessionOptionsAppendExecutionProvider_DML2;
  RefusedSlot GetDMLDevice;
  RefusedSlot GetDMLCommandQueue;
};

}  // namespace ferrule::ort
