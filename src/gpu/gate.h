#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

namespace ferrule::gpu {

/// Stands before a vendor's library, and keeps calls from it when they would crash or hang: once
/// the process has begun to exit, and in the child of a fork. It takes no lock.
class Gate {
 public:
  /// Holds off `close` for as long as it lives. Passes may nest.
  class [[nodiscard]] Pass {
   public:
    Pass(Pass&& other) noexcept : gate_(std::exchange(other.gate_, nullptr)) {}
    Pass& operator=(Pass&&) = delete;
    ~Pass() {
      if (gate_ != nullptr) --gate_->inside_;
    }

    explicit operator bool() const { return gate_ != nullptr; }

   private:
    friend class Gate;
    explicit Pass(const Gate* gate) : gate_(gate) {}

    const Gate* gate_;
  };

  Gate();
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;

  /// Throws DeviceUnavailable, with the cause, if the way is barred.
  Pass enter() const;

  /// For destructors: the pass is empty if the way is barred.
  Pass try_enter() const noexcept;

  /// Bars the way, and waits a bounded time for the passes to end. True if the caller may now take
  /// the device apart: they have ended, this is the first call, and this is not a forked child.
  bool close() noexcept;

 private:
  const std::int64_t process_;
  std::atomic<bool> closed_ = false;
  mutable std::atomic<int> inside_ = 0;
};

}  // namespace ferrule::gpu
