#pragma once

#include <array>
#include <atomic>
#include <memory>

namespace ferrule {

/// Idle objects that threads take and give back, without a lock. The first are taken and filled
/// first, so a lone thread always gets the same one.
template <class T>
class Spares {
 public:
  Spares() = default;
  Spares(const Spares&) = delete;
  Spares& operator=(const Spares&) = delete;
  ~Spares() {
    keep_if([](const T&) { return false; });
  }

  /// Null if there is none.
  std::unique_ptr<T> take() noexcept {
    for (std::atomic<T*>& slot : slots_) {
      if (slot.load(std::memory_order_relaxed) == nullptr) continue;
      if (T* spare = slot.exchange(nullptr)) return std::unique_ptr<T>(spare);
    }
    return nullptr;
  }

  /// Frees it if there is no room.
  void give_back(std::unique_ptr<T> spare) noexcept {
    T* const owned = spare.release();
    for (std::atomic<T*>& slot : slots_) {
      T* vacant = nullptr;
      if (slot.compare_exchange_strong(vacant, owned)) return;
    }
    delete owned;
  }

  /// Frees the others.
  template <class Predicate>
  void keep_if(const Predicate& is_wanted) noexcept {
    for (std::atomic<T*>& slot : slots_) {
      if (slot.load(std::memory_order_relaxed) == nullptr) continue;
      std::unique_ptr<T> spare(slot.exchange(nullptr));
      if (spare && is_wanted(*spare)) give_back(std::move(spare));
    }
  }

 private:
  std::array<std::atomic<T*>, 64> slots_{};  // Owned.
};

}  // namespace ferrule
