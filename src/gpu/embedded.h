#pragma once

#include <span>
#include <string_view>

// The kernels that the build has compiled. cmake/gpu.cmake generates the definitions.
namespace ferrule::gpu {

struct Embedded {
  std::string_view variant;
  std::string_view
      needs;              ///< Words between spaces, by which a driver tells if a device can run it.
  std::string_view code;  ///< Not aligned.
};

namespace vulkan {
std::span<const Embedded> embedded_kernels();
}

}  // namespace ferrule::gpu
