// A library of custom operators, as one would be written for ONNX Runtime. Its domain is "test".
#include <array>
#include <atomic>
#include <cstdlib>
#include <span>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "ferrule/data_type.h"
#include "ort/api.h"

namespace ferrule::ort {
namespace {

const OrtApi* api_of(const OrtApi* given = nullptr) {
  static const OrtApi* const api = given;
  return api;
}

void check(OrtStatus* status) {
  if (status == nullptr) return;
  const std::string message = api_of()->GetErrorMessage(status);
  api_of()->ReleaseStatus(status);
  throw std::runtime_error(message);
}

template <class T, class Call, class... Arguments>
T ask(Call call, Arguments... arguments) {
  T out{};
  check((api_of()->*call)(arguments..., &out));
  return out;
}

std::vector<int64_t> shape_of(const OrtValue* value) {
  auto* const info = ask<OrtTensorTypeAndShapeInfo*>(&OrtApi::GetTensorTypeAndShape, value);
  std::vector<int64_t> shape(ask<size_t>(&OrtApi::GetDimensionsCount, info));
  check(api_of()->GetDimensions(info, shape.data(), shape.size()));
  api_of()->ReleaseTensorTypeAndShapeInfo(info);
  return shape;
}

template <class T>
std::span<T> numbers_of(const OrtValue* value) {
  return {static_cast<T*>(const_cast<void*>(ask<const void*>(&OrtApi::GetTensorData, value))),
          ask<size_t>(&OrtApi::GetTensorSizeInBytes, value) / sizeof(T)};
}

const OrtValue* input(OrtKernelContext* context, size_t index) {
  return ask<const OrtValue*>(&OrtApi::KernelContext_GetInput, context, index);
}

OrtValue* output(OrtKernelContext* context, size_t index, const std::vector<int64_t>& shape) {
  return ask<OrtValue*>(&OrtApi::KernelContext_GetOutput, context, index, shape.data(),
                        shape.size());
}

/// Ends the process if the library is used once its static objects are gone.
void expect_alive() {
  static std::atomic<bool> is_gone = false;
  static const struct Sentinel {
    ~Sentinel() {
      is_gone = true;
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
  } sentinel;
  if (is_gone) std::_Exit(3);
}

/// y = factor * x + bias?, by way of a member, which two threads at once would spoil.
template <class T>
struct Scale {
  static constexpr const char* kName = "Scale";
  static constexpr std::array kInputs = {data_type_of<T>(), data_type_of<T>()};
  static constexpr DataType kOutput = data_type_of<T>();
  static constexpr Presence kLast = Presence::Optional;

  explicit Scale(const OrtKernelInfo* info)
      : factor(ask<float>(&OrtApi::KernelInfoGetAttribute_float, info, "factor")) {}

  void compute(OrtKernelContext* context) {
    const std::span x = numbers_of<T>(input(context, 0));
    if (x.empty()) throw std::length_error("nothing to scale");
    if (x[0] == 666) std::abort();
    scratch.assign(x.begin(), x.end());
    std::this_thread::yield();
    const OrtValue* const bias = input(context, 1);
    offset = bias != nullptr ? numbers_of<T>(bias)[0] : 0;
    y = numbers_of<T>(output(context, 0, shape_of(input(context, 0))));
    const auto task = [](void* user, size_t i) {
      const auto& self = *static_cast<Scale*>(user);
      self.y[i] = static_cast<T>(self.factor * self.scratch[i]) + self.offset;
    };
    check(api_of()->KernelContext_ParallelFor(context, task, y.size(), 0, this));
  }

  float factor;
  T offset = 0;
  std::vector<T> scratch;
  std::span<T> y;
};

/// Takes anything, and says what it is told about its node.
struct Describe {
  static constexpr const char* kName = "Describe";
  static constexpr std::array kInputs = {DataType::Undefined};
  static constexpr DataType kOutput = DataType::String;
  static constexpr Presence kLast = Presence::Variadic;

  explicit Describe(const OrtKernelInfo* info) {
    size_t size = 0;
    check(api_of()->KernelInfo_GetNodeName(info, nullptr, &size));
    text.resize(size);
    check(api_of()->KernelInfo_GetNodeName(info, text.data(), &size));
    text.pop_back();
    std::array<int64_t, 4> sizes{};
    size = sizes.size();
    check(api_of()->KernelInfoGetAttributeArray_int64(info, "sizes", sizes.data(), &size));
    for (const int64_t each : std::span(sizes).first(size)) text += " " + std::to_string(each);
    for (size_t i = 0; i < ask<size_t>(&OrtApi::KernelInfo_GetInputCount, info); ++i) {
      int is_constant = 0;
      const auto* const weight =
          ask<const OrtValue*>(&OrtApi::KernelInfoGetConstantInput_tensor, info, i, &is_constant);
      text += is_constant != 0 ? " weight of " + std::to_string(shape_of(weight)[0]) : " input";
    }
  }

  void compute(OrtKernelContext* context) const {
    check(api_of()->FillStringTensorElement(output(context, 0, {}), text.c_str(), 0));
  }

  std::string text;
};

/// From version 16 on it returns a status, and before that it throws.
template <class Kernel>
constexpr OrtCustomOp custom_op(uint32_t version) {
  using Self = OrtCustomOp::Self;
  constexpr auto create = [](Self, const OrtApi*, const OrtKernelInfo* info) -> void* {
    expect_alive();
    return new Kernel(info);
  };
  constexpr auto compute = [](void* kernel, OrtKernelContext* context) {
    static_cast<Kernel*>(kernel)->compute(context);
    expect_alive();
  };
  return {
      .version = version,
      .CreateKernel = create,
      .GetName = [](Self) { return Kernel::kName; },
      .GetInputType = [](Self, size_t i) { return static_cast<ElementType>(Kernel::kInputs[i]); },
      .GetInputTypeCount = [](Self) { return Kernel::kInputs.size(); },
      .GetOutputType = [](Self, size_t) { return static_cast<ElementType>(Kernel::kOutput); },
      .GetOutputTypeCount = [](Self) { return size_t{1}; },
      .KernelCompute = compute,
      .KernelDestroy =
          [](void* kernel) {
            expect_alive();
            delete static_cast<Kernel*>(kernel);
          },
      .GetInputCharacteristic =
          [](Self, size_t i) {
            return i + 1 == Kernel::kInputs.size() ? Kernel::kLast : Presence::Required;
          },
      .CreateKernelV2 = [](Self op, const OrtApi* api, const OrtKernelInfo* info,
                           void** kernel) -> OrtStatus* {
        try {
          *kernel = op->CreateKernel(op, api, info);
          return nullptr;
        } catch (const std::exception& error) {
          return api->CreateStatus(StatusCode::Fail, error.what());
        }
      },
      .KernelComputeV2 = [](void* kernel, OrtKernelContext* context) -> OrtStatus* {
        try {
          static_cast<Kernel*>(kernel)->compute(context);
          expect_alive();
          return nullptr;
        } catch (const std::exception& error) {
          return api_of()->CreateStatus(StatusCode::InvalidArgument, error.what());
        }
      },
  };
}

constexpr std::array kOperators = {custom_op<Scale<float>>(16), custom_op<Scale<double>>(8),
                                   custom_op<Describe>(14)};

}  // namespace

#if defined(_WIN32)
#define LIBRARY_EXPORT extern "C" __declspec(dllexport)
#else
#define LIBRARY_EXPORT extern "C" __attribute__((visibility("default")))
#endif

LIBRARY_EXPORT OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base) {
  const OrtApi* const api = base->GetApi(16);
  api_of(api);
  auto* const domain = ask<OrtCustomOpDomain*>(&OrtApi::CreateCustomOpDomain, "test");
  check(api->CustomOpDomain_Add(domain, kOperators.data()));
  check(api->AddCustomOpDomain(options, domain));
  for (const OrtCustomOp& op : std::span(kOperators).subspan(1)) {
    check(api->CustomOpDomain_Add(domain, &op));
  }
  api->ReleaseCustomOpDomain(domain);
  return nullptr;
}

}  // namespace ferrule::ort
