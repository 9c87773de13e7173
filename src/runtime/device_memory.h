#pragma once

namespace ferrule::runtime {

/// An allocation on a remote device.
class DeviceMemory {
 public:
  DeviceMemory() = default;
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  virtual ~DeviceMemory() = default;
};

}  // namespace ferrule::runtime
