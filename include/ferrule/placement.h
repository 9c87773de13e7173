#pragma once

#include <cstdint>
#include <string>

namespace ferrule {

/// Where one step of a compiled model runs.
struct StepPlacement {
  std::string node;  ///< The name of the node that the step computes.
  std::string op;    ///< Its operator, which may be one that fuses several of the model's.

  /// How it is computed. "shape" is arithmetic on sizes, which is done only when they change.
  std::string kernel;

  std::string device;  ///< As `Device::name` has it.

  /// What it reads and writes, weights apart. 0 unless the session is on a GPU and the model
  /// fixes the step's sizes.
  std::uint64_t bytes = 0;
};

}  // namespace ferrule
