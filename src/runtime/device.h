#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "ferrule/options.h"
#include "graph/graph.h"
#include "runtime/kernel.h"
#include "runtime/workspace.h"

namespace ferrule::runtime {

class Loader;

/// What a session asks of a device.
struct DeviceOptions {
  int threads = 0;  ///< The most that one run or one load uses; 0 means all.
  bool winograd = true;
  Precision precision = Precision::Float32;
};

/// What one load has packed so far, by the constant and the form, for nodes that share weights.
using PackedWeights = std::map<std::pair<const Value*, std::string>, std::shared_ptr<std::byte>>;

/// What a device needs for one run at a time, such as threads and scratch memory.
class Stream {
 public:
  Stream() = default;
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  virtual ~Stream() = default;

  /// Called around each run, on the thread that runs it.
  virtual void begin() {}
  virtual void end() noexcept {}
};

/// A back end. Any number of threads may use it at once, and it outlives its kernels and streams.
class Device {
 public:
  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  virtual std::string name() const = 0;
  virtual std::string description() const = 0;

  /// The device that runs the kernels that `lower` gives: another one if this one is remote.
  virtual const Device& host() const { return *this; }
  bool is_remote() const { return &host() != this; }

  /// Before a load. It may change options that it cannot honour, and then gives a warning.
  virtual std::optional<std::string> vet(DeviceOptions& /*options*/) const { return std::nullopt; }

  /// Null unless it is remote. Its streams are then RemoteStreams.
  virtual std::shared_ptr<Loader> open_loader(const DeviceOptions& /*options*/) const {
    return nullptr;
  }

  /// A kernel for the node, with its weights packed, or null to leave it to the plain kernel.
  virtual KernelPtr lower(const Node& node, const DeviceOptions& options,
                          PackedWeights& packed) const = 0;

  /// A kernel that copies its input to its output, however either lies.
  virtual KernelPtr copier() const = 0;

  /// The budget outlives the stream.
  virtual std::unique_ptr<Stream> open_stream(const DeviceOptions& options,
                                              MemoryBudget& budget) const = 0;
};

}  // namespace ferrule::runtime
