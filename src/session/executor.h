#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "ferrule/options.h"
#include "ferrule/placement.h"
#include "ferrule/tensor.h"
#include "session/signature.h"

namespace ferrule::session {

class ModelRunner;

/// What runs a session's model: this process, or a worker. For any number of threads.
class Executor {
 public:
  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  /// Returns the model's outputs in order. Unless `wanted` is empty,
  /// those at other positions may be no tensor.
  virtual std::vector<Tensor> run(const Arguments& arguments, std::span<const std::size_t> wanted,
                                  const RunOptions& options) = 0;

  virtual std::vector<StepPlacement> placements() const = 0;
  virtual void trim() = 0;

  /// Null unless the model is in this process.
  virtual ModelRunner* runner() { return nullptr; }
  virtual std::optional<std::int64_t> worker_pid() { return std::nullopt; }
};

}  // namespace ferrule::session
