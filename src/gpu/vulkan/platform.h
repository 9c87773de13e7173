#pragma once

#include <memory>

#include "gpu/platform.h"

namespace ferrule::gpu::vulkan {

/// Its cards are in the order of their kinds, so that "vulkan:0" is the best.
std::unique_ptr<gpu::Platform> load_platform();

}  // namespace ferrule::gpu::vulkan
