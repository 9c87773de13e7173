#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <new>
#include <set>
#include <string>
#include <utility>

#include "gpu/cuda/api.h"
#include "gpu/gate.h"

namespace ferrule::gpu::cuda {

using Clock = std::chrono::steady_clock;

/// Something that the driver has made.
struct Resource {
  /// In the order of their release: none uses a kind before it.
  enum class Kind : std::uint8_t {
    Stream,
    GraphExec,
    Graph,
    Event,
    Module,
    Device,
    Pinned,
    Registered
  };

  Kind kind;
  void* handle;

  auto operator<=>(const Resource&) const = default;
};

/// A card's primary context, which the rest of the process shares, and all that ferrule has made in
/// it. Any number of threads may use it at once, each through a Scope.
class Context : public std::enable_shared_from_this<Context> {
 public:
  Context(const Api& api, int device, std::string name);
  ~Context() { close(); }

  const Api& api() const { return api_; }
  const std::string& name() const { return name_; }
  bool lost() const noexcept { return hung_ || loss_ != Result::Success; }

  /// If work that `began` then has taken too long, gives the card up and throws. Nothing is
  /// released from then on, since that would wait for the work.
  void expect_progress(Clock::time_point began);

  /// Waits for the work of all streams, other libraries' too.
  void synchronize();

  /// For a resource that a Scope has kept. False if the driver may still have it.
  bool release(Resource resource) noexcept;

  /// Waits a bounded time for calls and for work, and then releases everything. If the time runs
  /// out it releases nothing, since the card may still be using it.
  void close() noexcept;

 private:
  friend class Scope;

  [[noreturn]] void fail_as_hung() const;
  void destroy(Resource resource) const noexcept;
  bool drain() const noexcept;

  /// What a Scope does, for calls that are made outside the gate.
  template <class Action>
  Result while_current(const Action& action) const noexcept;

  const Api api_;
  const int device_;
  const std::string name_;
  const std::chrono::nanoseconds patience_;
  CUctx_st* handle_ = nullptr;
  Gate gate_;
  std::atomic<int> waiters_ = 0;  // The threads in `synchronize`.
  std::atomic<bool> hung_ = false;
  std::atomic<bool> has_released_all_ = false;
  std::atomic<Result> loss_ = Result::Success;  // The first sticky error.

  std::mutex mutex_;
  std::set<Resource> resources_;
};

/// The right to call the driver, on this thread. The context is current while it lives, and then
/// the thread has back what it had.
class Scope {
 public:
  /// Throws if the context is closed or lost, or the driver has shut down.
  explicit Scope(Context& context);

  /// For destructors: it converts to false if the driver must not be called.
  Scope(Context& context, std::nothrow_t) noexcept;

  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

  explicit operator bool() const { return entered_ == Result::Success; }
  const Api& api() const { return context_.api_; }
  CUctx_st* handle() const { return context_.handle_; }

  /// Throws an Error with the call and the cause, unless the call succeeds.
  template <class... Parameters, class... Arguments>
  void call(Function<Parameters...> Api::* function, Arguments... arguments) const {
    check((api().*function).name, (api().*function)(arguments...));
  }
  void check(std::string_view function, Result result) const;

  /// The same for a query, which may also answer that the work has not ended.
  template <class Handle>
  bool has_ended(Function<Handle*> Api::* query, Handle* handle) const {
    const Result result = (api().*query)(handle);
    if (result != Result::NotReady) check((api().*query).name, result);
    return result == Result::Success;
  }

  /// The resource lasts until the context closes.
  void keep(Resource resource) const;

  /// The resource lasts as long as the result, or until the context closes.
  template <class Handle>
  std::shared_ptr<Handle> own(Resource::Kind kind, Handle* handle) const {
    return {share({kind, handle}), handle};
  }

  std::shared_ptr<CUevent_st> make_event(unsigned flags) const;

 private:
  Scope(Context& context, Gate::Pass pass) noexcept;
  std::shared_ptr<void> share(Resource resource) const;

  Context& context_;
  const Gate::Pass pass_;
  CaptureMode mode_ = CaptureMode::Relaxed;
  Result entered_ = Result::Deinitialized;
};

/// Asks `done` until it is true or the deadline passes, and returns its last answer. The driver's
/// own waits cannot time out, and by default they hold a core however long they last. This spins
/// for work that `began` a moment ago, and then sleeps for a small part of the time that has
/// passed.
bool poll(const std::function<bool()>& done, Clock::time_point began, Clock::time_point deadline);

}  // namespace ferrule::gpu::cuda
