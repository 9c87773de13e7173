#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "base/workers.h"
#include "gpu/driver.h"
#include "gpu/sharing.h"
#include "runtime/caller.h"
#include "runtime/workspace.h"

namespace ferrule::gpu {

/// A queue that takes a submission while one other is in flight, so that the device need not wait
/// for the host between them. A barrier in the later one also waits for the earlier one.
class ChainingQueue : public Queue {
 public:
  /// As `wait`, for all submissions but the last.
  virtual bool wait_for_earlier(std::chrono::nanoseconds timeout) = 0;

  /// The smallest copy that is worth a submission of its own.
  virtual std::size_t least_bulk_bytes() const = 0;
};

/// A copy between any of the host's memory and as many bytes on the device.
struct BulkCopy {
  std::span<std::byte> host;  ///< An upload only reads it.
  Range device;
};

/// A context's queue, with the large copies before and after its recordings. Pinned memory is
/// copied as it lies. Other memory is staged in pieces: the host's threads copy one while the
/// device copies its neighbour. For one thread at a time.
class TransferQueue {
 public:
  struct Job {
    std::span<const BulkCopy> uploads = {};
    std::shared_ptr<Recording> recording =
        {};  ///< Or null. After uploads, it begins with a barrier.
    std::span<const BulkCopy> downloads = {};

    /// Whether the device gets memory that may be freed as soon as the run has thrown.
    bool borrows_memory = false;
  };

  /// The driver and the budget outlive it. `workers` is called only for large copies.
  TransferQueue(Driver& driver, runtime::MemoryBudget& budget, std::function<Workers()> workers);

  /// Smaller copies are quicker as commands of a recording.
  std::size_t least_bulk_bytes() const;

  std::shared_ptr<Recording> record(std::span<const Command> commands, Recording::Use use) {
    return queue_->record(commands, use);
  }

  /// Does the job's three parts in order, and waits. If it throws, work may still be in flight,
  /// but none on borrowed or pinned memory unless the device is lost or closed.
  void run(const Job& job, const runtime::Caller& caller);

  /// Waits for what a job that threw has left in flight.
  void finish(const runtime::Caller& caller) { wait_until(0, caller); }

  /// `Memory::write` and `Memory::read`, on several threads if there is much to copy.
  void write(Memory& to, std::size_t offset, std::span<const std::byte> from) const;
  void read(const Memory& from, std::size_t offset, std::span<std::byte> to) const;

  /// Frees the staging memory.
  void trim() noexcept;

 private:
  /// Two pieces are in flight while the host copies a third.
  using Ring = std::array<Range, 3>;

  /// A piece that is on its way to staging memory.
  struct Arrival {
    std::size_t submission;
    const Memory* staging;
    std::span<std::byte> to;
  };

  void upload(const BulkCopy& copy, const runtime::Caller& caller);
  void download(const BulkCopy& copy, const runtime::Caller& caller);
  Range find_pinned(std::span<const std::byte> host);
  std::size_t piece_bytes(std::size_t total) const;
  Range next_staging(Memory::Kind kind, std::size_t bytes);
  void submit_copy(const Command& copy, const runtime::Caller& caller);
  void submit(std::shared_ptr<Recording> recording, const runtime::Caller& caller);
  void wait_until(std::size_t in_flight, const runtime::Caller& caller);
  void receive_arrivals();
  void share_copy(std::size_t bytes, const Workers::Body& copy) const;

  Driver& driver_;
  const Sharing* const sharing_;  // The driver, if it is one.
  const std::unique_ptr<Queue> queue_;
  ChainingQueue* const chaining_;  // The same, if it is one.
  const std::function<Workers()> workers_;
  const bool is_limited_;
  runtime::Charge charge_;
  Ring upload_ring_;
  Ring download_ring_;
  std::size_t submitted_ = 0;
  std::size_t ended_ = 0;

  // Of the current job.
  std::size_t staged_ = 0;
  std::vector<Arrival> arrivals_;
  bool borrows_memory_ = false;
};

}  // namespace ferrule::gpu
