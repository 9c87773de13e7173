#pragma once

#include <cstdint>
#include <functional>
#include <utility>

namespace ferrule {

/// The threads that a plain kernel may use. By default that is the caller alone.
class Workers {
 public:
  using Body = std::function<void(std::int64_t begin, std::int64_t end)>;
  using Scheduler = std::function<void(std::int64_t count, std::int64_t work_each, const Body&)>;

  Workers() = default;
  explicit Workers(Scheduler scheduler) : scheduler_(std::move(scheduler)) {}

  /// Calls `body` for stretches that cover `count` items, perhaps on several threads at once. An
  /// item takes about as long as copying `work_each` floats, and must come out the same in
  /// whichever stretch it lies. `body` may allocate and throw, and the caller gets the error of the
  /// earliest stretch. It must not use these workers itself.
  void share(std::int64_t count, std::int64_t work_each, const Body& body) const {
    if (count <= 0) return;
    scheduler_&& count > 1 ? scheduler_(count, work_each, body) : body(0, count);
  }

 private:
  Scheduler scheduler_;
};

}  // namespace ferrule
