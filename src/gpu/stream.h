#pragma once

#include <memory>

#include "gpu/driver.h"
#include "runtime/remote.h"

namespace ferrule::gpu {

/// One context's queue, memory and recordings. The driver, the host and the budget outlive it.
std::unique_ptr<runtime::RemoteStream> make_stream(Driver& driver, const runtime::Device& host,
                                                   const runtime::DeviceOptions& options,
                                                   runtime::MemoryBudget& budget);

}  // namespace ferrule::gpu
