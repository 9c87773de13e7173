// Holds ferrule's declarations against the real header: this file compiles only if they agree. It
// takes the header of any release, and checks all that that release has.
#include <onnxruntime_c_api.h>

#include <cstddef>
#include <type_traits>

#include "ort/api.h"

namespace ours = ferrule::ort;

// Two types agree if they are the same once an enum is an int, and the object or the function
// behind a pointer is anything.
template <class T>
struct Plain {
  using Type = std::conditional_t<std::is_enum_v<T>, int,
                                  std::conditional_t<std::is_arithmetic_v<T>, T, void>>;
};
template <class T>
using PlainOf = typename Plain<std::remove_cv_t<T>>::Type;
template <class T>
struct Plain<T*> {
  using Type = PlainOf<T>*;
};

template <class Slot>
struct Signature;
template <class Result, class... Parameters>
struct Signature<Result (*)(Parameters...)> {
  using Type = PlainOf<Result>(PlainOf<Parameters>...);
  static constexpr bool kHasStatus = std::is_same_v<Result, OrtStatus*>;
};
template <class Result, class... Parameters>
struct Signature<Result (*)(Parameters...) noexcept> : Signature<Result (*)(Parameters...)> {};

template <class A, class B>
constexpr bool kSameCall = std::is_same_v<typename Signature<A>::Type, typename Signature<B>::Type>;

