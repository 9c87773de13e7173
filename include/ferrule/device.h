#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/export.h"

namespace ferrule {

namespace runtime {
class Device;
}

/// What `Device::survey` says of one device.
struct DeviceStatus {
  std::string name;         ///< Such as "vulkan:0", or "cuda" where there is no card to number.
  std::string description;  ///< For people.
  std::string problem;      ///< Why it cannot be used. Empty if it can.
};

/// Where a model runs. A handle: copies share the device, and every session keeps its own device
/// alive. Safe to use from any number of threads.
class FERRULE_API Device {
 public:
  /// The CPU, with the one thread pool that the whole process shares. The pool has a thread for
  /// each core that the process may use, or as many as `FERRULE_THREADS` says.
  static Device cpu();

  /// The CPU, with a pool of its own. `threads` counts the calling thread.
  static Device cpu(int threads);

  /// Plain loops on the calling thread: slow, and what the tuned kernels are tested against.
  static Device reference();

  /// The device called `name`: "cpu", "reference", or a GPU such as "vulkan:1" or "cuda:0". Without
  /// a number it is the first that can be used, and "auto" is the best GPU or else the CPU. Throws
  /// DeviceUnavailable, with the cause, for one that is not there.
  static Device open(std::string_view name);

  /// The CUDA card that is current on this thread, as after `cudaSetDevice`, or else
  /// `open("cuda")`.
  static Device current_cuda();

  /// The devices that can be used on this machine, by name. This and `survey` load the GPUs'
  /// drivers, as opening a GPU does. A child that is forked after that can use only the CPU.
  static std::vector<std::string> available();

  /// Every device, with why it cannot be used if it cannot.
  static std::vector<DeviceStatus> survey();

  /// Moving copies, so that no handle is ever empty.
  Device(const Device&) = default;
  Device& operator=(const Device&) = default;

  /// The name that `open` knows it by.
  std::string name() const;

  /// For people, such as "cpu (AVX2, 8 threads)".
  std::string description() const;

  /// Waits for all that any library of this process has queued on a CUDA card. Like
  /// `cudaDeviceSynchronize`, it fails and spoils the capture if a graph is being captured there.
  /// It returns at once for other devices, and for a card that only workers have opened.
  void synchronize() const;

 private:
  friend class Session;
  explicit Device(std::shared_ptr<const runtime::Device> device);

  std::shared_ptr<const runtime::Device> device_;
};

}  // namespace ferrule
