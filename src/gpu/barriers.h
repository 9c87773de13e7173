#pragma once

#include <cstddef>
#include <span>

#include "gpu/driver.h"

namespace ferrule::gpu {

/// Sets `barrier` on each command that writes what one since the last barrier touches, or reads
/// what one of those writes. Arguments count from their start rounded down to `alignment`.
void place_barriers(std::span<Command> commands, std::size_t alignment);

}  // namespace ferrule::gpu