/// Returns the size of the part of the real table that was checked.
template <class Real>
constexpr std::size_t check_slots() {
  std::size_t checked = 0;
#define SLOT(name, condition)                                                   \
  if constexpr (requires { &Real::name; }) {                                    \
    static_assert(offsetof(Real, name) == offsetof(ours::OrtApi, name), #name); \
    static_assert(condition, #name);                                            \
    checked += sizeof(void*);                                                   \
  }
#define CALL(name, ...) SLOT(name, (kSameCall<decltype(Real::name), decltype(ours::OrtApi::name)>))
#define DIRECT(name, ...) CALL(name)
#define RELEASE(name, ...) CALL(name)
#define IGNORED(name, ...) CALL(name)
#define REFUSED(name) SLOT(name, Signature<decltype(Real::name)>::kHasStatus)
#define ABSENT(name) SLOT(name, !Signature<decltype(Real::name)>::kHasStatus)
#include "ort/slots.inc"
  return checked;
}

static_assert(check_slots<OrtApi>() == sizeof(OrtApi));
static_assert(ORT_API_VERSION <= ours::kApiVersion);
static_assert(kSameCall<OrtLoggingFunction, ours::LogFunction>);
static_assert(kSameCall<RunAsyncCallbackFn, ours::RunCallback>);
static_assert(sizeof(OrtAllocator) <= sizeof(ours::OrtAllocator));

#define FIELD(type, name)                                             \
  static_assert(offsetof(type, name) == offsetof(ours::type, name) && \
                sizeof(type::name) == sizeof(ours::type::name))
FIELD(OrtApiBase, GetApi);
FIELD(OrtApiBase, GetVersionString);
FIELD(OrtAllocator, Alloc);
FIELD(OrtAllocator, Free);
FIELD(OrtAllocator, Info);
FIELD(OrtAllocator, Reserve);
FIELD(OrtCustomOp, CreateKernel);
FIELD(OrtCustomOp, GetName);
FIELD(OrtCustomOp, GetExecutionProviderType);
FIELD(OrtCustomOp, GetInputType);
FIELD(OrtCustomOp, GetInputTypeCount);
FIELD(OrtCustomOp, GetOutputType);
FIELD(OrtCustomOp, GetOutputTypeCount);
FIELD(OrtCustomOp, KernelCompute);
FIELD(OrtCustomOp, KernelDestroy);
FIELD(OrtCustomOp, GetInputCharacteristic);
FIELD(OrtCustomOp, GetOutputCharacteristic);
FIELD(OrtCustomOp, GetVariadicInputMinArity);
FIELD(OrtCustomOp, GetVariadicInputHomogeneity);
FIELD(OrtCustomOp, GetVariadicOutputHomogeneity);
FIELD(OrtCustomOp, CreateKernelV2);
FIELD(OrtCustomOp, KernelComputeV2);
FIELD(OrtCustomOp, GetStartVersion);
FIELD(OrtCustomOp, GetEndVersion);
FIELD(OrtEnvCreationOptions, logging_severity_level);
FIELD(OrtEnvCreationOptions, log_id);
FIELD(OrtEnvCreationOptions, custom_logging_function);
FIELD(OrtEnvCreationOptions, custom_logging_param);
FIELD(OrtEnvCreationOptions, threading_options);
FIELD(OrtCUDAProviderOptions, device_id);
FIELD(OrtCUDAProviderOptions, has_user_compute_stream);
FIELD(OrtCUDAProviderOptions, user_compute_stream);
FIELD(OrtTensorRTProviderOptions, device_id);
FIELD(OrtTensorRTProviderOptions, has_user_compute_stream);
FIELD(OrtTensorRTProviderOptions, user_compute_stream);
FIELD(OrtTensorRTProviderOptions, trt_fp16_enable);

#define VALUE(real, name) static_assert(static_cast<int>(real) == static_cast<int>(ours::name))
VALUE(ORT_FAIL, StatusCode::Fail);
VALUE(ORT_INVALID_ARGUMENT, StatusCode::InvalidArgument);
VALUE(ORT_NO_SUCHFILE, StatusCode::NoSuchFile);
VALUE(ORT_INVALID_PROTOBUF, StatusCode::InvalidProtobuf);
VALUE(ORT_NOT_IMPLEMENTED, StatusCode::NotImplemented);
VALUE(ORT_EP_FAIL, StatusCode::ProviderFailed);
VALUE(ORT_MODEL_LOAD_CANCELED, StatusCode::LoadCancelled);
VALUE(ORT_LOGGING_LEVEL_VERBOSE, Severity::Verbose);
VALUE(ORT_LOGGING_LEVEL_FATAL, Severity::Fatal);
VALUE(ONNX_TYPE_TENSOR, ValueKind::Tensor);
VALUE(ONNX_TYPE_SEQUENCE, ValueKind::Sequence);
VALUE(ONNX_TYPE_MAP, ValueKind::Map);
VALUE(ONNX_TYPE_OPTIONAL, ValueKind::Optional);
VALUE(ORT_ENABLE_LAYOUT, OptimizationLevel::Layout);
VALUE(ORT_ENABLE_ALL, OptimizationLevel::All);
VALUE(OrtExecutionProviderDevicePolicy_PREFER_GPU, DevicePolicy::PreferGpu);
VALUE(OrtExecutionProviderDevicePolicy_MAX_PERFORMANCE, DevicePolicy::MaxPerformance);
VALUE(OrtDeviceAllocator, AllocatorKind::Device);
VALUE(OrtMemTypeDefault, MemoryUse::Default);
VALUE(OrtDeviceMemoryType_HOST_ACCESSIBLE, MemoryAccess::Host);
VALUE(OrtMemoryInfoDeviceType_GPU, DeviceKind::Gpu);
VALUE(ORT_OP_ATTR_INT, AttributeKind::Int);
VALUE(ORT_OP_ATTR_FLOATS, AttributeKind::Floats);
VALUE(ORT_OP_ATTR_STRINGS, AttributeKind::Strings);
VALUE(INPUT_OUTPUT_OPTIONAL, Presence::Optional);
VALUE(INPUT_OUTPUT_VARIADIC, Presence::Variadic);
#if ORT_API_VERSION >= 31
VALUE(ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2, ElementType::UInt2);
VALUE(ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2, ElementType::Int2);
VALUE(ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E8M0, ElementType::Float8E8M0);
#endif
