#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <variant>

#include "ferrule/device.h"
#include "ferrule/export.h"
#include "ferrule/tensor.h"

// Tensors in a CUDA card's memory.
//
// One rule orders ferrule's work against yours. A call that reads or writes such a tensor starts
// after all that you have queued on the stream that it is given, and has ended when it returns,
// also if it throws. So what it wrote can be used on any stream.
namespace ferrule {

namespace gpu {
class Sharing;
}
namespace session {
class DeviceRun;
}

/// A `cudaStream_t` or `CUstream` of the card's primary context. Null is the legacy default stream,
/// which is also PyTorch's default.
struct CudaStream {
  void* handle = nullptr;
};

/// A dense, row-major array of numbers on a CUDA card. The functions that make one throw
/// Unsupported for any other device, and for strings and containers.
///
/// Copies share the elements, which live until the last copy goes, on whichever thread. Any number
/// of threads may read a tensor; nobody may write to one while a run uses it.
class FERRULE_API DeviceTensor {
 public:
  /// No tensor: it converts to false, and its other methods throw.
  DeviceTensor() = default;

  /// A tensor whose elements the caller must fill.
  static DeviceTensor uninitialized(const Device& device, DataType type, Shape shape);

  static DeviceTensor copy_of(const Device& device, const Tensor& tensor);

  /// A tensor over the caller's memory. Throws InvalidArgument unless the driver knows all of it as
  /// that card's, and it is aligned for its type. The tensor keeps `owner` alive; without one, the
  /// memory must outlive every use of the tensor.
  static DeviceTensor view(const Device& device, DataType type, Shape shape, void* address,
                           std::shared_ptr<const void> owner = {});

  explicit operator bool() const noexcept { return state_ != nullptr; }
  Device device() const;
  DataType type() const;
  const Shape& shape() const;
  std::size_t size_in_bytes() const;

  /// The first element, as a device pointer. Null if there are no elements.
  void* address() const;

  Tensor to_host(CudaStream stream = {}) const;

  /// Overwrites the elements with those of a tensor of the same type and shape.
  void copy_from(const Tensor& source, CudaStream stream = {});

 private:
  friend class session::DeviceRun;
  struct State;
  explicit DeviceTensor(std::shared_ptr<const State> state);
  const State& state() const;
  static std::shared_ptr<const gpu::Sharing> card_of(const Device& device);

  std::shared_ptr<const State> state_;
};

/// A tensor on the host, whose elements the caller must fill. If `device` is a CUDA card its memory
/// is pinned, so that a run on any card copies a large input straight from it, or an output of
/// `Session::run_into` straight to it. On other devices it is an ordinary tensor.
///
/// It is valid as long as a copy lives, also while the process exits, but not in the child of a
/// fork. Making one is slow, and freeing it may wait for the card.
FERRULE_API Tensor pinned_tensor(const Device& device, DataType type, Shape shape);

using AnyTensor = std::variant<Tensor, DeviceTensor>;

/// The inputs and outputs of a run that lie on a card, by name. Those on the session's card are
/// read and written in place. Any others are copied through the host, after the work on their own
/// card's legacy default stream.
struct DeviceIo {
  std::map<std::string, DeviceTensor, std::less<>> inputs = {};

  /// Each has the type and shape that the run gives, and overlaps no other. One that overlaps an
  /// input is written after the run, but a decoder's cache is updated in place. For one that is no
  /// tensor, the run makes one on the session's card.
  std::map<std::string, DeviceTensor, std::less<>> outputs = {};

  /// On the session's card.
  CudaStream stream = {};

  /// Promises that no stream has work left on any tensor of the run, which then waits for none.
  bool is_ready = false;
};

}  // namespace ferrule
