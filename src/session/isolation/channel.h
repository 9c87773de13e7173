#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <stdexcept>

#include "session/isolation/system.h"

namespace ferrule::isolation {

/// The other side has gone in the middle of a message.
struct HungUp : std::exception {};

/// What the other side has sent makes no sense.
struct Damaged : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A stream of bytes each way between a thread of the parent and one of the worker, in shared
/// memory. They take turns: a request, then its reply. Whatever the other side does to the memory,
/// this side stays within it. For one thread at a time.
///
/// Each way, the start of a message has room of its own, where it can be read in place. The rest
/// passes through a ring, so a message may have any size.
class Channel {
 public:
  static constexpr std::size_t kStraightBytes = std::size_t{8} << 20;
  static constexpr std::size_t kRingBytes = std::size_t{1} << 20;
  static constexpr std::size_t kHeaderBytes = 4096;
  static constexpr std::size_t kLinkBytes = kHeaderBytes + 2 * (kStraightBytes + kRingBytes);

  enum class Role { Parent, Worker };

  /// Asked before each sleep, for how long it may last. It throws to end the wait.
  using Patience = std::function<std::chrono::milliseconds()>;

  Channel(Link link, Role role);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  /// With none, a wait lasts until the other side acts or goes.
  void set_patience(Patience patience) { patience_ = std::move(patience); }

  /// Both sides call this before each request. It takes back a wish to stop.
  void next_exchange();

  /// What the other side will never read is dropped, since it may have said why.
  void write(std::span<const std::byte> bytes);

  /// Room for the next bytes, for the caller to fill. Null if they would pass through the ring.
  std::byte* write_in_place(std::size_t count);

  /// Whether that many more bytes can be written in place.
  bool fits_in_place(std::size_t count) const { return out_.is_straight(count); }

  /// Where these bytes are in the message so far, if they were written in place.
  std::optional<std::size_t> offset_of(std::span<const std::byte> bytes) const;

  /// Shows the other side all that is written, and wakes it.
  void flush();

  /// The same, but it is left to look in its own time.
  void publish();

  /// Waits until there is something to read.
  void await();
  void read(std::span<std::byte> bytes);

  /// The next bytes where they lie, until the next exchange. Null, with nothing read, if they pass
  /// through the ring. Only for one who trusts the other side not to change them.
  const std::byte* read_in_place(std::size_t count);

  /// Bytes that have been read already, from before the ring. Throws Damaged for any others.
  std::span<const std::byte> look_back(std::size_t offset, std::size_t count) const;

  /// Both sides call theirs at the same point, so that what follows starts a cache line.
  void align_writing();
  void align_reading();

  void ask_to_stop();

  /// Also true once the other side has closed the channel.
  bool is_asked_to_stop() const;

  /// Whether the other side has written anything that is unread.
  bool has_news() const;

  /// As the destructor does. Only `is_closed_by_other` may follow.
  void close();
  bool is_closed_by_other() const;

 private:
  struct Side;

  struct Stream {
    std::byte* memory;
    std::uint64_t position = 0;  ///< The bytes so far, of all messages.
    std::uint64_t start = 0;     ///< The position of this message.

    std::uint64_t offset() const { return position - start; }

    /// Whether that many more bytes end before the ring.
    bool is_straight(std::uint64_t count) const {
      return count <= kStraightBytes && offset() <= kStraightBytes - count;
    }

    /// The message so far, up to the ring.
    std::span<const std::byte> straight_part() const;

    /// Up to `count` bytes at the position that lie in one piece.
    std::span<std::byte> next(std::uint64_t count) const;
  };

  std::uint64_t room() const;
  std::uint64_t unread() const;
  void wake();

  /// False if the other side goes first.
  bool wait_until(const std::function<bool()>& is_ready);

  const Link link_;
  const Role role_;
  const std::int64_t process_;
  Side* const own_;
  Side* const other_;
  Stream out_;
  Stream in_;
  Patience patience_;
};

}  // namespace ferrule::isolation
