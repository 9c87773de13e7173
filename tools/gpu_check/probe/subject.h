#pragma once

#include <memory>
#include <string>
#include <vector>

#include "session/compile.h"
#include "tap.h"

namespace ferrule::probe {

/// A model with its inputs, on a tapped card.
class Subject {
 public:
  /// Each of the `inputs` is NAME=FILE.npy. It throws if the load has a warning.
  Subject(std::shared_ptr<gpu::Driver> card, Precision precision, const std::string& model,
          const std::vector<std::string>& inputs);

  Tap& tap() const { return *tap_; }
  const std::vector<Tensor>& inputs() const { return arguments_.tensors; }
  std::vector<Tensor> run() const { return model_.runner->run(arguments_, {}); }

  /// Runs as for the first time, and returns what the card was given.
  std::vector<gpu::Command> capture() const;

 private:
  std::shared_ptr<Tap> tap_;
  session::Compiled model_;
  session::Arguments arguments_;
};

}  // namespace ferrule::probe
