#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "ferrule/device.h"
#include "runtime/device.h"

namespace ferrule::session {

using DevicePtr = std::shared_ptr<const runtime::Device>;

/// As `Device::open`, in this process whatever FERRULE_ISOLATE says.
DevicePtr open_here(std::string_view name);

/// The same, but a GPU is only a stand-in for the one that a worker has found.
DevicePtr open_isolated(std::string_view name);

/// The cards of one of `kGpuPlatforms`, as this process finds them.
std::vector<DeviceStatus> survey_here(std::string_view platform);

/// A device that can compile in this process: `device`, unless that only stands for a worker's GPU.
DevicePtr local_device(DevicePtr device);

}  // namespace ferrule::session
