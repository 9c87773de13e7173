#include "session/isolation/worker.h"

#include <algorithm>
#include <exception>
#include <system_error>
#include <thread>
#include <utility>

#include "base/errors.h"
#include "base/files.h"
#include "base/system.h"
#include "cpu/platform.h"

namespace ferrule::isolation {
namespace {

using runtime::Clock;
using std::chrono::milliseconds;

/// How often a waiting call looks at its caller's wishes and at the process.
constexpr milliseconds kGlance(10);

/// How long a worker has to end a run that has passed its timeout, by its own clock.
constexpr milliseconds kTimeoutGrace(1000);

/// How long that run's caller waits, if the worker's clock is slower.
constexpr milliseconds kLongestWaitPastTimeout(1200);

/// How often the worker's clock is read while a run is late.
constexpr milliseconds kBetweenLooks(50);

constexpr const char* kLateness = "it did not answer a run that had passed its timeout";

/// How long a cancelled call waits for its run to end, before it leaves it to the worker.
constexpr milliseconds kCancelGrace(100);

/// A worker that a signal has stopped is killed after this many glances. They are counted and not
/// timed, so that it survives being suspended together with its parent.
constexpr int kGlancesWhileStopped = 300;

/// A channel that this many calls have done without is freed.
constexpr std::uint64_t kIdleCalls = 1000;

/// Ends the wait for a run that the worker has not ended in time.
struct Late : std::exception {
  explicit Late(Pace::Duration since) : since(since) {}

  Pace::Duration since;  ///< When it passed its timeout, by the worker's clock.
};

}  // namespace

struct Worker::Lane {
  explicit Lane(Link link) : channel(std::move(link), Channel::Role::Parent) {}

  Channel channel;
  runtime::Recycler recycler;
  bool awaits_load = false;
  std::uint64_t last_call = 0;
};

/// One call's watch over its caller and the worker, while it waits.
class Worker::Vigil {
 public:
  Vigil(Worker& worker, const runtime::Caller& caller) : worker_(worker), caller_(caller) {}

  void watch(Channel& channel) {
    channel_ = &channel;
    channel.set_patience([this] { return glance(); });
  }

  /// Throws if the call is to wait no longer.
  milliseconds glance() {
    const bool is_stopped = worker_.is_stopped();
    glances_while_stopped_ = is_stopped ? glances_while_stopped_ + 1 : 0;
    if (glances_while_stopped_ > kGlancesWhileStopped) {
      worker_.kill("a signal had stopped it for some seconds");
      worker_.throw_crash();
    }
    ask_caller();
    if (stop_) give_up_if_due(is_stopped);
    // The first naps are short, for the sake of short timeouts.
    return nap_ = std::min(2 * nap_ + milliseconds(1), kGlance);
  }

  void tell(const StepProfile& step) {
    if (stop_ || !caller_.wants_profile()) return;
    caller_.tell(step, start_ + step.start, start_ + step.start + step.duration);
    refuse_fork();
    ask_caller();
  }

  [[noreturn]] void report_kill() const {
    fail(ErrorCode::TimedOut, "{}, and the worker (process {}) did not answer and was killed",
         timeout_, worker_.id());
  }

  void throw_if_stopped() const {
    if (stop_) std::rethrow_exception(stop_);
  }

  /// The steps' times count from here.
  void start() { start_ = Clock::now(); }

 private:
  void ask_caller() {
    if (stop_) return;
    try {
      caller_.stop_if_asked();
    } catch (const Error& error) {
      stop_ = std::current_exception();
      if (error.code() == ErrorCode::TimedOut) timeout_ = error.what();
    } catch (...) {
      stop_ = std::current_exception();
    }
    refuse_fork();
    if (!stop_) return;
    stop_time_ = Clock::now();
    if (channel_ != nullptr) channel_->ask_to_stop();
  }

  void give_up_if_due(bool is_stopped) {
    const Clock::duration waited = Clock::now() - stop_time_;
    const bool is_loading = !worker_.has_loaded_;
    if (timeout_.empty()) {
      if (is_loading || waited >= kCancelGrace) throw_if_stopped();
      return;
    }
    const Pace::Duration had = worker_.time_had();
    if (is_stopped || (is_loading && had >= worker_.longest_load_)) {
      worker_.kill(kLateness);
      report_kill();
    }
    if (is_loading) throw_if_stopped();
    if (!late_since_) late_since_ = had;
    if (had - *late_since_ >= kTimeoutGrace || waited >= kLongestWaitPastTimeout) {
      throw Late(*late_since_);
    }
  }

  void refuse_fork() const {
    if (process_id() == worker_.parent_) return;
    fail(ErrorCode::Failed,
         "the process forked during an isolated run, which only its parent ends");
  }

