#pragma once

#include <string_view>
#include <vector>

#include "session/devices.h"

// Finding GPUs without loading their drivers: a worker looks, and what it has found is remembered.
namespace ferrule::isolation {

/// For "auto" or the name of a GPU. The result is the CPU, or a stand-in with a name and a
/// description, which can compile nothing.
session::DevicePtr open_in_worker(std::string_view name);

bool is_stand_in(const runtime::Device& device);

/// A driver that crashes or hangs is listed with that as its problem.
std::vector<DeviceStatus> survey_in_worker(std::string_view platform);

}  // namespace ferrule::isolation
