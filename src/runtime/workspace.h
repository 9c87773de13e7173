#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <utility>

namespace ferrule::runtime {

/// Counts the working memory of a session's runs against its limit. For any number of threads.
class MemoryBudget {
 public:
  /// 0 means no limit.
  explicit MemoryBudget(std::size_t limit) : limit_(limit) {}

  bool is_limited() const { return limit_ != 0; }
  std::size_t limit() const { return limit_; }

 private:
  friend class Charge;
  const std::size_t limit_;
  std::atomic<std::size_t> used_ = 0;
};

/// A share of a budget, given back on destruction.
class Charge {
 public:
  explicit Charge(MemoryBudget& budget) : budget_(budget) {}
  Charge(Charge&& other) noexcept
      : budget_(other.budget_), bytes_(std::exchange(other.bytes_, 0)) {}
  Charge& operator=(const Charge&) = delete;
  ~Charge() { clear(); }

  /// Throws OutOfMemory past the limit.
  void add(std::size_t bytes);
  bool try_add(std::size_t bytes) noexcept;
  void remove(std::size_t bytes) noexcept;
  void clear() noexcept { remove(bytes_); }
  std::size_t bytes() const { return bytes_; }

 private:
  MemoryBudget& budget_;
  std::size_t bytes_ = 0;
};

/// How many runs must leave memory unused before it goes back to the system.
inline constexpr int kIdleRuns = 40;

/// Host memory that is kept from run to run. It grows on demand, and shrinks once runs stop needing
/// it.
class Workspace {
 public:
  explicit Workspace(MemoryBudget& budget) : charge_(budget) {}

  /// At least `bytes`, aligned to kAlignment. Ends the use of what it returned before.
  std::byte* reserve(std::size_t bytes);

  void end_run() noexcept;

 private:
  void release() noexcept;

  Charge charge_;
  std::shared_ptr<std::byte> memory_;
  std::size_t capacity_ = 0;
  int runs_since_needed_ = 0;
};

}  // namespace ferrule::runtime