  Worker& worker_;
  const runtime::Caller& caller_;
  Channel* channel_ = nullptr;
  Clock::time_point start_;
  milliseconds nap_{0};
  int glances_while_stopped_ = 0;

  std::exception_ptr stop_;  // Why the caller wants to stop.
  std::string timeout_;      // Its message, if that is a timeout.
  Clock::time_point stop_time_;
  std::optional<Pace::Duration> late_since_;
};

Worker::Worker(const Command& command, std::shared_ptr<const Task> task,
               Clock::duration longest_load)
    : program_(command.program),
      task_(std::move(task)),
      parent_(process_id()),
      longest_load_(longest_load),
      has_loaded_(task_ == nullptr),
      child_(command, release(), task_ != nullptr ? &task_->model : nullptr) {}

Worker::~Worker() = default;

void Worker::call(const Call& call, const runtime::Caller& caller) {
  ++calls_in_flight_;
  const auto count_out = [](std::atomic<int>* calls) { --*calls; };
  const std::unique_ptr<std::atomic<int>, decltype(count_out)> counted(&calls_in_flight_);
  Vigil vigil(*this, caller);
  std::optional<Failure> failure;
  // A lane that is left in the middle of a message is closed, which stops the worker's run.
  std::unique_ptr<Lane> lane;
  try {
    lane = borrow(vigil);
    if (lane->awaits_load) {
      await_load(lane);
      failure = read_reply(*lane, {Request::Load}, vigil);
      lane->awaits_load = false;
      if (!failure) has_loaded_ = true;
    }
    if (!failure) {
      vigil.throw_if_stopped();
      vigil.start();
      send(*lane, call);
      failure = read_reply(*lane, call, vigil);
      const bool is_fatal = failure && failure->is_fatal;
      if (call.request == Request::Run && !is_fatal) has_ended_a_run_ = true;
      // A worker that lacks memory may not have read all of the request.
      if (!failure || failure->code != ErrorCode::OutOfMemory) give_back(std::move(lane));
    }
  } catch (const Late& late) {
    if (leave_behind(std::move(lane), late.since)) vigil.report_kill();
  } catch (const HungUp&) {
    kill("");
    throw_crash();
  } catch (const Damaged& damage) {
    kill(format("its reply was damaged: {}", damage.what()));
    throw_crash();
  }
  if (failure && failure->is_fatal) {
    const std::scoped_lock lock(mutex_);
    fatal_failure_ = format("the worker (process {}) failed: {}", id(), failure->message);
  }
  vigil.throw_if_stopped();
  if (failure) throw Error(failure->code, failure->message);
}

std::unique_ptr<Worker::Lane> Worker::borrow(Vigil& vigil) {
  for (;;) {
    std::unique_ptr<Lane> lane;
    bool is_new = false;
    if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
      lane = std::move(idle_.back());
      idle_.pop_back();
    } else if (std::optional<Link> link = child_.connect(Channel::kLinkBytes)) {
      lane = std::make_unique<Lane>(*std::move(link));
      is_new = true;
    }
    if (lane == nullptr) {
      nap(vigil.glance());
      continue;
    }
    vigil.watch(lane->channel);
    if (is_new && task_ != nullptr) {
      send(*lane, {Request::Load, [&](Writer& write) { write(task_->job); }});
      lane->awaits_load = true;
    }
    return lane;
  }
}

void Worker::give_back(std::unique_ptr<Lane> lane) {
  if (process_id() != parent_) return;
  lane->channel.set_patience({});
  lane->recycler.end_run();
  std::unique_ptr<Lane> unused;
  const std::scoped_lock lock(mutex_);
  lane->last_call = ++calls_;
  idle_.push_back(std::move(lane));
  if (calls_ - idle_.front()->last_call > kIdleCalls) {
    unused = std::move(idle_.front());
    idle_.pop_front();
  }
}

// The next call takes up the wait, so that impatient callers pile up no threads in the worker.
void Worker::await_load(std::unique_ptr<Lane>& lane) {
  try {
    lane->channel.await();
  } catch (const Error&) {
    give_back(std::move(lane));
    throw;
  }
}

void Worker::send(Lane& lane, const Call& call) {
  lane.channel.next_exchange();
  Writer write(lane.channel);
  write(call.request);
  if (call.write) call.write(write);
  lane.channel.flush();
}

