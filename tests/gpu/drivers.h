#pragma once

#include <memory>
#include <vector>

#include "gpu/driver.h"

namespace ferrule::testing {

/// The drivers that `FERRULE_TEST_DEVICES` names, or else "vulkan". They are opened once, and
/// closed after the last test. Throws if one is not there.
std::vector<std::shared_ptr<gpu::Driver>> gpu_drivers();

}  // namespace ferrule::testing
