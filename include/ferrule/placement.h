#pragma once

#include <string>

namespace ferrule {

/// Where one step of a compiled model runs.
struct StepPlacement {
  std::string node;  ///< The name of the node that the step computes.
  std::string op;    ///< Its operator, which may be one that fuses several of the model's.

  /// How it is computed. "shape" is arithmetic on sizes, which is done only when they change.
  std::string kernel;

  std::string device;  ///< As `Device::name` has it.
};

}  // namespace ferrule
