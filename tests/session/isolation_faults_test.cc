// Workers that die, stop and hang, and parents that die.
#include <array>
#include <atomic>
#include <cstdio>
#include <random>
#include <thread>

#include "base/system.h"
#include "session/isolation_support.h"
#include "session/support/process.h"
#include "support/model_builder.h"
#include "support/on_device.h"
#include "support/tensors.h"

namespace ferrule::testing {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

FERRULE_DEVICE_SUITE(WorkerFaults);

#if defined(_WIN32)
constexpr bool kSeesStops = false;  // There each stop takes a timeout's grace of a second.
#else
constexpr bool kSeesStops = true;
#endif

/// One kernel, so that a software GPU loads it quickly.
Bytes negation() {
  ModelBuilder model;
  model.output(model.node("Neg", {model.input("x", DataType::Float32, {"n"})}));
  return model.bytes();
}

/// Eight threads that run a session without a pause, and check every result.
class Traffic {
 public:
  explicit Traffic(const std::string& device)
      : session(negation(), {.device = Session::isolated_device(device), .isolate = true}) {
    for (int thread = 0; thread < kThreads; ++thread) {
      threads_.emplace_back([this, thread] { call(thread); });
    }
  }

  ~Traffic() {
    is_over_ = true;
    for (std::thread& thread : threads_) thread.join();
    session.close();
    EXPECT_FALSE(has_children());
  }

  /// A worker's id, as soon as there is one.
  std::int64_t next_worker() const {
    std::optional<std::int64_t> id;
    EXPECT_TRUE(eventually([&] { return (id = session.worker_pid()).has_value(); }));
    return id.value();
  }

  /// Waits for more results than earlier workers can have left on their way.
  void await_results() const {
    const int before = results_;
    EXPECT_TRUE(eventually([&] { return results_ > before + kThreads; }));
  }

  const Session session;
  std::atomic<int> crashes = 0;

 private:
  static constexpr int kThreads = 8;

  void call(int thread) {
    // Two inputs take turns, so that a result left from the run before is a wrong one.
    const Shape shape = {1 + (thread * thread * thread * 200)};
    const std::array inputs = {noise(shape, thread), noise(shape, thread + kThreads)};
    std::array expected = {inputs[0].clone(), inputs[1].clone()};
    for (Tensor& each : expected) {
      for (float& value : each.data<float>()) value = -value;
    }
    for (int turn = 0; !is_over_; turn = 1 - turn) {
      try {
        EXPECT_TRUE(same_memory(session.run({{"x", inputs[turn]}})[0], expected[turn]));
        ++results_;
      } catch (const Error& error) {
        EXPECT_EQ(error.code(), ErrorCode::WorkerCrashed) << error.what();
        ++crashes;
      }
    }
  }

