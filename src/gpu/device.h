#pragma once

#include <memory>

#include "gpu/driver.h"
#include "gpu/sharing.h"
#include "runtime/device.h"

namespace ferrule::gpu {

/// The back end over a driver. `host` runs the operators that have no GPU kernel.
std::shared_ptr<const runtime::Device> make_device(std::shared_ptr<Driver> driver,
                                                   std::shared_ptr<const runtime::Device> host);

/// Null unless `make_device` made it.
std::shared_ptr<Driver> driver_of(const runtime::Device& device);

/// Null unless it has a driver that is one.
std::shared_ptr<const Sharing> sharing_of(const runtime::Device& device);

}  // namespace ferrule::gpu
