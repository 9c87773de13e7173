#include "gpu/platform.h"

#include "base/errors.h"

#if defined(FERRULE_WITH_CUDA)
#include "gpu/cuda/platform.h"
#endif
#if defined(FERRULE_WITH_VULKAN)
#include "gpu/vulkan/platform.h"
#endif

namespace ferrule::gpu {

std::unique_ptr<Platform> load_platform(std::string_view name) {
#if defined(FERRULE_WITH_CUDA)
  if (name == "cuda") return cuda::load_platform();
#endif
#if defined(FERRULE_WITH_VULKAN)
  if (name == "vulkan") return vulkan::load_platform();
#endif
  fail(ErrorCode::DeviceUnavailable, "this build of ferrule has no {}",
       name == "cuda" ? "CUDA kernels: building them takes NVRTC"
                      : "Vulkan kernels: building them takes glslang and Vulkan's headers");
}

}  // namespace ferrule::gpu
