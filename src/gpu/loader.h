#pragma once

#include <memory>

#include "gpu/driver.h"
#include "runtime/remote.h"

namespace ferrule::gpu {

/// Lowers nodes, and gathers their weights in a few large allocations. The driver outlives it.
std::shared_ptr<runtime::Loader> make_loader(Driver& driver, const runtime::DeviceOptions& options);

}  // namespace ferrule::gpu
