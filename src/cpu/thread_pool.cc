#include "cpu/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <span>
#include <thread>

#include "base/float_mode.h"
#include "base/system.h"
#include "cpu/platform.h"

namespace ferrule::cpu {
namespace {

using std::int64_t;
using Clock = std::chrono::steady_clock;

/// How long a worker looks for work before it sleeps: long enough to span a serial step while a run
/// is under way, and to meet a run that follows at once.
constexpr auto kSpinDuringRun = std::chrono::microseconds(1000);
constexpr auto kSpinAfterRun = std::chrono::microseconds(100);

/// Whether the threads that `process` started are still there. If not, their locks may be held.
bool threads_exist(int64_t process) { return process == process_id() && !is_detaching(); }

/// Waits for a worker that is in the middle of a loop. One that is long in coming has lost its
/// core, perhaps to this very thread, whose priority may be too high for a yield to give it back.
void wait_for(const std::atomic<bool>& finished) {
  constexpr int kSpins = 4096;
  constexpr auto kYielding = std::chrono::milliseconds(5);
  constexpr auto kNap = std::chrono::microseconds(50);
  for (int spins = 0; spins < kSpins; ++spins) {
    if (finished.load(std::memory_order_acquire)) return;
    relax();
  }
  const Clock::time_point start = Clock::now();
  while (!finished.load(std::memory_order_acquire)) {
    Clock::now() - start < kYielding ? std::this_thread::yield() : nap(kNap);
  }
}

}  // namespace

class Worker;

/// One thread's place in a loop.
struct alignas(64) Team::Seat {
  /// Takes the next of this seat's batches, from the front for its own thread and from the back for
  /// the others. -1 if there is none.
  int64_t take(bool from_front) {
    std::uint64_t now = batches.load(std::memory_order_relaxed);
    while (true) {
      const std::uint64_t begin = now & UINT32_MAX;
      const std::uint64_t end = now >> 32;
      if (begin == end) return -1;
      if (batches.compare_exchange_weak(now, from_front ? now + 1 : now - (1ULL << 32),
                                        std::memory_order_relaxed)) {
        return static_cast<int64_t>(from_front ? begin : end - 1);
      }
    }
  }

  void work() const {
    const auto thread = static_cast<std::size_t>(this - all.data());
    for (std::size_t step = 0; step < all.size(); ++step) {
      Seat& seat = all[(thread + step) % all.size()];
      for (int64_t batch = seat.take(step == 0); batch >= 0; batch = seat.take(step == 0)) {
        const int64_t end = std::min(count, (batch + 1) * batch_size);
        for (int64_t index = batch * batch_size; index < end; ++index) {
          body.call(body.closure, index, static_cast<int>(thread));
        }
      }
    }
  }

  std::atomic<std::uint64_t> batches = 0;  // The end in the upper half, the beginning in the lower.
  std::atomic<bool> finished = false;      // The worker's last touch of the loop.
  Worker* worker = nullptr;
  std::span<Seat> all;
  LoopBody body{};
  FloatMode float_mode = 0;
  int64_t count = 0;
  int64_t batch_size = 1;
};

class alignas(64) Worker {
 public:
  Worker(const std::atomic<int>& runs, int pool_threads)
      : runs_(runs), pool_threads_(pool_threads), thread_([this] { serve(); }) {}
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  ~Worker() {
    stopping_ = true;
    doorbell_.ring();
    thread_.join();
  }

  /// Fails if the worker is busy.
  bool offer(Team::Seat& seat) {
    void* idle = nullptr;
    if (!mail_.compare_exchange_strong(idle, &seat)) return false;
    // A run goes on with these workers in the child, if its callback forks.
    if (sleeping_ && threads_exist(process_)) doorbell_.ring();
    return true;
  }

  /// Fails if the worker has taken the seat.
  bool withdraw(Team::Seat& seat) {
    void* offered = &seat;
    return mail_.compare_exchange_strong(offered, nullptr);
  }

 private:
  bool has_news() const { return mail_ != nullptr || stopping_; }

  void wait_for_news() {
    const Clock::time_point start = Clock::now();
    for (int spins = 1; !has_news(); ++spins) {
      relax();
      if (spins % 32 != 0) continue;
      const int runs = runs_.load(std::memory_order_relaxed);
      const bool wanted_soon = runs > 0 && runs * 2 <= pool_threads_;
      if (Clock::now() - start < (wanted_soon ? kSpinDuringRun : kSpinAfterRun)) continue;
      sleeping_ = true;
      // One wake-up is enough: if the offer is gone by then, another is likely to follow.
      if (!has_news()) doorbell_.wait();
      sleeping_ = false;
      return;
    }
  }

