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
  unsigned shared_bytes = 0;  ///< What a launch must ask for, beyond the kernel's fixed arrays.

  /// Whether it waits by itself for the launch before it, and so may start ahead of that one's end.
  bool awaits_inputs() const { return architecture >= 90; }
};

std::span<const Image> embedded_images();

}  // namespace ferrule::gpu::cuda