  std::atomic<bool> is_over_ = false;
  std::atomic<int> results_ = 0;
  std::vector<std::thread> threads_;
};

/// The reference device adds nothing to the CPU here, and a sanitizer makes each start slow.
int strikes(int count) { return kSanitized || WorkerFaults::GetParam() == "reference" ? 6 : count; }

TEST_P(WorkerFaults, KillsAtRandomMomentsHarmOnlyTheRunsInFlight) {
  Traffic traffic(GetParam());
  std::mt19937 random(1);
  for (int kill = 0; kill < strikes(200); ++kill) {
    const std::int64_t worker = traffic.next_worker();
    // The others fall on a worker that is starting, loading or on its first runs.
    if (kill % 2 == 0) traffic.await_results();
    nap(microseconds(random() % (kill % 2 == 0 || !on_gpu() ? 3000 : 60'000)));
    kill_process(worker);
    ASSERT_TRUE(eventually([&] { return traffic.session.worker_pid() != worker; }));
    EXPECT_FALSE(is_running(worker));
  }
  traffic.await_results();
  EXPECT_GT(traffic.crashes, 0);
}

TEST_P(WorkerFaults, ARunPastItsTimeoutKillsAStoppedWorker) {
  Traffic traffic(GetParam());
  std::mt19937 random(2);
  int killed_by_timeouts = 0;
  for (int stop = 0; stop < (kSeesStops ? strikes(20) : 1); ++stop) {
    const std::int64_t worker = traffic.next_worker();
    if (stop % 2 == 0) traffic.await_results();
    nap(microseconds(random() % 3000));
    stop_process(worker);
    // A last answer that is read after the timeout would be a sign of life, and put off the kill.
    if (!kSeesStops) nap(milliseconds(200));
    ASSERT_TRUE(eventually([&] {
      try {
        traffic.session.run({{"x", noise({1}, 1)}}, {.timeout = milliseconds(5)});
      } catch (const Error& error) {
        EXPECT_THAT(error.code(), ::testing::AnyOf(ErrorCode::TimedOut, ErrorCode::WorkerCrashed));
        const bool has_killed = std::string_view(error.what()).ends_with("and was killed");
        if (error.code() == ErrorCode::TimedOut && has_killed) ++killed_by_timeouts;
      }
      return traffic.session.worker_pid() != worker;
    }));
    EXPECT_FALSE(is_running(worker));
  }
  traffic.await_results();
  EXPECT_GT(killed_by_timeouts, 0);  // The other callers, too, end a stopped worker in time.
}

/// Its input is the shape of a square matrix, and one step of 4096 takes the reference minutes.
Session squaring() {
  ModelBuilder model;
  const std::string matrix =
      model.node("Expand", {model.scalar(1), model.input("shape", DataType::Int64, {2})});
  model.output(model.node("MatMul", {matrix, matrix}));
  return Session(model.bytes(), {.device = Device::reference(), .isolate = true});
}

Feeds square_of(std::int64_t side) { return {{"shape", Tensor::from({2}, Shape{side, side})}}; }

void expect_squares(const Session& session) {
  EXPECT_EQ(session.run(square_of(3))[0].data<float>()[8], 3);
}

/// A run during which the worker is killed.
void run_and_kill(const Session& session) {
  int asked = 0;
  session.run(square_of(4096), {.cancelled = [&] {
                // The first ask comes before the run has a worker.
                const auto worker = session.worker_pid();
                if (++asked > 1 && worker) kill_process(*worker);
                return false;
              }});
}

TEST(Worker, ThatDiesFailsItsRunsAndIsReplacedByTheNext) {
  const Session session = squaring();
  const Tensor earlier = session.run(square_of(300))[0];
  const std::int64_t first = session.worker_pid().value();
  EXPECT_THAT([&] { run_and_kill(session); },
              fails_with(ErrorCode::WorkerCrashed,
                         "the worker (process " + std::to_string(first) + ") " + kKilled));
  EXPECT_EQ(session.worker_pid(), std::nullopt);
  session.trim();
  EXPECT_EQ(session.worker_pid(), std::nullopt);
  EXPECT_EQ(earlier.data<float>().back(), 300);
  expect_squares(session);

  kill_process(session.worker_pid().value());  // With no run in flight, nobody is told.
  ASSERT_TRUE(eventually([&] { return !session.worker_pid(); }));
  expect_squares(session);
}

TEST(Worker, ThatKeepsDyingIsStartedEverLaterAndThenNotAtAll) {
  const Session session = squaring();
  const auto start = std::chrono::steady_clock::now();
  for (int death = 0; death < 8; ++death) {
    EXPECT_THAT([&] { run_and_kill(session); }, fails_with(ErrorCode::WorkerCrashed, kKilled));
  }
  EXPECT_GE(std::chrono::steady_clock::now() - start, milliseconds(20 + 40 + 80 + 160 + 320 + 640));
  EXPECT_THAT([&] { session.run(square_of(1)); },
              fails_with(ErrorCode::WorkerCrashed, "8 workers in a row have died"));
  EXPECT_FALSE(has_children());
}

TEST(Worker, ThatHangsIsLeftByACancelledRunAndKilledByALateOne) {
  const Session session = squaring();
  const std::int64_t worker = session.worker_pid().value();
  int asked = 0;
  EXPECT_THAT([&] { session.run(square_of(4096), {.cancelled = [&] { return ++asked > 5; }}); },
              fails_with(ErrorCode::Cancelled, "cancelled"));
  EXPECT_EQ(session.worker_pid(), worker);

  // On a busy machine, a short timeout can pass before the long step has begun.
  for (milliseconds timeout(50); session.worker_pid() == worker; timeout *= 2) {
    EXPECT_THAT([&] { session.run(square_of(4096), {.timeout = timeout}); },
                fails_with(ErrorCode::TimedOut, "passed its timeout"));
  }
  // The thread that watches a late run may be the last to let go of the worker.
  EXPECT_TRUE(eventually([&] { return !is_running(worker); }));
  expect_squares(session);
}

TEST(Worker, ThatHangsOnABusyMachineIsKilledWithoutAnotherCall) {
  const Session session = squaring();
  const std::int64_t worker = session.worker_pid().value();
  std::vector<std::jthread> rivals;
  const auto take_the_cores = [&](const StepProfile& /*first*/) {
    while (rivals.size() < std::size_t{4} * std::thread::hardware_concurrency()) {
      rivals.emplace_back([](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
        }
      });
    }
  };
  for (milliseconds timeout(500); rivals.empty(); timeout *= 2) {
    EXPECT_THAT(
        [&] { session.run(square_of(4096), {.timeout = timeout, .profile = take_the_cores}); },
        fails_with(ErrorCode::TimedOut, "passed its timeout"));
  }
  rivals.clear();
  EXPECT_TRUE(eventually([&] { return !is_running(worker); }));
}

TEST(Worker, ThatIsStoppedHoldsUpNeitherCloseNorTheDestructor) {
  for (const bool closes : {true, false}) {
    std::optional<Session> session = squaring();
    const std::int64_t worker = session->worker_pid().value();
    stop_process(worker);
    closes ? session->close() : session.reset();
    EXPECT_FALSE(is_running(worker));
  }
}

TEST(Worker, OutlivesTheThreadThatStartedIt) {
  std::optional<Session> session;
  std::thread([&] { session = squaring(); }).join();
  const auto worker = session->worker_pid();
  expect_squares(*session);
  EXPECT_EQ(session->worker_pid(), worker);
}

TEST(Worker, StartsAgainFromTheFilesAsTheyWere) {
  const auto text = [](std::span<const std::byte> bytes) {
    return std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  };
  const Tensor weights = noise({2000}, 1);
  ModelBuilder model;
  model.graph.add(5, tensor_header("w", DataType::Float32, {2000})
                         .add(13, Proto().add(1, "location").add(2, "weights"))
                         .add(14, 1));
  model.output(model.node("Mul", {model.input("x", DataType::Float32, {1}), "w"}));
  const TemporaryFolder folder;
  folder.write("model.onnx", text(model.bytes()));
  folder.write("weights", text(weights.bytes()));
  const Session session(folder.path / "model.onnx", {.isolate = true});

  folder.write("weights", text(noise({2000}, 2).bytes()));
  std::filesystem::remove(folder.path / "model.onnx");
  kill_process(session.worker_pid().value());
  ASSERT_TRUE(eventually([&] { return !session.worker_pid(); }));
  EXPECT_TRUE(same_bits(session.run({{"x", Tensor::from<float>({1}, {1})}})[0], weights));
}

void die_and_name_the_worker(bool stops_it) {
  std::optional<Session> session;
  std::thread([&] { session = squaring(); }).join();
  if (stops_it) stop_process(session->worker_pid().value());
  std::fprintf(stderr, "worker %s\n", std::to_string(session->worker_pid().value()).c_str());
  std::fflush(stderr);
  kill_this_process();
}

TEST(Worker, EndsWithAKilledParentEvenIfItIsStopped) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto names_one_that_ends = ::testing::Truly([](const std::string& output) {
    const std::int64_t worker = std::stoll(output.substr(output.rfind("worker ") + 7));
    return eventually([&] { return !is_running(worker); });
  });
  EXPECT_DEATH(die_and_name_the_worker(false), names_one_that_ends);
  EXPECT_DEATH(die_and_name_the_worker(true), names_one_that_ends);
}

}  // namespace
}  // namespace ferrule::testing
