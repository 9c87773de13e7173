#pragma once

#include <cstddef>
#include <memory>
#include <unordered_set>
#include <vector>

#include "runtime/caller.h"
#include "runtime/remote.h"

namespace ferrule::runtime {

/// The values of one run that lie on its remote device. Each is a Tensor with a type and a shape,
/// so that it can pass through slots and bodies like any other, but the host must never touch its
/// elements. None may outlive this object. For the run's thread.
class ResidentTensors {
 public:
  /// `callers` may be null. All arguments outlive it.
  ResidentTensors(RemoteStream& stream, const Caller& caller, const Residents* callers,
                  std::size_t output_count);

  /// Null for a tensor on the host.
  const Resident* find(const Tensor& tensor) const;

  /// One in the stream's memory, which is not empty.
  Tensor make(DataType type, const Shape& shape);

  Tensor upload(const Tensor& on_host);
  Tensor download(const Tensor& on_device);

  /// Whether the run has memory of its caller's on the device, or may ask for some.
  bool borrows_memory() const { return callers_ != nullptr; }
  bool places_outputs() const { return callers_ != nullptr && callers_->place_output; }

  /// One of the graph's inputs, wherever the caller has it.
  Tensor input(std::size_t index, const Tensor& given);

  /// Where the caller wants one of the graph's outputs, or no tensor if that is the host.
  Tensor place_output(std::size_t index, DataType type, const Shape& shape);

  /// Takes one of the graph's outputs to where the caller wants it, and makes it a tensor that may
  /// outlive the run. False if it is the same tensor still.
  bool deliver(std::size_t index, Tensor& output);

 private:
  struct Holder;

  Tensor wrap(DataType type, const Shape& shape, std::shared_ptr<const Resident> place);

  RemoteStream& stream_;
  const Caller& caller_;
  const Residents* const callers_;
  std::vector<bool> is_asked_;  // Per output of the graph.
  std::unordered_set<const void*> holders_;
};

}  // namespace ferrule::runtime
