#include "session/isolation/channel.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <utility>

#include "base/memory.h"
#include "base/system.h"
#include "cpu/platform.h"

namespace ferrule::isolation {
namespace {

/// A long write is shown in pieces, so that the reader copies one while the writer copies the next.
constexpr std::size_t kPieceBytes = std::size_t{128} << 10;

/// Long enough for a piece, a tiny model's run, or a caller's next call: each takes less time than
/// waking a thread does.
constexpr auto kSpinBeforeSleep = std::chrono::microseconds(60);

bool holds(std::span<const std::byte> whole, std::size_t offset, std::size_t count) {
  return offset <= whole.size() && count <= whole.size() - offset;
}

}  // namespace

/// What one side tells the other. Zeros are its first state.
struct alignas(2 * kAlignment) Channel::Side {
  std::atomic<std::uint64_t> written;
  std::atomic<std::uint64_t> read;  ///< Kept up only within the ring.
  std::atomic<std::int32_t> core;
  std::atomic<std::uint32_t> is_asleep;
  alignas(kAlignment) std::atomic<std::uint32_t> wants_stop;
  std::atomic<std::uint32_t> has_closed;

  static_assert(std::atomic<std::uint64_t>::is_always_lock_free);
};

Channel::Channel(Link link, Role role)
    : link_(std::move(link)),
      role_(role),
      process_(process_id()),
      own_(reinterpret_cast<Side*>(link_.memory.get()) + (role == Role::Parent ? 0 : 1)),
      other_(reinterpret_cast<Side*>(link_.memory.get()) + (role == Role::Parent ? 1 : 0)),
      out_{link_.memory.get() + kHeaderBytes},
      in_{out_.memory + kStraightBytes + kRingBytes} {
  if (role == Role::Worker) std::swap(out_, in_);
}

Channel::~Channel() { close(); }

void Channel::close() {
  if (process_id() != process_) return;
  own_->has_closed = 1;
  wake();
}

std::span<std::byte> Channel::Stream::next(std::uint64_t count) const {
  const std::uint64_t place = offset() < kStraightBytes
                                  ? offset()
                                  : kStraightBytes + ((offset() - kStraightBytes) % kRingBytes);
  const std::uint64_t in_one_piece = kStraightBytes + kRingBytes - place;
  return {memory + place,
          static_cast<std::size_t>(std::min<std::uint64_t>({count, in_one_piece, kPieceBytes}))};
}

std::span<const std::byte> Channel::Stream::straight_part() const {
  return {memory, static_cast<std::size_t>(std::min<std::uint64_t>(offset(), kStraightBytes))};
}

void Channel::next_exchange() {
  out_.start = out_.position;
  in_.start = in_.position;
  own_->wants_stop.store(0, std::memory_order_relaxed);
}

std::uint64_t Channel::room() const {
  const std::uint64_t ring_start = out_.start + kStraightBytes;
  if (out_.position < ring_start) return ring_start - out_.position;
  const std::uint64_t in_ring = out_.position - std::max(other_->read.load(), ring_start);
  if (in_ring > kRingBytes) throw Damaged("it has read what was not written");
  return kRingBytes - in_ring;
}

std::uint64_t Channel::unread() const {
  const std::uint64_t count = other_->written - in_.position;
  if (count > kStraightBytes + kRingBytes)
    throw Damaged("it has written more than there is room for");
  return count;
}

void Channel::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    if (room() == 0) {
      flush();
      if (!wait_until([&] { return room() != 0; })) return;
    }
    const std::span<std::byte> piece = out_.next(std::min<std::uint64_t>(room(), bytes.size()));
    std::memcpy(piece.data(), bytes.data(), piece.size());
    out_.position += piece.size();
    bytes = bytes.subspan(piece.size());
    // The worker reads the straight part in place, and so has nothing to do until it is whole.
    if (!bytes.empty() && (role_ == Role::Worker || out_.offset() > kStraightBytes)) flush();
  }
}

std::byte* Channel::write_in_place(std::size_t count) {
  if (!out_.is_straight(count)) return nullptr;
  return out_.memory + (std::exchange(out_.position, out_.position + count) - out_.start);
}

std::optional<std::size_t> Channel::offset_of(std::span<const std::byte> bytes) const {
  const std::span<const std::byte> written = out_.straight_part();
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(bytes.data()) -
                             reinterpret_cast<std::uintptr_t>(written.data());
  return holds(written, offset, bytes.size()) ? std::optional(offset) : std::nullopt;
}

void Channel::publish() {
  own_->core.store(current_core(), std::memory_order_relaxed);
  own_->written = out_.position;
}

void Channel::flush() {
  publish();
  wake();
}

void Channel::wake() {
  if (other_->is_asleep != 0 && other_->is_asleep.exchange(0) != 0) link_.ring();
}

void Channel::await() {
  if (unread() == 0 && !wait_until([&] { return unread() != 0; })) throw HungUp();
}

void Channel::read(std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    await();
    const std::span<std::byte> piece = in_.next(std::min<std::uint64_t>(unread(), bytes.size()));
    std::memcpy(bytes.data(), piece.data(), piece.size());
    in_.position += piece.size();
    bytes = bytes.subspan(piece.size());
    if (in_.offset() > kStraightBytes) {
      own_->read = in_.position;
      wake();
    }
  }
}

const std::byte* Channel::read_in_place(std::size_t count) {
  if (!in_.is_straight(count)) return nullptr;
  if (unread() < count && !wait_until([&] { return unread() >= count; })) throw HungUp();
  const std::byte* const bytes = in_.memory + in_.offset();
  in_.position += count;
  return bytes;
}

std::span<const std::byte> Channel::look_back(std::size_t offset, std::size_t count) const {
  if (!holds(in_.straight_part(), offset, count)) throw Damaged("it points past what it wrote");
  return in_.straight_part().subspan(offset, count);
}

void Channel::align_writing() {
  const std::array<std::byte, kAlignment> padding{};
  write(std::span(padding).first((kAlignment - (out_.offset() % kAlignment)) % kAlignment));
}

void Channel::align_reading() {
  std::array<std::byte, kAlignment> padding{};
  read(std::span(padding).first((kAlignment - (in_.offset() % kAlignment)) % kAlignment));
}

void Channel::ask_to_stop() { own_->wants_stop = 1; }

bool Channel::is_asked_to_stop() const { return other_->wants_stop != 0 || is_closed_by_other(); }

bool Channel::has_news() const { return other_->written != in_.position; }

bool Channel::is_closed_by_other() const { return other_->has_closed != 0; }

bool Channel::wait_until(const std::function<bool()>& is_ready) {
  using std::chrono::steady_clock;
  // On the other side's core, spinning would only keep it from working.
  const int core = current_core();
  if (core < 0 || core != other_->core.load(std::memory_order_relaxed)) {
    for (const auto end = steady_clock::now() + kSpinBeforeSleep; steady_clock::now() < end;) {
      if (is_ready()) return true;
      cpu::relax();
    }
  }
  while (!is_ready()) {
    const std::chrono::milliseconds longest = patience_ ? patience_() : std::chrono::hours(1);
    // Either the other side sees this flag and rings, or this side sees what it did.
    own_->is_asleep = 1;
    const bool is_there = is_ready() || (other_->has_closed == 0 && link_.listen(longest));
    own_->is_asleep = 0;
    if (!is_there) return is_ready();
  }
  return true;
}

}  // namespace ferrule::isolation
