#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/cancellation.h"
#include "ferrule/model_info.h"
#include "ferrule/placement.h"
#include "graph/graph.h"
#include "runtime/device.h"
#include "runtime/remote.h"

namespace ferrule::runtime {

/// A value's number within its segment.
using ValueId = std::size_t;
inline constexpr ValueId kOmitted = SIZE_MAX;

struct Step {
  enum class Kind : std::uint8_t {
    Host,    ///< Computed when a run binds, because a shape depends on it.
    View,    ///< Costs nothing, unless strides cannot express it.
    Concat,  ///< Costs nothing for the inputs whose producers write in place.
    Kernel,
  };

  Kind kind;
  std::string name;
  OpPtr op;
  KernelPtr kernel;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;

  /// For errors, such as `node "/head/Conv" (Conv)`.
  std::string describe() const;

  /// Whether an input is neither omitted nor packed.
  bool passes(std::size_t input) const {
    return inputs[input] != kOmitted && !(kernel && kernel->has_packed(input));
  }
};

struct Plan;

/// A node that runs between segments, on the host, from slots to slots: an EagerOp, a ControlOp, or
/// any that touches strings.
struct EagerStep {
  std::string name;
  OpPtr op;
  std::vector<std::size_t> inputs;  ///< kOmitted where one is.
  std::vector<std::size_t> outputs;
  std::vector<std::shared_ptr<const Plan>> bodies;
  std::size_t first_body = 0;         ///< Its number among all the bodies in the plan's steps.
  std::vector<std::size_t> finishes;  ///< The slots that nothing reads after it.
};

/// Steps whose shapes are all known before the first of them runs. A shape that depends on computed
/// data, as NonZero's does, starts a new segment. Dense tensors pass between segments, in slots.
struct Segment {
  struct Input {
    ValueId value;
    std::size_t slot;
    bool decides_shapes = false;  ///< Whether binding reads its elements.
  };
  struct Output {
    /// Where its elements come from, if the device is remote.
    enum class Source : std::uint8_t { Host, Inputs, Device };

    ValueId value;
    std::size_t slot;
    Source source = Source::Host;
  };
  struct Constant {
    ValueId value;
    Fact fact;  ///< Without data if kernels have packed it, or only a remote device reads it.
    Resident resident = {};
  };

  std::vector<Input> inputs;
  std::vector<Constant> constants;
  std::vector<Step> steps;
  std::vector<Output> outputs;
  std::vector<std::size_t> readers;    ///< Per value, how many steps and outputs read it.
  std::vector<bool> halves;            ///< Per value, or empty: a float32 stored as float16.
  std::vector<std::size_t> finishes;   ///< The slots that nothing reads after these steps.
  std::vector<EagerStep> eager_steps;  ///< They run next.
};

/// Who reads a slot's elements. Each outranks those before it.
enum class Readers : std::uint8_t {
  None,
  Device,       ///< A remote device's kernels.
  HostKernels,  ///< Their stream can download it for them.
  Runtime,      ///< A binding or an eager step, which needs it on the host.
};

/// The steps that compute a model's outputs, with weights packed for one device.
/// Immutable once built: any number of threads may run it at once, each in its own Context.
struct Plan {
  /// Frees each of the graph's weights as soon as it has been packed.
  static std::shared_ptr<const Plan> build(Graph graph, std::shared_ptr<const Device> device,
                                           const DeviceOptions& options,
                                           PackedStore* store = nullptr,
                                           const Cancellation& cancelled = {});

  /// Where each step runs, those of bodies included. Views are left out. On a remote device,
  /// a segment whose sizes follow from `inputs` is bound, and lists the copies that it really
  /// makes.
  std::vector<StepPlacement> placements(std::span<const TensorInfo> inputs = {}) const;

  std::shared_ptr<const Device> device;
  DeviceOptions options;
  KernelPtr copier;
  std::vector<Segment> segments;

  /// The graph's inputs fill the first slots.
  std::size_t slot_count = 0;
  std::size_t input_count = 0;

  /// Per slot, if the device is remote. To be an output of the plan is not to be read.
  std::vector<Readers> slot_readers;

  /// The inputs of bools whose bytes must be 0 or 1.
  std::vector<std::size_t> strict_bools;

  std::size_t body_count = 0;

  /// The constants that eager steps read or that are outputs, and their slots.
  std::vector<std::pair<std::size_t, Tensor>> constants;

  struct Output {
    std::size_t slot;
    bool is_shared;  ///< Whether its memory may be an input's, a constant's or another output's.
    Fact fact;

    /// The input whose memory it may take, since it only replaces parts of that.
    std::optional<std::size_t> updates = {};
  };
  std::vector<Output> outputs;
};

}  // namespace ferrule::runtime
