#pragma once

#include <atomic>
#include <memory>

#include "base/cancellation.h"
#include "session/executor.h"
#include "session/isolation/worker.h"

namespace ferrule::isolation {

/// Keeps a model loaded in a worker, and starts another when that one has died. The child of a fork
/// gets a worker of its own.
class Supervisor final : public session::Executor {
 public:
  /// Waits for the first worker's load, and throws its error. `host` lends its threads to copy
  /// large inputs.
  Supervisor(Worker::Task task, std::shared_ptr<const runtime::Device> host,
             const Cancellation& cancelled);
  ~Supervisor() override;

  const Description& description() const { return description_; }

  std::vector<Tensor> run(const session::Arguments& arguments, std::span<const std::size_t> wanted,
                          const RunOptions& options) override;
  std::vector<StepPlacement> placements() const override { return description_.placements; }
  void trim() override;
  std::optional<std::int64_t> worker_pid() override;

 private:
  struct Post;

  /// That of this process.
  Post& post();

  /// The worker, if there is one that is of use.
  std::shared_ptr<Worker> current();

  /// The same, or else a new one, once the pause after the last crash is over.
  std::shared_ptr<Worker> hire(const runtime::Caller& caller);

  const Command command_;
  const std::shared_ptr<const Worker::Task> task_;
  const std::shared_ptr<const runtime::Device> host_;
  Description description_;
  runtime::Clock::duration first_load_{};
  std::atomic<Post*> post_ = nullptr;  // Owned.
};

}  // namespace ferrule::isolation
