// Holds gpu/cuda/api.h against NVIDIA's cuda.h. It passes by compiling.
#include "gpu/cuda/api.h"

#include <cuda.h>

#include <cstddef>
#include <type_traits>

namespace ferrule::gpu::cuda {
namespace {

template <class Ours>
struct Counterpart {
  using Type = Ours;
};
template <class Ours>
using Theirs = typename Counterpart<Ours>::Type;

template <class Ours>
struct Counterpart<Ours*> {
  using Type = Theirs<Ours>*;
};
template <class Ours>
struct Counterpart<const Ours> {
  using Type = const Theirs<Ours>;
};

#define SAME_TYPE(Ours, Nvidias) \
  template <>                    \
  struct Counterpart<Ours> {     \
    using Type = Nvidias;        \
  };                             \
  static_assert(sizeof(Ours) == sizeof(Nvidias) && alignof(Ours) == alignof(Nvidias))
SAME_TYPE(Result, CUresult);
SAME_TYPE(Attribute, CUdevice_attribute);
SAME_TYPE(PointerAttribute, CUpointer_attribute);
SAME_TYPE(FunctionAttribute, CUfunction_attribute);
SAME_TYPE(EarlyEdge, CUgraphEdgeData);
SAME_TYPE(MemoryType, CUmemorytype);
SAME_TYPE(CaptureMode, CUstreamCaptureMode);
SAME_TYPE(CaptureStatus, CUstreamCaptureStatus);
SAME_TYPE(KernelNode, CUDA_KERNEL_NODE_PARAMS);
SAME_TYPE(CopyNode, CUDA_MEMCPY3D);

template <class... Parameters>
using TheirFunction = CUresult(Theirs<Parameters>...);

// cuda.h turns each name into that of the symbol, with a macro.
#define SYMBOL(name) #name
#define SAME_FUNCTION(name, suffix, ...)                                       \
  static_assert(std::is_same_v<decltype(::name), TheirFunction<__VA_ARGS__>>); \
  static_assert(std::string_view(SYMBOL(name)) == #name #suffix);
FERRULE_CUDA_FUNCTIONS(SAME_FUNCTION)
FERRULE_CUDA_LATER_FUNCTIONS(SAME_FUNCTION)

#define SAME_FIELD(Struct, ours, theirs)                                      \
  static_assert(offsetof(Struct, ours) == offsetof(Theirs<Struct>, theirs) && \
                sizeof(Struct{}.ours) == sizeof(Theirs<Struct>::theirs))
SAME_FIELD(KernelNode, function, func);
SAME_FIELD(KernelNode, grid[0], gridDimX);
SAME_FIELD(KernelNode, grid[1], gridDimY);
SAME_FIELD(KernelNode, grid[2], gridDimZ);
SAME_FIELD(KernelNode, block[0], blockDimX);
SAME_FIELD(KernelNode, block[1], blockDimY);
SAME_FIELD(KernelNode, block[2], blockDimZ);
SAME_FIELD(KernelNode, shared_bytes, sharedMemBytes);
SAME_FIELD(KernelNode, arguments, kernelParams);
SAME_FIELD(KernelNode, extra, extra);
SAME_FIELD(KernelNode, kernel, kern);
SAME_FIELD(KernelNode, context, ctx);

SAME_FIELD(EarlyEdge, from_port, from_port);
SAME_FIELD(EarlyEdge, to_port, to_port);
SAME_FIELD(EarlyEdge, type, type);

#define SAME_SIDE(ours, theirs)                        \
  SAME_FIELD(CopyNode, ours.x, theirs##XInBytes);      \
  SAME_FIELD(CopyNode, ours.y, theirs##Y);             \
  SAME_FIELD(CopyNode, ours.z, theirs##Z);             \
  SAME_FIELD(CopyNode, ours.level, theirs##LOD);       \
  SAME_FIELD(CopyNode, ours.type, theirs##MemoryType); \
  SAME_FIELD(CopyNode, ours.host, theirs##Host);       \
  SAME_FIELD(CopyNode, ours.device, theirs##Device);   \
  SAME_FIELD(CopyNode, ours.array, theirs##Array);     \
  SAME_FIELD(CopyNode, ours.pitch, theirs##Pitch);     \
  SAME_FIELD(CopyNode, ours.height, theirs##Height)
SAME_SIDE(from, src);
SAME_SIDE(to, dst);
SAME_FIELD(CopyNode, width, WidthInBytes);
SAME_FIELD(CopyNode, height, Height);
SAME_FIELD(CopyNode, depth, Depth);

#define SAME(ours, theirs) static_assert(static_cast<long>(ours) == (theirs))
SAME(kOldestDriverForPtx, CUDA_VERSION);
SAME(kComputeModeProhibited, CU_COMPUTEMODE_PROHIBITED);
SAME(kStreamNonBlocking, CU_STREAM_NON_BLOCKING);
SAME(kEventDisableTiming, CU_EVENT_DISABLE_TIMING);
SAME(FunctionAttribute::MaxDynamicSharedBytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
SAME(EarlyEdge{}.from_port, CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC);
SAME(EarlyEdge{}.type, CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC);
SAME(MemoryType::Host, CU_MEMORYTYPE_HOST);
SAME(MemoryType::Device, CU_MEMORYTYPE_DEVICE);
SAME(CaptureMode::Relaxed, CU_STREAM_CAPTURE_MODE_RELAXED);
SAME(CaptureStatus::None, CU_STREAM_CAPTURE_STATUS_NONE);

SAME(Attribute::MaxGridX, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X);
SAME(Attribute::MaxGridY, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y);
SAME(Attribute::MaxGridZ, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z);
SAME(Attribute::SharedBytesPerBlock, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
SAME(Attribute::Multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
SAME(Attribute::Integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED);
SAME(Attribute::ComputeMode, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE);
SAME(Attribute::CapabilityMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
SAME(Attribute::CapabilityMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);

SAME(PointerAttribute::MemoryType, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
SAME(PointerAttribute::DeviceOrdinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
SAME(PointerAttribute::RangeStart, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR);
SAME(PointerAttribute::RangeSize, CU_POINTER_ATTRIBUTE_RANGE_SIZE);
SAME(PointerAttribute::Mapped, CU_POINTER_ATTRIBUTE_MAPPED);

SAME(Result::Success, CUDA_SUCCESS);
SAME(Result::InvalidValue, CUDA_ERROR_INVALID_VALUE);
SAME(Result::OutOfMemory, CUDA_ERROR_OUT_OF_MEMORY);
SAME(Result::Deinitialized, CUDA_ERROR_DEINITIALIZED);
SAME(Result::StubLibrary, CUDA_ERROR_STUB_LIBRARY);
SAME(Result::DeviceUnavailable, CUDA_ERROR_DEVICE_UNAVAILABLE);
SAME(Result::NoDevice, CUDA_ERROR_NO_DEVICE);
SAME(Result::EccUncorrectable, CUDA_ERROR_ECC_UNCORRECTABLE);
SAME(Result::NvlinkUncorrectable, CUDA_ERROR_NVLINK_UNCORRECTABLE);
SAME(Result::Contained, CUDA_ERROR_CONTAINED);
SAME(Result::InvalidHandle, CUDA_ERROR_INVALID_HANDLE);
SAME(Result::NotReady, CUDA_ERROR_NOT_READY);
SAME(Result::IllegalAddress, CUDA_ERROR_ILLEGAL_ADDRESS);
SAME(Result::LaunchTimeout, CUDA_ERROR_LAUNCH_TIMEOUT);
SAME(Result::ContextIsDestroyed, CUDA_ERROR_CONTEXT_IS_DESTROYED);
SAME(Result::Assert, CUDA_ERROR_ASSERT);
SAME(Result::HardwareStackError, CUDA_ERROR_HARDWARE_STACK_ERROR);
SAME(Result::IllegalInstruction, CUDA_ERROR_ILLEGAL_INSTRUCTION);
SAME(Result::MisalignedAddress, CUDA_ERROR_MISALIGNED_ADDRESS);
SAME(Result::InvalidAddressSpace, CUDA_ERROR_INVALID_ADDRESS_SPACE);
SAME(Result::InvalidPc, CUDA_ERROR_INVALID_PC);
SAME(Result::LaunchFailed, CUDA_ERROR_LAUNCH_FAILED);
SAME(Result::TensorMemoryLeak, CUDA_ERROR_TENSOR_MEMORY_LEAK);
SAME(Result::SystemDriverMismatch, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH);
SAME(Result::MpsClientTerminated, CUDA_ERROR_MPS_CLIENT_TERMINATED);
SAME(Result::StreamCaptureImplicit, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
SAME(Result::ExternalDevice, CUDA_ERROR_EXTERNAL_DEVICE);

}  // namespace
}  // namespace ferrule::gpu::cuda