  void serve() {
    prepare_worker_thread();
    while (!stopping_) {
      wait_for_news();
      void* mail = mail_;
      if (mail == nullptr || !mail_.compare_exchange_strong(mail, this)) continue;
      auto* seat = static_cast<Team::Seat*>(mail);
      exchange_float_mode(seat->float_mode);
      seat->work();
      mail_ = nullptr;
      seat->finished.store(true, std::memory_order_release);
    }
  }

  std::atomic<void*> mail_ = nullptr;  // Null when idle, a seat on offer, or `this` when busy.
  std::atomic<bool> sleeping_ = false;
  std::atomic<bool> stopping_ = false;
  const std::atomic<int>& runs_;
  const int pool_threads_;
  const int64_t process_ = process_id();
  Doorbell doorbell_;
  Thread thread_;
};

struct ThreadPool::Crew {
  explicit Crew(int threads) : workers(threads - 1) {}

  /// For one thread, once. Meanwhile other runs use the workers that have started.
  void start() {
    if (is_detaching()) return;
    const int threads = static_cast<int>(workers.size()) + 1;
    const HostSignalsBlocked inherited_by_workers;
    try {
      for (std::unique_ptr<Worker>& worker : workers) {
        worker = std::make_unique<Worker>(runs, threads);
        ++started;
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // The system has no more threads to give. Runs do with those there are.
    }
  }

  const int64_t process = process_id();
  std::atomic<int> runs = 0;
  Crew* inherited = nullptr;  // The parent process's. Its threads are not here to be stopped.
  std::atomic<std::size_t> started = 0;
  std::vector<std::unique_ptr<Worker>> workers;
};

ThreadPool::~ThreadPool() {
  const Crew* crew = crew_;
  if (crew == nullptr || !threads_exist(crew->process)) return;
  if (!holds_loader_lock()) {
    delete crew;
    return;
  }
  try {
    // The workers cannot end until this thread has moved on, so another waits for them.
    std::thread([crew] { delete crew; }).detach();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // They sleep for ever.
  }
}

ThreadPool::Crew& ThreadPool::crew() {
  Crew* current = crew_;
  if (current != nullptr && current->process == process_id()) return *current;
  auto fresh = std::make_unique<Crew>(threads_);
  fresh->inherited = current;
  if (!crew_.compare_exchange_strong(current, fresh.get())) return *current;
  Crew& crew = *fresh.release();
  crew.start();
  return crew;
}

Team::Team(ThreadPool& pool, int limit)
    : pool_(pool), seats_(limit == 0 ? pool.threads() : std::min(limit, pool.threads())) {}

Team::~Team() = default;

void Team::enter() {
  // A run that wants no workers starts none, but it does take a core from those that do.
  ThreadPool::Crew* crew = seats_.size() > 1 ? &pool_.crew() : pool_.crew_.load();
  if (crew != nullptr) ++crew->runs;
  crew_ = crew;
}

void Team::leave() noexcept {
  if (crew_ != nullptr) --crew_->runs;
  crew_ = nullptr;
}

int Team::threads() const {
  if (seats_.size() == 1) return 1;
  const int share = pool_.threads() / crew_->runs.load(std::memory_order_relaxed);
  return std::clamp(share, 1, static_cast<int>(seats_.size()));
}

void Team::loop(int64_t count, int threads, LoopBody body) noexcept {
  const std::span seats(seats_.data(), std::clamp<int64_t>(count, 1, threads));
  if (seats.size() == 1) {
    for (int64_t index = 0; index < count; ++index) body.call(body.closure, index, 0);
    return;
  }
  const int64_t batch_size = 1 + (count >> 30);
  const auto batches = static_cast<std::uint64_t>((count + batch_size - 1) / batch_size);
  for (std::size_t i = 0; i < seats.size(); ++i) {
    Seat& seat = seats[i];
    seat.batches.store((batches * i / seats.size()) | ((batches * (i + 1) / seats.size()) << 32),
                       std::memory_order_relaxed);
    seat.finished.store(false, std::memory_order_relaxed);
    seat.all = seats;
    seat.body = body;
    seat.float_mode = current_float_mode();
    seat.count = count;
    seat.batch_size = batch_size;
  }
  std::size_t taken = 1;
  for (const auto& worker : std::span(crew_->workers).first(crew_->started)) {
    if (taken == seats.size()) break;
    if (worker->offer(seats[taken])) seats[taken++].worker = worker.get();
  }
  seats[0].work();
  for (Seat& seat : seats.subspan(1, taken - 1)) {
    if (!seat.worker->withdraw(seat)) wait_for(seat.finished);
  }
}

}  // namespace ferrule::cpu
