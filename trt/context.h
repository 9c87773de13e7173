#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "trt/engine.h"

namespace ferrule::trt {

/// TensorRT's execution context: a profile, and the shapes for the next run. It keeps its engine
/// alive. Calls from several threads take turns; different contexts run at once.
class Context {
 public:
  explicit Context(std::shared_ptr<const Engine> engine);

  void set_profile(std::size_t profile);
  void set_shape(std::size_t port, const Shape& shape);

  /// As far as it is known. An output's size that only a run shows is that of the last run.
  std::optional<Shape> shape(std::size_t port);

  /// The same without what the last run showed.
  std::optional<Shape> planned_shape(std::size_t port);

  /// Takes a device pointer for each port. It starts after the work on `stream`, and has ended when
  /// it returns. An output whose pointer is null is held for `store`.
  void run(std::span<void* const> buffers, CudaStream stream, bool has_int64);

  /// Writes an output that the last run has held.
  void store(std::size_t port, void* buffer, CudaStream stream);

 private:
  /// These want the lock held.
  const std::vector<Port>& planned();
  DeviceTensor view(const Port& port, DataType type, const Shape& shape, void* buffer) const;

  const std::shared_ptr<const Engine> engine_;
  std::mutex mutex_;
  std::size_t profile_ = 0;
  InputShapes shapes_;
  std::vector<Port> planned_;  ///< Empty if `shapes_` have changed.

  struct Result {
    std::optional<Shape> shape;
    Tensor held;
  };
  std::vector<Result> results_;  ///< Of the last run on these shapes, for each port.
};

}  // namespace ferrule::trt
