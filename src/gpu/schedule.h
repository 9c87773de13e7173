#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "gpu/driver.h"
#include "runtime/binding.h"
#include "runtime/remote.h"

namespace ferrule::gpu {

/// A context's memory, by Memory::Kind. One may be null or too small, for a schedule that is only
/// made to be measured.
using WorkingMemory = std::array<std::shared_ptr<Memory>, 3>;

/// Something that the host does.
struct HostStep {
  enum class Kind : std::uint8_t { Compute, Send, SendTable, Receive };

  Kind kind;
  std::size_t index = 0;    ///< Of the binding's command or buffer, or of the table.
  std::size_t staging = 0;  ///< Where it writes or reads Upload or Download memory.
  const runtime::Kernel* kernel = nullptr;  ///< What computes. Null for the plain kernel.
};

/// A large buffer of the binding's, which crosses outside the phase's recording.
struct Crossing {
  std::size_t buffer = 0;
  Range home;
};

/// The host takes its steps, and then the device runs its commands while the host waits.
struct Phase {
  std::vector<HostStep> host_steps;
  std::vector<Crossing> uploads;
  std::vector<Command> commands;
  std::vector<Crossing> downloads;
  std::vector<const runtime::Command*> sources;  ///< Per command; null for an upload or download.
  std::optional<std::size_t> fault;      ///< Where in Download memory a kernel may have complained.
  std::shared_ptr<Recording> recording;  ///< Once the schedule has repeated.
};

/// A binding's commands, shared out between the device and the host, with the copies between them.
/// It points into the binding.
struct Schedule {
  /// Where the steps run that can find fault with their data.
  enum class Checks : std::uint8_t { OnDevice, OnHost };

  /// Inputs and outputs of `least_bulk_bytes` or more become Crossings.
  static Schedule make(const runtime::SegmentRun& run, Driver& driver, const WorkingMemory& memory,
                       const runtime::Kernel& host_copier, std::size_t least_bulk_bytes,
                       Checks checks);

  std::vector<Phase> phases;
  std::vector<std::vector<std::byte>> tables;

  /// Per buffer: its place in the host's arena, if it is used there and has no tensor.
  std::vector<std::optional<std::size_t>> host_places;

  std::array<std::size_t, 3> bytes = {};  ///< What it needs of each kind of working memory.
  std::size_t host_bytes = 0;
};

}  // namespace ferrule::gpu
