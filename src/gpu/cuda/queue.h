#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "gpu/cuda/context.h"
#include "gpu/driver.h"

namespace ferrule::gpu::cuda {

/// Opens a context's queues, and keeps the work of those that are destroyed before it has ended.
/// For any number of threads.
class Queues : public std::enable_shared_from_this<Queues> {
 public:
  explicit Queues(std::shared_ptr<Context> context) : context_(std::move(context)) {}
  ~Queues();

  std::unique_ptr<Queue> open();

  /// Frees what destroyed queues have left, as far as it has ended.
  void collect() noexcept;

 private:
  class StreamQueue;

  struct Lane {
    std::shared_ptr<CUstream_st> stream;
    std::shared_ptr<Recording> in_flight;
    std::shared_ptr<Recording> earlier;  ///< In flight ahead of it.
  };
  /// A list of one moves without allocating, and so in a destructor.
  using Lanes = std::list<Lane>;

  void abandon(Lanes& lanes) noexcept;

  const std::shared_ptr<Context> context_;
  std::mutex mutex_;
  Lanes abandoned_;
};

}  // namespace ferrule::gpu::cuda
