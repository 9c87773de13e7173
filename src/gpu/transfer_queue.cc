#include "gpu/transfer_queue.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "gpu/transfer.h"

namespace ferrule::gpu {
namespace {

// Nothing overlaps the first piece or the last, but each piece costs a submission.
constexpr std::size_t kPiecesPerCopy = 8;
constexpr std::size_t kSmallestPiece = std::size_t{1} << 20;
constexpr std::size_t kLargestPiece = std::size_t{4} << 20;

/// What one thread copies in about 10 microseconds.
constexpr std::size_t kTaskBytes = std::size_t{128} << 10;

/// Waking threads takes as long as copying this much.
constexpr std::size_t kLeastSharedBytes = 4 * kTaskBytes;

Range part_of(const Range& whole, std::size_t offset, std::size_t bytes) {
  return {whole.memory, whole.offset + offset, bytes};
}

}  // namespace

TransferQueue::TransferQueue(Driver& driver, runtime::MemoryBudget& budget,
                             std::function<Workers()> workers)
    : driver_(driver),
      sharing_(dynamic_cast<const Sharing*>(&driver)),
      queue_(driver.open_queue()),
      chaining_(dynamic_cast<ChainingQueue*>(queue_.get())),
      workers_(std::move(workers)),
      is_limited_(budget.is_limited()),
      charge_(budget) {}

std::size_t TransferQueue::least_bulk_bytes() const {
  return chaining_ != nullptr ? chaining_->least_bulk_bytes() : SIZE_MAX;
}

void TransferQueue::run(const Job& job, const runtime::Caller& caller) {
  finish(caller);
  borrows_memory_ = job.borrows_memory;
  try {
    staged_ = 0;
    for (const BulkCopy& copy : job.uploads) upload(copy, caller);
    if (job.recording) submit(job.recording, caller);
    staged_ = 0;
    for (const BulkCopy& copy : job.downloads) download(copy, caller);
    while (ended_ < submitted_) {
      wait_until(arrivals_.empty() ? 0 : submitted_ - ended_ - 1, caller);
      receive_arrivals();
    }
  } catch (...) {
    arrivals_.clear();
    if (borrows_memory_ && !driver_.lost()) drain(*queue_);
    throw;
  }
}

void TransferQueue::upload(const BulkCopy& copy, const runtime::Caller& caller) {
  if (const Range pinned = find_pinned(copy.host); pinned.memory) {
    return submit_copy({.from = pinned, .to = copy.device}, caller);
  }
  const std::size_t piece = piece_bytes(copy.host.size());
  for (std::size_t done = 0; done < copy.host.size(); done += piece) {
    const std::size_t bytes = std::min(piece, copy.host.size() - done);
    const Range staging = next_staging(Memory::Kind::Upload, bytes);
    write(*staging.memory, 0, copy.host.subspan(done, bytes));
    submit_copy({.from = staging, .to = part_of(copy.device, done, bytes)}, caller);
  }
}

void TransferQueue::download(const BulkCopy& copy, const runtime::Caller& caller) {
  if (const Range pinned = find_pinned(copy.host); pinned.memory) {
    submit_copy({.barrier = true, .from = copy.device, .to = pinned}, caller);
    return receive_arrivals();
  }
  const std::size_t piece = piece_bytes(copy.host.size());
  for (std::size_t done = 0; done < copy.host.size(); done += piece) {
    const std::size_t bytes = std::min(piece, copy.host.size() - done);
    const Range staging = next_staging(Memory::Kind::Download, bytes);
    submit_copy({.barrier = true, .from = part_of(copy.device, done, bytes), .to = staging},
                caller);
    arrivals_.push_back({submitted_, staging.memory.get(), copy.host.subspan(done, bytes)});
    receive_arrivals();
  }
}

Range TransferQueue::find_pinned(std::span<const std::byte> host) {
  if (sharing_ == nullptr || host.size() < least_bulk_bytes()) return {};
  Range pinned = sharing_->find_pinned(host);
  if (pinned.memory) borrows_memory_ = true;
  return pinned;
}

std::size_t TransferQueue::piece_bytes(std::size_t total) const {
  const std::size_t smallest = std::clamp(least_bulk_bytes(), kSmallestPiece, kLargestPiece);
  return std::clamp(std::bit_ceil(total / kPiecesPerCopy), smallest, kLargestPiece);
}

// Its last use lies three submissions back, and so has ended and been received.
Range TransferQueue::next_staging(Memory::Kind kind, std::size_t bytes) {
  Ring& ring = kind == Memory::Kind::Upload ? upload_ring_ : download_ring_;
  Range& slot = ring[staged_++ % ring.size()];
  if (slot.bytes < bytes) {
    const std::size_t room = padded(is_limited_ ? bytes : std::bit_ceil(bytes));
    charge_.remove(std::exchange(slot, {}).bytes);
    charge_.add(room);
    try {
      slot = {allocate_on(driver_, kind, room), 0, room};
    } catch (...) {
      charge_.remove(room);
      throw;
    }
  }
  return part_of(slot, 0, bytes);
}

void TransferQueue::submit_copy(const Command& copy, const runtime::Caller& caller) {
  caller.stop_if_asked();
  submit(record({&copy, 1}, Recording::Use::Once), caller);
}

void TransferQueue::submit(std::shared_ptr<Recording> recording, const runtime::Caller& caller) {
  wait_until(chaining_ != nullptr ? 1 : 0, caller);
  queue_->submit(std::move(recording));
  ++submitted_;
}

void TransferQueue::wait_until(std::size_t in_flight, const runtime::Caller& caller) {
  if (submitted_ - ended_ <= in_flight) return;
  while (!(in_flight == 0 ? queue_->wait(kWaitSlice) : chaining_->wait_for_earlier(kWaitSlice))) {
    caller.stop_if_asked();
  }
  ended_ = submitted_ - in_flight;
}

void TransferQueue::receive_arrivals() {
  while (!arrivals_.empty() && arrivals_.front().submission <= ended_) {
    read(*arrivals_.front().staging, 0, arrivals_.front().to);
    arrivals_.erase(arrivals_.begin());
  }
}

void TransferQueue::write(Memory& to, std::size_t offset, std::span<const std::byte> from) const {
  if (from.size() < kLeastSharedBytes) return to.write(offset, from);
  share_copy(from.size(), [&](int64_t begin, int64_t end) {
    to.write(offset + begin, from.subspan(begin, end - begin));
  });
}

void TransferQueue::read(const Memory& from, std::size_t offset, std::span<std::byte> to) const {
  if (to.size() < kLeastSharedBytes) return from.read(offset, to);
  share_copy(to.size(), [&](int64_t begin, int64_t end) {
    from.read(offset + begin, to.subspan(begin, end - begin));
  });
}

/// Calls `copy` for stretches of bytes.
void TransferQueue::share_copy(std::size_t bytes, const Workers::Body& copy) const {
  const auto at = [&](int64_t task) {
    return static_cast<int64_t>(std::min(task * kTaskBytes, bytes));
  };
  const auto tasks = static_cast<int64_t>((bytes + kTaskBytes - 1) / kTaskBytes);
  workers_().share(tasks, kTaskBytes / sizeof(float),
                   [&](int64_t begin, int64_t end) { copy(at(begin), at(end)); });
}

void TransferQueue::trim() noexcept {
  upload_ring_ = download_ring_ = {};
  charge_.clear();
}

}  // namespace ferrule::gpu
