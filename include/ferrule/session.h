#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ferrule/device.h"
#include "ferrule/device_tensor.h"
#include "ferrule/export.h"
#include "ferrule/model_info.h"
#include "ferrule/options.h"
#include "ferrule/placement.h"
#include "ferrule/tensor.h"

namespace ferrule {

/// A run's inputs, by name.
using Feeds = std::map<std::string, Tensor, std::less<>>;

/// A model compiled for a device.
///
/// Every method may be called from any number of threads at once. A handle: copies share the
/// model. Sessions, devices, options and tensors may be destroyed in any order, on any thread.
class FERRULE_API Session {
 public:
  /// Loads and compiles a model. Neither the file nor the bytes are needed afterwards.
  explicit Session(const std::filesystem::path& path, const SessionOptions& options = {});
  explicit Session(std::span<const std::byte> bytes, const SessionOptions& options = {});

  /// Moving copies, so that no handle is ever empty.
  Session(const Session&) = default;
  Session& operator=(const Session&) = default;

  /// Computes the outputs, in the model's order or that of `options.outputs`. Each owns its memory.
  /// The same inputs give the same bits, whatever the number of threads.
  std::vector<Tensor> run(const Feeds& feeds, const RunOptions& options = {}) const;

  /// The same, but it writes the outputs that are named in `outputs` to those tensors, even if
  /// `options.outputs` leaves them out. Each has the type and shape that the run gives. One may be
  /// an input too: a decoder's cache is then updated in place, and any other is overwritten last. A
  /// run that throws may have written to some.
  std::vector<Tensor> run_into(const Feeds& feeds, const Feeds& outputs,
                               const RunOptions& options = {}) const;

  /// As `run`, with some inputs or outputs on a CUDA card. Those outputs come as DeviceTensors, and
  /// are written even if `options.outputs` leaves them out.
  std::vector<AnyTensor> run_on_device(const Feeds& feeds, const DeviceIo& io,
                                       const RunOptions& options = {}) const;

  /// The inputs that only the session's CUDA card reads. To keep one there saves a copy in each
  /// run, where for any other input it may cost one. Empty on other devices, and if isolated.
  const std::vector<std::string>& card_inputs() const;

  /// As `ModelInfo::read` has it, with the sizes of outputs that follow from those of the inputs.
  const ModelInfo& info() const;
  Device device() const;

  /// The outputs for inputs of these shapes, without a run. A size stays open if it depends on an
  /// input's elements, on a Loop or a Scan, or on a dynamic axis of an input that is left out.
  /// Throws InvalidArgument for shapes that the model cannot take, and Unsupported if isolated.
  std::vector<TensorInfo> infer_outputs(const InputShapes& shapes) const;

  /// Where each step runs, in order. The steps of an If, a Loop or a Scan follow it, and steps that
  /// only view a tensor another way are left out. On a GPU, where the model fixes the sizes, the
  /// copies are those that a run really makes. A tensor past a GPU's limits can still send a step
  /// to the CPU, which a run's profile shows. Throws Closed if the session is.
  std::vector<StepPlacement> placements() const;

  /// What the load noticed in the model and went on without. ferrule itself prints nothing.
  const std::vector<std::string>& warnings() const;

  /// Frees the working memory that is kept between runs.
  void trim() const;

  /// Lets go of the weights and the working memory, for every copy of this session. Runs in flight
  /// finish, and later ones throw Closed. Closing twice is harmless.
  void close() const;

  /// The process that an isolated session runs in. None for any other session, for a closed one,
  /// and from a worker's death until a run starts the next.
  std::optional<std::int64_t> worker_pid() const;

  /// As `Device::open`, but a worker looks for the GPU, so that this process loads no driver. Every
  /// session on such a GPU is isolated.
  static Device isolated_device(std::string_view name);

 private:
  friend class DeviceTensor;
  friend class Plan;
  friend Tensor pinned_tensor(const Device& device, DataType type, Shape shape);
  static const runtime::Device& back_end(const Device& device) { return *device.device_; }

  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace ferrule
