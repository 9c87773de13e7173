#include "gpu/cuda/api.h"

#include "base/errors.h"
#include "gpu/system.h"

namespace ferrule::gpu::cuda {
namespace {

#if defined(_WIN32)
constexpr const char* kDriverLibrary = "nvcuda.dll";
#else
constexpr const char* kDriverLibrary = "libcuda.so.1";
#endif

Library open_driver_library() {
  return in_context([] { return "NVIDIA's driver is not installed"; },
                    [] { return Library(kDriverLibrary); });
}

template <class... Parameters>
void find_function(const Library& library, const char* symbol, Function<Parameters...>& function) {
  function.address = reinterpret_cast<Result (*)(Parameters...)>(library.find(symbol));
  if (function.address == nullptr) {
    fail(ErrorCode::DeviceUnavailable, "{} has no {}: reinstall NVIDIA's driver", kDriverLibrary,
         symbol);
  }
}

void expect_started(const Api& api, std::string_view function, Result result) {
  constexpr ErrorCode kCode = ErrorCode::DeviceUnavailable;
  switch (result) {
    case Result::Success:
      return;
    case Result::NoDevice:
      fail(kCode, "NVIDIA's driver finds no card{}",
           environment("CUDA_VISIBLE_DEVICES").empty() ? "" : " in CUDA_VISIBLE_DEVICES");
    case Result::StubLibrary:
      fail(kCode, "the {} on the library path is the toolkit's stub, not NVIDIA's driver",
           kDriverLibrary);
    case Result::SystemDriverMismatch:
      fail(kCode, "NVIDIA's driver and its kernel module are of different releases: reboot");
    case Result::Deinitialized:
      fail(kCode, "NVIDIA's driver has shut down, because the process is exiting");
    default:
      fail(kCode, "NVIDIA's driver did not start: {}", api.explain(function, result));
  }
}

}  // namespace

Api Api::load() {
  const Library library = open_driver_library();
  Api api;

  // An old driver lacks some of the functions, and its age is the better thing to report.
  find_function(library, "cuDriverGetVersion", api.cuDriverGetVersion);
  find_function(library, "cuGetErrorName", api.cuGetErrorName);
  find_function(library, "cuGetErrorString", api.cuGetErrorString);
  expect_started(api, api.cuDriverGetVersion.name, api.cuDriverGetVersion(&api.version));
  if (api.version < kOldestDriver) {
    fail(ErrorCode::DeviceUnavailable,
         "NVIDIA's driver is too old: it is for CUDA {}, and ferrule needs {} (release 525) or "
         "later",
         version_name(api.version), version_name(kOldestDriver));
  }

#define FERRULE_CUDA_FIND(name, suffix, ...) find_function(library, #name #suffix, api.name);
  FERRULE_CUDA_FUNCTIONS(FERRULE_CUDA_FIND)
  if (api.version >= kDriverForEarlyEdges) {
    FERRULE_CUDA_LATER_FUNCTIONS(FERRULE_CUDA_FIND)
  }
#undef FERRULE_CUDA_FIND

  expect_started(api, api.cuInit.name, api.cuInit(0));
  return api;
}

std::string Api::explain(std::string_view function, Result result) const {
  const char* name = nullptr;
  const char* text = nullptr;
  if (cuGetErrorName(result, &name) != Result::Success ||
      cuGetErrorString(result, &text) != Result::Success) {
    return format("{}: error {}", function, static_cast<unsigned>(result));
  }
  return format("{}: {} ({})", function, text, name);
}

std::string version_name(int version) {
  return format("{}.{}", version / 1000, version % 1000 / 10);
}

bool is_sticky(Result result) {
  switch (result) {
    case Result::EccUncorrectable:
    case Result::NvlinkUncorrectable:
    case Result::Contained:
    case Result::IllegalAddress:
    case Result::LaunchTimeout:
    case Result::ContextIsDestroyed:
    case Result::Assert:
    case Result::HardwareStackError:
    case Result::IllegalInstruction:
    case Result::MisalignedAddress:
    case Result::InvalidAddressSpace:
    case Result::InvalidPc:
    case Result::LaunchFailed:
    case Result::TensorMemoryLeak:
    case Result::MpsClientTerminated:
    case Result::ExternalDevice:
      return true;
    default:
      return false;
  }
}

}  // namespace ferrule::gpu::cuda
