#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/device_memory.h"

// All that the GPU back end asks of Vulkan or CUDA.
//
// Errors name the call and the cause. Exhausted memory throws OutOfMemory and harms nothing. A lost
// device throws Failed, from then on, and its objects can still be destroyed. After `close`, and in
// the child of a fork, calls throw DeviceUnavailable and destructors leave the device alone.
//
// Memory, recordings and queues keep alive whatever part of their driver they need, so they may be
// destroyed in any order, on any thread.
namespace ferrule::gpu {

/// The most buffers, and the most bytes of parameters, that a kernel takes.
inline constexpr std::size_t kMaxArguments = 8;
inline constexpr std::size_t kMaxParameterBytes = 736;

/// The defaults are the least that a driver may accept of a device.
struct Limits {
  std::size_t allocation_bytes = std::size_t{1} << 30;
  std::size_t argument_bytes = std::size_t{128} << 20;  ///< Counted from the aligned start.
  std::size_t argument_alignment = 256;  ///< What a driver rounds an argument's start down to.
  std::size_t shared_bytes = std::size_t{32} << 10;
  std::uint32_t group_threads = 256;
  std::array<std::uint32_t, 3> groups = {65535, 65535, 65535};
  std::uint32_t compute_units = 32;  ///< Multiprocessors, for cutting work. It may be a guess.
  bool keeps_denormals = false;
};

/// One allocation. The back end makes few, and divides them itself. For any number of threads.
class Memory : public runtime::DeviceMemory {
 public:
  enum class Kind : std::uint8_t {
    Device,    ///< The only kind that kernels see.
    Upload,    ///< The host writes it, and never reads it.
    Download,  ///< The host reads it.
  };

  /// Copy into Upload memory, and out of Download memory. No work in flight may use those bytes.
  virtual void write(std::size_t offset, std::span<const std::byte> bytes) = 0;
  virtual void read(std::size_t offset, std::span<std::byte> bytes) const = 0;
};

/// Some bytes of an allocation.
struct Range {
  std::shared_ptr<Memory> memory;
  std::size_t offset = 0;
  std::size_t bytes = 0;
};

/// A kernel's buffer. In a command, its offset and size are multiples of 4, and the size is not 0.
struct Argument : Range {
  /// Where index 0 is, in bytes from the start of `memory`. It lies in the range; indices may be
  /// negative.
  std::size_t origin = 0;

  bool is_half = false;  ///< Whether its elements are float16.

  /// Whether index 0 is at a multiple of four elements, if they are floats or halves.
  bool starts_on_four() const { return origin % (is_half ? 8 : 16) == 0; }
};

/// A kernel variant, loaded. Immutable, and valid as long as its driver.
class Program {
 public:
  Program() = default;
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  virtual ~Program() = default;
};

/// How many groups of threads run a kernel.
using Groups = std::array<std::uint32_t, 3>;

/// A launch of a kernel, or a copy. It is within the device's limits, and not empty.
struct Command {
  /// Whether it must wait for all commands before it, and see what they wrote. Without this it may
  /// run at the same time as those since the last barrier.
  bool barrier = false;

  const Program* program = nullptr;  ///< Null for a copy.
  std::vector<Argument> arguments;   ///< By slot, one for each that the kernel declares.
  std::size_t inputs = 0;            ///< So many of the first arguments are only read.
  std::vector<std::uint32_t> parameters;
  Groups groups = {1, 1, 1};

  /// A copy's: of one size, at any offsets, and apart. At least one is Device memory.
  Range from;
  Range to;
};

/// Commands that are ready to run: a command buffer, or a graph. It keeps their memory alive. Only
/// for the queue that made it, and under that queue's thread rule.
class Recording {
 public:
  enum class Use : std::uint8_t {
    Once,      ///< Submitted once, so it should be quick to make.
    Repeated,  ///< Submitted any number of times, so it should be quick to run.
    Timed,     ///< Submitted once, with a timestamp before the first command and after each.
  };

  Recording() = default;
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  virtual ~Recording() = default;

  /// Once a Timed recording has finished: its timestamps, from any epoch. Empty if the device has
  /// no clock.
  virtual std::vector<std::chrono::nanoseconds> timestamps() const { return {}; }
};

/// Where one context's work goes: a command pool and a fence, or a stream. For one thread at a
/// time, which may change between any two calls. Different queues work at the same time.
///
/// It may be destroyed with work in flight, after a run was cancelled or timed out. That must not
/// wait long: the driver keeps the recording until the work has ended.
class Queue {
 public:
  Queue() = default;
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  virtual ~Queue() = default;

  /// There is at least one command, and none is needed afterwards. Work may be in flight.
  virtual std::shared_ptr<Recording> record(std::span<const Command> commands,
                                            Recording::Use use) = 0;

  /// Starts the work, and keeps the recording alive until it has ended. None may be in flight. It
  /// sees what the host has written, and all work that any queue has been waited for.
  virtual void submit(std::shared_ptr<Recording> recording) = 0;

  /// Whether the work ended within `timeout`, or there was none. The host then sees what it wrote.
  /// Once the waits for one submission add up to `gpu_timeout()`, the device counts as lost.
  virtual bool wait(std::chrono::nanoseconds timeout) = 0;
};

/// One open device. Any number of threads may use it at once.
class Driver {
 public:
  Driver() = default;
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  virtual ~Driver() = default;

  /// Such as "vulkan:0".
  virtual std::string name() const = 0;

  /// For people, such as "vulkan:0 (Radeon RX 7600)".
  virtual std::string description() const = 0;

  /// What its kernels' speed depends on, such as "cuda sm_90" or "vulkan amd". Empty if unknown.
  virtual std::string family() const { return {}; }

  virtual const Limits& limits() const = 0;

  /// Whether this variant of a kernel was built in, and the device has the features that it needs.
  virtual bool has(std::string_view variant) const = 0;

  /// For a variant that it has. Only the first call for each does any work.
  virtual const Program& load(std::string_view variant) = 0;

  /// Uninitialised, and aligned to 256 bytes. The size is a multiple of 256, and not 0.
  virtual std::shared_ptr<Memory> allocate(Memory::Kind kind, std::size_t bytes) = 0;

  virtual std::unique_ptr<Queue> open_queue() = 0;

  /// Whether the device has failed for good, so that new sessions need a new driver.
  virtual bool lost() const noexcept = 0;

  /// For the exit hook: refuses new calls, waits a bounded time for calls and work in flight, and
  /// lets go of the device. Other threads may still be using it. Closing twice is harmless.
  virtual void close() noexcept = 0;
};

}  // namespace ferrule::gpu
