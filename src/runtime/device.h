#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "base/memory.h"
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

  /// Whether the model itself has float16 factors in all its products that have constant weights,
  /// and in all the others.
  bool half_layers = false;
  bool half_products = false;
};

/// Keeps packed weights from one load of a model for the next, which asks for them in the same
/// order. They come back from a file, so they may hold only numbers: no size, index or pointer.
class PackedStore {
 public:
  using Pack = std::function<std::shared_ptr<std::byte>()>;

  PackedStore() = default;
  PackedStore(const PackedStore&) = delete;
  PackedStore& operator=(const PackedStore&) = delete;
  virtual ~PackedStore() = default;

  /// The next `size` bytes, read-only: those that were kept, or else those that `pack` gives.
  virtual std::shared_ptr<std::byte> next(std::size_t size, const Pack& pack) = 0;

  /// Told once for each input of a node whose elements its kernel has from `next` alone.
  virtual void count_use(const Value& constant) = 0;
};

/// Names a constant in one packed form, whichever node or body reads it. It holds the address of
/// the elements, so it is good for the build of one plan, which makes no new constant.
using PackedKey = std::tuple<const void*, DataType, Shape, std::string>;

inline PackedKey packed_key(const Tensor& constant, std::string form) {
  return {constant.bytes().data(), constant.type(), constant.shape(), std::move(form)};
}

/// What a load has packed so far.
struct PackedWeights {
  std::map<PackedKey, std::shared_ptr<std::byte>> forms;
  PackedStore* store = nullptr;
  WeightPool memory = {};
};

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

  /// For plain kernels, between `begin` and `end`.
  virtual Workers workers() { return {}; }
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

  /// For people, and equal for devices that pack weights alike.
  virtual std::string target() const { return description(); }

  /// Calls `task`, which must not throw, for each index below `count`, on the threads that a load
  /// may use.
  virtual void share_out(std::size_t count, const DeviceOptions& /*options*/,
                         const std::function<void(std::size_t)>& task) const {
    for (std::size_t index = 0; index < count; ++index) task(index);
  }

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
