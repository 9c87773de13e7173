#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ferrule/device.h"
#include "ferrule/tensor.h"

namespace ferrule {

// Later releases add fields at the end of these structs. Programs then compile unchanged, and the
// shared library takes a new version in its name.

/// What the factors of convolutions, matrix products and attention may be rounded to, to be faster.
/// Tensors stay in float32. A device that lacks the format computes in float32. On a GPU, a float16
/// model allows Float16 itself.
enum class Precision {
  Float32,
  Tf32,     ///< For GPUs: the range of float32, with 11 significant bits.
  Float16,  ///< For GPUs.

  /// Float16 on a GPU. On an x86 processor, scaled 16-bit integers, about as exact and with the
  /// range of float32. Beside weights of 4 or 8 bits, int8 on any processor.
  Fast,
};

struct CustomNode;

/// Computes one node on the host, on the thread that called `run`. An input that the node omits is
/// no tensor. What it throws ends the run, with an error that names the node.
using CustomKernel = std::function<std::vector<Tensor>(std::span<const Tensor> inputs)>;

/// An operator of the caller's own. `ferrule/custom_operator.h` has the rest.
struct CustomOperator {
  /// With its domain, such as "com.example.Swish".
  std::string type;

  /// Called at the load for each node of this type. No two threads ever call one kernel at once:
  /// when runs overlap in a node, this is called again, on their threads, for more kernels.
  std::function<CustomKernel(CustomNode& node)> make_kernel;

  /// The file that `load_operator_library` found it in. An isolated session's worker loads that.
  std::filesystem::path library = {};
};

/// How to load a model.
struct SessionOptions {
  /// `Device::cpu()` if not given.
  std::optional<Device> device = {};

  /// The most threads that one run uses, the caller's included. 0 means all that the device has.
  int threads = 0;

  /// Whether to fold and fuse operators. Off, every node runs as the model has it.
  bool optimize = true;

  /// Whether 3×3 convolutions may use Winograd's algorithm, which is faster and rounds differently.
  /// Even so, a NaN, an infinity or a huge value reaches only the outputs whose windows hold it:
  /// the tiles around it are computed directly.
  bool winograd = true;

  /// The most bytes of working memory that all runs together may hold, weights apart. A run that
  /// needs more throws OutOfMemory. 0 means no limit.
  std::size_t memory_limit = 0;

  /// Where external weights are. By default that is the model file's folder; a model given as
  /// bytes has no default.
  std::filesystem::path data_folder = {};

  /// Tensors inside the model to make outputs too, by name. They follow the model's own outputs.
  std::vector<std::string> extra_outputs = {};

  Precision precision = Precision::Float32;

  /// Whether the model runs in a worker process, so that a driver that crashes or hangs there gives
  /// an error here. FERRULE_ISOLATE=1 in the environment turns it on for every session.
  bool isolate = false;

  /// Whether the weights of a plan file are mapped, so that processes share one copy. The file may
  /// then be replaced or deleted, but not written to, while the session lives.
  bool map_weights = false;

  /// For the random operators that the model gives no seed. Without it, the system seeds them.
  std::optional<std::uint64_t> seed = {};

  /// Asked all through the load, on the calling thread, and never after it. True makes the load
  /// throw Cancelled.
  std::function<bool()> cancelled = {};

  /// For this session alone. They come before ferrule's own, and the last of one type counts.
  std::vector<CustomOperator> operators = {};

  /// Weights to use in place of those of the main graph, by name. Each has the type and shape of
  /// the one that it replaces. The load copies them.
  std::map<std::string, Tensor> weights = {};

  /// Files of external weights that are in memory, by the name that the model has for them. They
  /// are not needed after the load.
  std::map<std::string, std::span<const std::byte>> data_files = {};

  /// Fixed sizes for the inputs' dynamic axes, by an axis's name, or by its denotation, such as
  /// "DATA_BATCH". Runs with other sizes are refused.
  std::map<std::string, std::int64_t> axis_sizes = {};
  std::map<std::string, std::int64_t> denoted_sizes = {};
};

/// What one step of a run did.
struct StepProfile {
  std::string node;    ///< The name of the node that the step computes.
  std::string kernel;  ///< How it was computed.
  std::string shapes;  ///< Its first input and first output, for people.
  double flop = 0;     ///< Multiplications and additions by the textbook count; 0 if not counted.
  std::chrono::nanoseconds start{};  ///< Since the run began.
  std::chrono::nanoseconds duration{};
};

/// How to run a model once.
struct RunOptions {
  /// The outputs to return, by name. Empty means all. The others are computed all the same.
  std::vector<std::string> outputs = {};

  /// Past this time the run throws TimedOut, at the end of the current step.
  std::optional<std::chrono::nanoseconds> timeout = {};

  /// Asked before each step, on the calling thread. True makes the run throw Cancelled.
  std::function<bool()> cancelled = {};

  /// Told about each step when it ends, on the calling thread.
  std::function<void(const StepProfile&)> profile = {};

  /// Which run's random numbers to draw: with a seed, equal run numbers give equal draws. By
  /// default each of a session's runs takes the next number, from 0.
  std::optional<std::uint64_t> run_number = {};
};

}  // namespace ferrule
