#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace ferrule::gpu::cuda {

/// One variant of a kernel, compiled for one architecture. Its entry point is `ferrule_VARIANT`.
struct Image {
  enum class Kind : std::uint8_t {
    Cubin,  ///< Runs on its own major version, from its minor version up. Tegras share none.
    Ptx,    ///< Runs on its own version and all later ones, once the driver has compiled it.
  };

  std::string_view variant;
  unsigned threads = 0;
  Kind kind = Kind::Cubin;
  int architecture = 0;  ///< Such as 86, for compute capability 8.6.
  const void* data = nullptr;
};

std::span<const Image> embedded_images();

}  // namespace ferrule::gpu::cuda
