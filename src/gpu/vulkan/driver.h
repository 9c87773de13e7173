#pragma once

#include <memory>
#include <string>

#include "gpu/driver.h"
#include "gpu/vulkan/adapter.h"

namespace ferrule::gpu::vulkan {

std::shared_ptr<gpu::Driver> open_driver(const Instance& instance, const Adapter& adapter,
                                         std::string name);

}  // namespace ferrule::gpu::vulkan
