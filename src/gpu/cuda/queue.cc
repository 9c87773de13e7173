#include "gpu/cuda/queue.h"

#include <algorithm>
#include <utility>

#include "gpu/cuda/recording.h"
#include "gpu/transfer_queue.h"

namespace ferrule::gpu::cuda {

class Queues::StreamQueue final : public ChainingQueue {
 public:
  explicit StreamQueue(std::shared_ptr<Queues> owner) : owner_(std::move(owner)), lanes_(1) {
    const Scope scope(context());
    CUstream_st* stream = nullptr;
    // Any other stream would take turns with the default stream, and so with all of PyTorch's work.
    scope.call(&Api::cuStreamCreate, &stream, kStreamNonBlocking);
    lane().stream = scope.own(Resource::Kind::Stream, stream);
  }

  ~StreamQueue() override {
    if (lane().in_flight) owner_->abandon(lanes_);
  }

  std::shared_ptr<Recording> record(std::span<const Command> commands,
                                    Recording::Use use) override {
    return Work::make(context(), commands, use);
  }

  void submit(std::shared_ptr<Recording> recording) override {
    const Scope scope(context());
    if (lane().in_flight) {
      if (!boundary_) boundary_ = scope.make_event(kEventDisableTiming);
      scope.call(&Api::cuEventRecord, boundary_.get(), lane().stream.get());
    }
    lane().earlier = std::exchange(lane().in_flight, std::move(recording));
    submitted_ = Clock::now();
    try {
      static_cast<const Work&>(*lane().in_flight).enqueue(scope, lane().stream.get());
    } catch (...) {
      // The caller takes it that nothing has started, and may use the memory again.
      scope.api().cuStreamSynchronize(lane().stream.get());
      lane().earlier = lane().in_flight = nullptr;
      throw;
    }
  }

  bool wait(std::chrono::nanoseconds timeout) override {
    if (!wait_for(&Api::cuStreamQuery, lane().stream.get(), timeout)) return false;
    lane().earlier = lane().in_flight = nullptr;
    return true;
  }

  bool wait_for_earlier(std::chrono::nanoseconds timeout) override {
    if (lane().earlier && !wait_for(&Api::cuEventQuery, boundary_.get(), timeout)) return false;
    lane().earlier = nullptr;
    return true;
  }

  std::size_t least_bulk_bytes() const override { return std::size_t{256} << 10; }

 private:
  template <class Handle>
  bool wait_for(Function<Handle*> Api::* query, Handle* handle, std::chrono::nanoseconds timeout) {
    // A Scope for each question, so that no wait holds up the exit.
    const auto has_ended = [&] {
      if (Scope(context()).has_ended(query, handle)) return true;
      context().expect_progress(submitted_);
      return false;
    };
    const Clock::time_point now = Clock::now();
    const auto longest = std::min<Clock::duration>(timeout, Clock::time_point::max() - now);
    return poll(has_ended, submitted_, now + longest);
  }

  Context& context() const { return *owner_->context_; }
  Lane& lane() { return lanes_.front(); }

  const std::shared_ptr<Queues> owner_;
  Lanes lanes_;
  std::shared_ptr<CUevent_st> boundary_;  // Between the two submissions in flight.
  Clock::time_point submitted_;
};

Queues::~Queues() {
  collect();
  // What is still in flight must not be freed under the card. Closing waits for it first.
  if (!abandoned_.empty()) context_->close();
}

std::unique_ptr<Queue> Queues::open() {
  collect();
  return std::make_unique<StreamQueue>(shared_from_this());
}

void Queues::abandon(Lanes& lanes) noexcept {
  if (const Scope scope(*context_, std::nothrow); scope) {
    const std::scoped_lock lock(mutex_);
    abandoned_.splice(abandoned_.end(), lanes);
  }
  collect();
}

void Queues::collect() noexcept {
  const Scope scope(*context_, std::nothrow);
  if (!scope) return;
  Lanes ended;  // Freed after the lock has gone, because freeing may wait for the card.
  const std::scoped_lock lock(mutex_);
  for (auto next = abandoned_.begin(); next != abandoned_.end();) {
    const auto lane = next++;
    if (scope.api().cuStreamQuery(lane->stream.get()) != Result::NotReady) {
      ended.splice(ended.end(), abandoned_, lane);
    }
  }
}

}  // namespace ferrule::gpu::cuda
