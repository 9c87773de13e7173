#pragma once

#include <cstddef>
#include <vector>

#include "ferrule/session.h"
#include "runtime/context.h"
#include "session/signature.h"

namespace ferrule::session {

/// Ends the error for an output that has outgrown the input whose memory it was to take.
inline constexpr const char* kCacheIsFull =
    ": the cache is full, so give it a longer one or start a new sequence";

/// The tensors that the caller of one run has given for its outputs. Kernels write straight into
/// those that overlap nothing, or that are just the input which they update. The others are filled
/// once the run has ended.
class BoundOutputs {
 public:
  /// All three outlive it.
  BoundOutputs(const ModelInfo& info, const Feeds& outputs, const Arguments& arguments);

  /// For a run of this plan. They refer to this object.
  runtime::Places places(const runtime::Plan& plan);

  /// Replaces those of a run's results with the tensors that were given for them.
  void deliver(std::vector<Tensor>& results) const;

 private:
  void check(std::size_t output, DataType type, const Shape& shape) const;

  const ModelInfo& info_;
  const Arguments& arguments_;
  std::vector<const Tensor*> targets_;  // For each of the model's outputs, or null.
  std::vector<std::size_t> bound_;      // The places of those that are not null.
  std::vector<bool> is_direct_;
};

}  // namespace ferrule::session
