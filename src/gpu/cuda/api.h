#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// The part of NVIDIA's driver API that ferrule uses, as of CUDA 12.0. It is declared here so that
// building needs no toolkit, and a test holds every line of it against cuda.h.

struct CUctx_st;
struct CUmod_st;
struct CUfunc_st;
struct CUkern_st;
struct CUarray_st;
struct CUstream_st;
struct CUevent_st;
struct CUgraph_st;
struct CUgraphNode_st;
struct CUgraphExec_st;

namespace ferrule::gpu::cuda {

/// As the driver counts: 1000 for each major version, and 10 for each minor one.
inline constexpr int kOldestDriver = 12000;
inline constexpr int kDriverForEarlyEdges = 12030;
inline constexpr int kOldestDriverForPtx = 12080;  ///< That of the NVRTC which wrote it.

using Address = unsigned long long;

enum class Result : unsigned {
  Success = 0,
  InvalidValue = 1,
  OutOfMemory = 2,
  Deinitialized = 4,
  StubLibrary = 34,
  DeviceUnavailable = 46,
  NoDevice = 100,
  EccUncorrectable = 214,
  NvlinkUncorrectable = 220,
  Contained = 226,
  InvalidHandle = 400,
  NotReady = 600,
  IllegalAddress = 700,
  LaunchTimeout = 702,
  ContextIsDestroyed = 709,
  Assert = 710,
  HardwareStackError = 714,
  IllegalInstruction = 715,
  MisalignedAddress = 716,
  InvalidAddressSpace = 717,
  InvalidPc = 718,
  LaunchFailed = 719,
  TensorMemoryLeak = 721,
  SystemDriverMismatch = 803,
  MpsClientTerminated = 810,
  StreamCaptureImplicit = 906,
  ExternalDevice = 911,
};

enum class Attribute : unsigned {
  MaxGridX = 5,
  MaxGridY = 6,
  MaxGridZ = 7,
  Multiprocessors = 16,
  Integrated = 18,
  ComputeMode = 20,
  CapabilityMajor = 75,
  CapabilityMinor = 76,
  SharedBytesPerBlock = 97,
};
inline constexpr int kComputeModeProhibited = 2;

enum class PointerAttribute : unsigned {
  MemoryType = 2,
  DeviceOrdinal = 9,
  RangeStart = 11,
  RangeSize = 12,
  Mapped = 13,
};

enum class FunctionAttribute : unsigned { MaxDynamicSharedBytes = 8 };
enum class MemoryType : unsigned { Host = 1, Device = 2 };
enum class CaptureMode : unsigned { Relaxed = 2 };
enum class CaptureStatus : unsigned { None = 0 };
inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventDisableTiming = 2;

/// CUDA_KERNEL_NODE_PARAMS_v2.
struct KernelNode {
  CUfunc_st* function = nullptr;
  unsigned grid[3] = {};
  unsigned block[3] = {};
  unsigned shared_bytes = 0;
  void** arguments = nullptr;
  void** extra = nullptr;
  CUkern_st* kernel = nullptr;
  CUctx_st* context = nullptr;
};

/// CUgraphEdgeData, for an edge after which a kernel may start once the one before it has said so.
struct EarlyEdge {
  unsigned char from_port = 1;
  unsigned char to_port = 0;
  unsigned char type = 1;
  unsigned char reserved[5] = {};
};

/// CUDA_MEMCPY3D_v2.
struct CopyNode {
  struct Side {
    std::size_t x = 0, y = 0, z = 0, level = 0;
    MemoryType type = {};
    void* host = nullptr;
    Address device = 0;
    CUarray_st* array = nullptr;
    void* reserved = nullptr;
    std::size_t pitch = 0, height = 0;
  };

