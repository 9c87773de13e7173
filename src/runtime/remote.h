#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "runtime/device.h"
#include "runtime/device_memory.h"

// What the runtime asks of a remote device: one with memory of its own, which the host cannot
// address.
namespace ferrule::runtime {

struct Binding;
struct Segment;
class Caller;

/// Where a dense tensor lies on a remote device, if it does.
struct Resident {
  std::shared_ptr<DeviceMemory> memory;
  std::size_t offset = 0;  ///< In bytes, and aligned for the tensor's type.

  explicit operator bool() const { return memory != nullptr; }
  bool operator==(const Resident&) const = default;
};

/// The inputs and outputs of one run that lie on its remote device. Their Tensors give only a type
/// and a shape: the elements of those are never touched. No work is in flight when the run ends,
/// unless the device has hung.
struct Residents {
  std::vector<Resident> inputs;  ///< For each of the graph's, or empty.

  /// If given, it is asked once for each output of numbers, by its place among the graph's. It
  /// gives where to write it, or nothing to have it on the host. It may throw.
  std::function<Resident(std::size_t output, DataType type, const Shape& shape)> place_output;
};

/// Puts one plan and its bodies on a remote device.
class Loader {
 public:
  Loader() = default;
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;
  virtual ~Loader() = default;

  /// A kernel that runs on the device, or null to leave the node to `Device::lower`.
  virtual KernelPtr lower(const Node& node) = 0;

  /// A copy of one of the graph's constants. Asking again gives the same one.
  virtual Resident upload(const Tensor& constant) = 0;

  /// Sets `halves`, once all of a segment's steps have their kernels.
  virtual void choose_storage(Segment& /*segment*/) const {}

  /// Nothing is sure to be on the device before this.
  virtual void finish() = 0;
};

/// One run of one segment. Its outputs have their memory.
struct SegmentRun {
  const Segment& segment;
  const std::shared_ptr<Binding>& binding;  ///< The stream may keep it.
  std::span<Tensor> slots;
  std::span<const Resident> residents;  ///< For each slot, or empty.
  const Caller& caller;
  Workspace& host_arena;

  /// Whether residents may be the caller's, who may free them as soon as the run has thrown.
  bool borrows_memory = false;
};

/// The stream of a remote device. It runs whole segments.
class RemoteStream : public Stream {
 public:
  /// A binding of an earlier run that suits these slots, or null.
  virtual std::shared_ptr<Binding> recall(const Segment& segment,
                                          std::span<const Tensor> slots) const = 0;

  virtual void run(const SegmentRun& run) = 0;

  /// Room for a value that is not empty, for as long as the result is held, which is within the
  /// run. It counts against the memory limit.
  virtual std::shared_ptr<const Resident> lend(std::size_t bytes) = 0;

  /// These have ended when they return or throw.
  virtual void download(const Resident& from, Tensor& to, const Caller& caller) = 0;
  virtual void upload(Tensor from, const Resident& to, const Caller& caller) = 0;
  virtual void copy(const Resident& from, const Resident& to, std::size_t bytes,
                    const Caller& caller) = 0;
};

}  // namespace ferrule::runtime
