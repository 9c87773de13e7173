#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ferrule/session.h"
#include "gpu/sharing.h"
#include "session/model_runner.h"

namespace ferrule {

struct DeviceTensor::State {
  Device device;
  std::shared_ptr<const gpu::Sharing> card;
  DataType type;
  Shape shape;

  /// It owns nothing, so that the recordings which a session keeps do not keep the tensor.
  gpu::Range range;
  std::shared_ptr<const void> owner;
};

namespace session {

/// One run with tensors on cards. Its arguments outlive it.
class DeviceRun {
 public:
  /// Throws for names that the model lacks, and for outputs that overlap each other.
  DeviceRun(const ModelInfo& info, const Device& device, const DeviceIo& io);

  /// The outputs, in the model's order.
  std::vector<AnyTensor> run(ModelRunner& runner, Feeds feeds, RunOptions options);

 private:
  bool is_in_place(const DeviceTensor& tensor) const;
  void refuse_overlaps() const;
  std::optional<std::size_t> cache_updated_by(const runtime::Plan& plan, std::size_t output) const;
  void wait_for_stream(RunOptions& options) const;
  runtime::Resident feed(const std::string& name, const DeviceTensor& tensor, Feeds& feeds) const;
  const DeviceTensor& target(std::size_t output, DataType type, const Shape& shape);

  const ModelInfo& info_;
  const Device& device_;
  const DeviceIo& io_;
  const std::shared_ptr<const gpu::Sharing> card_;    // Null unless the session is on one.
  std::vector<std::optional<DeviceTensor>> targets_;  // For each of the model's outputs.
};

}  // namespace session
}  // namespace ferrule