  Side from;
  Side to;
  std::size_t width = 0, height = 0, depth = 0;
};

/// Each function's name, the suffix of its symbol, and its parameters.
#define FERRULE_CUDA_FUNCTIONS(X)                                                                  \
  X(cuInit, , unsigned)                                                                            \
  X(cuDriverGetVersion, , int*)                                                                    \
  X(cuGetErrorName, , Result, const char**)                                                        \
  X(cuGetErrorString, , Result, const char**)                                                      \
  X(cuDeviceGetCount, , int*)                                                                      \
  X(cuDeviceGet, , int*, int)                                                                      \
  X(cuDeviceGetName, , char*, int, int)                                                            \
  X(cuDeviceGetAttribute, , int*, Attribute, int)                                                  \
  X(cuDeviceTotalMem, _v2, std::size_t*, int)                                                      \
  X(cuDevicePrimaryCtxRetain, , CUctx_st**, int)                                                   \
  X(cuDevicePrimaryCtxRelease, _v2, int)                                                           \
  X(cuCtxPushCurrent, _v2, CUctx_st*)                                                              \
  X(cuCtxPopCurrent, _v2, CUctx_st**)                                                              \
  X(cuCtxGetDevice, , int*)                                                                        \
  X(cuCtxSynchronize, , )                                                                          \
  X(cuThreadExchangeStreamCaptureMode, , CaptureMode*)                                             \
  X(cuModuleLoadData, , CUmod_st**, const void*)                                                   \
  X(cuModuleGetFunction, , CUfunc_st**, CUmod_st*, const char*)                                    \
  X(cuFuncSetAttribute, , CUfunc_st*, FunctionAttribute, int)                                      \
  X(cuModuleUnload, , CUmod_st*)                                                                   \
  X(cuMemGetInfo, _v2, std::size_t*, std::size_t*)                                                 \
  X(cuMemAlloc, _v2, Address*, std::size_t)                                                        \
  X(cuMemFree, _v2, Address)                                                                       \
  X(cuMemHostAlloc, , void**, std::size_t, unsigned)                                               \
  X(cuMemFreeHost, , void*)                                                                        \
  X(cuMemHostRegister, _v2, void*, std::size_t, unsigned)                                          \
  X(cuMemHostUnregister, , void*)                                                                  \
  X(cuPointerGetAttributes, , unsigned, PointerAttribute*, void**, Address)                        \
  X(cuMemcpyHtoDAsync, _v2, Address, const void*, std::size_t, CUstream_st*)                       \
  X(cuMemcpyDtoHAsync, _v2, void*, Address, std::size_t, CUstream_st*)                             \
  X(cuMemcpyDtoDAsync, _v2, Address, Address, std::size_t, CUstream_st*)                           \
  X(cuLaunchKernel, , CUfunc_st*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,      \
    unsigned, CUstream_st*, void**, void**)                                                        \
  X(cuStreamCreate, , CUstream_st**, unsigned)                                                     \
  X(cuStreamQuery, , CUstream_st*)                                                                 \
  X(cuStreamSynchronize, , CUstream_st*)                                                           \
  X(cuStreamIsCapturing, , CUstream_st*, CaptureStatus*)                                           \
  X(cuStreamDestroy, _v2, CUstream_st*)                                                            \
  X(cuEventCreate, , CUevent_st**, unsigned)                                                       \
  X(cuEventRecord, , CUevent_st*, CUstream_st*)                                                    \
  X(cuEventQuery, , CUevent_st*)                                                                   \
  X(cuEventElapsedTime, , float*, CUevent_st*, CUevent_st*)                                        \
  X(cuEventDestroy, _v2, CUevent_st*)                                                              \
  X(cuGraphCreate, , CUgraph_st**, unsigned)                                                       \
  X(cuGraphAddKernelNode, _v2, CUgraphNode_st**, CUgraph_st*, CUgraphNode_st* const*, std::size_t, \
    const KernelNode*)                                                                             \
  X(cuGraphAddMemcpyNode, , CUgraphNode_st**, CUgraph_st*, CUgraphNode_st* const*, std::size_t,    \
    const CopyNode*, CUctx_st*)                                                                    \
  X(cuGraphAddEventRecordNode, , CUgraphNode_st**, CUgraph_st*, CUgraphNode_st* const*,            \
    std::size_t, CUevent_st*)                                                                      \
  X(cuGraphInstantiateWithFlags, , CUgraphExec_st**, CUgraph_st*, unsigned long long)              \
  X(cuGraphLaunch, , CUgraphExec_st*, CUstream_st*)                                                \
  X(cuGraphExecDestroy, , CUgraphExec_st*)                                                         \
  X(cuGraphDestroy, , CUgraph_st*)

/// The same for those that came with kDriverForEarlyEdges. An older driver leaves them null.
#define FERRULE_CUDA_LATER_FUNCTIONS(X)                                                       \
  X(cuGraphAddDependencies_v2, , CUgraph_st*, CUgraphNode_st* const*, CUgraphNode_st* const*, \
    const EarlyEdge*, std::size_t)

/// A function of the driver's, which knows its name for errors.
template <class... Parameters>
struct Function {
  std::string_view name;
  Result (*address)(Parameters...) = nullptr;

  Result operator()(Parameters... arguments) const { return address(arguments...); }
};

/// The driver's library, opened and initialised. Immutable.
struct Api {
  /// Throws DeviceUnavailable, with the cause.
  static Api load();

  /// Such as "cuMemAlloc: out of memory (CUDA_ERROR_OUT_OF_MEMORY)".
  std::string explain(std::string_view function, Result result) const;

  int version = 0;

#define FERRULE_CUDA_MEMBER(name, suffix, ...) Function<__VA_ARGS__> name{#name};
  FERRULE_CUDA_FUNCTIONS(FERRULE_CUDA_MEMBER)
  FERRULE_CUDA_LATER_FUNCTIONS(FERRULE_CUDA_MEMBER)
#undef FERRULE_CUDA_MEMBER
};

/// Such as "12.8".
std::string version_name(int version);

/// Whether the card's context can do no more work after this result, in any part of the process.
bool is_sticky(Result result);

}  // namespace ferrule::gpu::cuda
