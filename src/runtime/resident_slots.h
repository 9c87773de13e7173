#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "runtime/plan.h"
#include "runtime/remote.h"

namespace ferrule::runtime {

/// Whether a remote device reads this input of the graph, and the host does not.
bool is_only_read_remotely(const Plan& plan, std::size_t input);

/// Keeps track of which of a run's slots lie on its remote device.
class ResidentSlots {
 public:
  ResidentSlots(const Plan& plan, const Residents& residents, RemoteStream& stream);

  /// Brings to the host those inputs that more than kernels read.
  void fetch_inputs(std::span<Tensor> slots);

  /// Whether this output of a segment goes to the device. The slot then gets its type and shape.
  bool place(std::size_t slot, DataType type, const Shape& shape, std::span<Tensor> slots);

  /// Uploads those of the graph's outputs that go to the device and that no segment has made.
  void deliver(std::span<const Tensor> outputs);

  std::span<const Resident> all() const { return slots_; }

 private:
  const Plan& plan_;
  const Residents& residents_;
  RemoteStream& stream_;
  std::vector<Resident> slots_;
  std::vector<bool> asked_;  // Per output of the graph.
};

}  // namespace ferrule::runtime
