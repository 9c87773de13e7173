// The numbers and layouts that clients of ONNX Runtime's C interface were compiled with.
// tests/clients/cpp/abi.cc holds them against the real header.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>

namespace ferrule::ort {

/// The newest release whose table is served. A client may ask for this one or any before it.
inline constexpr std::uint32_t kApiVersion = 32;
inline constexpr const char* kRelease = "1.32.0";

using PathChar = std::filesystem::path::value_type;

enum class StatusCode : int {
  Ok = 0,
  Fail = 1,
  InvalidArgument = 2,
  NoSuchFile = 3,
  InvalidProtobuf = 7,
  NotImplemented = 9,
  ProviderFailed = 11,
  LoadCancelled = 12,
};

enum class Severity : int { Unset = -1, Verbose, Info, Warning, Error, Fatal };

/// ONNX's numbers up to 23. See value.h for the rest.
enum class ElementType : int { UInt2 = 24, Int2, Float8E8M0 };

enum class ValueKind : int { Unknown = 0, Tensor = 1, Sequence = 2, Map = 3, Optional = 6 };
enum class OptimizationLevel : int { None = 0, Basic, Extended, Layout, All = 99 };
enum class DevicePolicy : int { Default = 0, PreferGpu = 3, MaxPerformance = 4 };
enum class AllocatorKind : int { Device = 0, Arena = 1 };
enum class MemoryUse : int { HostInput = -2, HostOutput = -1, Default = 0 };
enum class MemoryAccess : int { Default = 0, Host = 5 };
enum class DeviceKind : int { Cpu = 0, Gpu = 1 };
enum class Presence : int { Required = 0, Optional, Variadic };
enum class AttributeKind : int { Int = 1, Ints, Float, Floats, String, Strings };

// Clients hold these by pointer alone.
struct OrtApi;
struct OrtArenaCfg;
struct OrtCustomOpDomain;
struct OrtEnv;
struct OrtEpDevice;
struct OrtIoBinding;
struct OrtKernelContext;
struct OrtKernelInfo;
struct OrtKeyValuePairs;
struct OrtLogger;
struct OrtMemoryInfo;
struct OrtModelMetadata;
struct OrtOp;
struct OrtOpAttr;
struct OrtPrepackedWeightsContainer;
struct OrtProviderOptions;
struct OrtRunOptions;
struct OrtSession;
struct OrtSessionOptions;
struct OrtStatus;
struct OrtTensorTypeAndShapeInfo;
struct OrtThreadingOptions;
struct OrtTypeInfo;
struct OrtValue;

using LogFunction = void (*)(void* user, Severity severity, const char* category, const char* id,
                             const char* place, const char* message);
using RunCallback = void (*)(void* user, OrtValue** outputs, std::size_t count, OrtStatus* status);
using TaskFunction = void (*)(void* user, std::size_t index);
using AnyFunction = void (*)();

/// Clients call through this, and may make their own. Theirs may end after `Info`.
struct OrtAllocator {
  std::uint32_t version;
  void* (*Alloc)(OrtAllocator* self, std::size_t size);
  void (*Free)(OrtAllocator* self, void* block);
  const OrtMemoryInfo* (*Info)(const OrtAllocator* self);
  void* (*Reserve)(OrtAllocator* self, std::size_t size);
  AnyFunction GetStats;
  AnyFunction AllocOnStream;
  AnyFunction Shrink;
};

/// A client's, which ends with the members of its `version`. These are as many as are read.
struct OrtCustomOp {
  using Self = const OrtCustomOp*;

  std::uint32_t version;
  void* (*CreateKernel)(Self, const OrtApi*, const OrtKernelInfo*);
  const char* (*GetName)(Self);
  const char* (*GetExecutionProviderType)(Self);
  ElementType (*GetInputType)(Self, std::size_t index);
  std::size_t (*GetInputTypeCount)(Self);
  ElementType (*GetOutputType)(Self, std::size_t index);
  std::size_t (*GetOutputTypeCount)(Self);
  void (*KernelCompute)(void* kernel, OrtKernelContext*);
  void (*KernelDestroy)(void* kernel);
  Presence (*GetInputCharacteristic)(Self, std::size_t index);
  Presence (*GetOutputCharacteristic)(Self, std::size_t index);
  AnyFunction GetInputMemoryType;
  int (*GetVariadicInputMinArity)(Self);
  int (*GetVariadicInputHomogeneity)(Self);
  int (*GetVariadicOutputMinArity)(Self);
  int (*GetVariadicOutputHomogeneity)(Self);
  OrtStatus* (*CreateKernelV2)(Self, const OrtApi*, const OrtKernelInfo*, void** kernel);
  OrtStatus* (*KernelComputeV2)(void* kernel, OrtKernelContext*);
  AnyFunction InferOutputShapeFn;
  int (*GetStartVersion)(Self);
  int (*GetEndVersion)(Self);
};

struct OrtEnvCreationOptions {
  std::uint32_t version;
  Severity logging_severity_level;
  const char* log_id;
  LogFunction custom_logging_function;
  void* custom_logging_param;
  const OrtThreadingOptions* threading_options;
};

// Of these three, only as much as is read.

struct OrtCUDAProviderOptions {
  int device_id;
  int cudnn_conv_algo_search;
  std::size_t gpu_mem_limit;
  int arena_extend_strategy;
  int do_copy_in_default_stream;
  int has_user_compute_stream;
  void* user_compute_stream;
};

struct OrtTensorRTProviderOptions {
  int device_id;
  int has_user_compute_stream;
  void* user_compute_stream;
  int trt_max_partition_iterations;
  int trt_min_subgraph_size;
  std::size_t trt_max_workspace_size;
  int trt_fp16_enable;
};

struct OrtDmlDeviceOptions {
  static constexpr std::uint32_t kGpus = 1;
  int Preference;
  std::uint32_t Filter;
};

}  // namespace ferrule::ort