std::optional<Failure> Worker::read_reply(Lane& lane, const Call& call, Vigil& vigil) {
  Reader read(lane.channel, lane.recycler);
  for (;;) {
    const auto reply = read.next<Reply>();
    if (reply == Reply::Failure) return read.next<Failure>();
    if (reply == Reply::Answer) {
      if (call.read) call.read(read);
      return std::nullopt;
    }
    if (reply == Reply::Step && call.request == Request::Run) {
      vigil.tell(read.next<StepProfile>());
    } else if (reply == Reply::Room && call.request == Request::Run) {
      read.pass_room();
    } else {
      throw Damaged(format("it starts with {}", static_cast<int>(reply)));
    }
  }
}

std::optional<std::string> Worker::fault() {
  const std::scoped_lock lock(mutex_);
  judge_late_runs();
  if (fatal_failure_ || (killed_since_.empty() && !child_.status().has_ended))
    return fatal_failure_;
  return obituary();
}

void Worker::trim() {
  std::deque<std::unique_ptr<Lane>> unused;
  const std::scoped_lock lock(mutex_);
  unused.swap(idle_);
}

Pace::Duration Worker::time_had() {
  const std::scoped_lock lock(mutex_);
  look(false);
  return pace_.had();
}

void Worker::look(bool is_urgent) {
  const Clock::time_point now = Clock::now();
  if (!is_urgent && now - last_look_ < kBetweenLooks) return;
  pace_.observe(now - std::exchange(last_look_, now), child_.activity(),
                std::exchange(calls_at_last_look_, calls_) != calls_);
}

bool Worker::leave_behind(std::unique_ptr<Lane> lane, Pace::Duration since) {
  const std::scoped_lock lock(mutex_);
  if (lane != nullptr) {
    lane->channel.set_patience({});
    lane->channel.close();
  }
  look(true);
  // It may be this thread that has had no core.
  if (lane != nullptr && lane->channel.has_news()) since = pace_.had();
  late_runs_.push_back({std::move(lane), since, calls_});
  judge_late_runs();
  if (!late_runs_.empty() && !is_watched_) watch_late_runs();
  return !killed_since_.empty();
}

void Worker::watch_late_runs() {
  const cpu::HostSignalsBlocked inherited;
  try {
    std::thread([weak = weak_from_this()] {
      for (;;) {
        nap(4 * kBetweenLooks);
        const std::shared_ptr<Worker> worker = weak.lock();
        if (worker == nullptr || !worker->watches_on()) return;
      }
    }).detach();
    is_watched_ = true;
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // The next call judges them.
  }
}

bool Worker::watches_on() {
  const std::scoped_lock lock(mutex_);
  try {
    // It was retired by the last look, so a call that had chosen it has begun by now.
    if (fatal_failure_ && calls_in_flight_ == 0) kill_with_lock(kLateness);
    judge_late_runs();
  } catch (const std::exception&) {
    return is_watched_ = false;
  }
  return is_watched_ = !late_runs_.empty() && !child_.status().has_ended;
}

void Worker::judge_late_runs() {
  if (late_runs_.empty()) return;
  look(false);
  std::erase_if(late_runs_, [&](const LateRun& run) {
    return run.lane != nullptr ? run.lane->channel.is_closed_by_other() : run.calls != calls_;
  });
  const auto has_had_its_time = [&](const LateRun& run) {
    return pace_.had() - run.since >= kTimeoutGrace;
  };
  if (std::ranges::none_of(late_runs_, has_had_its_time)) return;
  if (pace_.silence() >= kTimeoutGrace) {
    kill_with_lock(kLateness);
  } else if (!fatal_failure_) {
    fatal_failure_ = format("the worker (process {}) was replaced, since {}", id(), kLateness);
  }
}

bool Worker::is_stopped() {
  {
    const std::scoped_lock lock(mutex_);
    judge_late_runs();
    const Child::Status& status = child_.status();
    if (killed_since_.empty() && !status.has_ended) return status.is_stopped;
  }
  throw_crash();
}

void Worker::kill(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  kill_with_lock(reason);
}

void Worker::kill_with_lock(const std::string& reason) {
  if (!killed_since_.empty() || child_.status().has_ended) return;
  child_.kill();
  killed_since_ = reason.empty() && !child_.status().has_ended ? "it had hung up" : reason;
  idle_.clear();
  late_runs_.clear();
}

void Worker::throw_crash() {
  const std::scoped_lock lock(mutex_);
  if (!has_ended_a_run_ && child_.status().exit_code == kOtherReleaseExitCode) {
    unsupported("the worker \"{}\" is of another release of ferrule than this one, {}",
                display(program_), release());
  }
  throw Error(ErrorCode::WorkerCrashed, obituary());
}

std::string Worker::obituary() {
  const std::string how =
      killed_since_.empty() ? child_.status().how : "was killed, since " + killed_since_;
  return format("the worker (process {}){} {}", id(),
                has_loaded_ ? "" : ", which was loading the model,", how);
}

}  // namespace ferrule::isolation
