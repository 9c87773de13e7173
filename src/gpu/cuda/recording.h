#pragma once

#include <memory>
#include <span>

#include "gpu/cuda/context.h"
#include "gpu/driver.h"

namespace ferrule::gpu::cuda {

/// Commands as CUDA takes them.
class Work : public Recording {
 public:
  /// What is repeated becomes a graph. That is built node by node, not captured from a stream, so
  /// that no other thread's calls can spoil it and steps which share no memory can overlap.
  /// So does what is timed: steps that are launched singly wait for the host, which is slower than
  /// most of them.
  static std::shared_ptr<Work> make(Context& context, std::span<const Command> commands, Use use);

  /// If it throws, a part may have been queued.
  virtual void enqueue(const Scope& scope, CUstream_st* stream) const = 0;
};

}  // namespace ferrule::gpu::cuda
