#pragma once

#include <memory>

#include "gpu/platform.h"

namespace ferrule::gpu::cuda {

/// Opens NVIDIA's driver. Throws DeviceUnavailable, with the cause, if that is missing or too old.
std::unique_ptr<Platform> load_platform();

}  // namespace ferrule::gpu::cuda
