// Many threads at once, and objects released in any order.
#include <array>
#include <atomic>
#include <optional>
#include <thread>

#include "cpu/platform.h"
#include "session/support/models.h"
#include "session/support/process.h"
#include "support/model_builder.h"
#include "support/on_device.h"
#include "support/tensors.h"

namespace ferrule::testing {
namespace {

using enum ErrorCode;

/// The shared pool has workers to race with, also on a machine with one core.
constexpr int kPoolThreads = 4;
void use_default_pool() { set_variable("FERRULE_THREADS", std::to_string(kPoolThreads).c_str()); }
[[maybe_unused]] const bool kPoolIsSet = (use_default_pool(), true);

TEST(Pool, FollowsTheEnvironmentOrElseTheCores) {
  set_variable("FERRULE_THREADS", "7");
  EXPECT_THAT(Device::cpu().description(), ::testing::HasSubstr(" 7 threads"));
  for (const char* wrong : {"0", "-1", "many", "2x", "99999999999"}) {
    set_variable("FERRULE_THREADS", wrong);
    EXPECT_THAT([] { Device::cpu(); }, fails_with(InvalidArgument, "FERRULE_THREADS")) << wrong;
  }
  set_variable("FERRULE_THREADS", nullptr);
  EXPECT_THAT(Device::cpu().description(),
              ::testing::HasSubstr(" " + std::to_string(cpu::usable_cores()) + " thread"));
  use_default_pool();
}

TEST(Pool, IsSharedByFiftySessionsAndGoesWithTheLast) {
  const Bytes model = network();
  std::vector<std::optional<Session>> sessions(50);
  on_threads(50, [&](int index) { sessions[index].emplace(model).run(picture(index)); });
  EXPECT_TRUE(has_workers(kPoolThreads - 1)) << workers().size();
  sessions.clear();
  EXPECT_TRUE(has_workers(0));
}

TEST(Pool, GivesTheSameBitsAtAnySize) {
  const Bytes model = network();
  for (const Feeds& feeds : {picture(1, 64, 48), picture(2, 37, 29, 3), picture(3, 1, 300)}) {
    const Results serial = Session(model, {.device = Device::cpu(1)}).run(feeds);
    for (const int threads : {2, 3, 5, 8, 33}) {
      const Session session(model, {.device = Device::cpu(threads)});
      EXPECT_TRUE(same_results(session.run(feeds), serial)) << threads << " threads";
    }
  }
}

/// Each thread has its own data and shape.
Feeds picture_for(int thread) { return picture(thread, 3 + thread, 19 - thread, 1 + (thread % 2)); }

std::vector<Results> serial_results(const Session& session, int threads) {
  std::vector<Results> results(threads);
  for (int thread = 0; thread < threads; ++thread) {
    results[thread] = session.run(picture_for(thread));
  }
  return results;
}

FERRULE_DEVICE_SUITE(Threads);

TEST_P(Threads, SixteenOnOneSessionGetTheSerialResults) {
  const std::vector<Results> serial = serial_results(load(network(), {.threads = 1}), 16);
  const Session session = load(network());
  on_threads(16, [&](int thread) {
    // The first threads end early, so the last ones get the pool's workers.
    for (int round = 0; round <= thread; round += 2) {
      const int turn = (thread + round) % 16;
      EXPECT_TRUE(same_results(session.run(picture_for(turn)), serial[turn]));
      if (round == 6) session.trim();
    }
  });
}

TEST_P(Threads, SixteenLoadingAtOnceGetTheSerialResults) {
  const Bytes model = network();
  const std::vector<Results> serial = serial_results(load(model, {.threads = 1}), 16);
  on_threads(16, [&](int thread) {
    EXPECT_TRUE(same_results(load(model).run(picture_for(thread)), serial[thread]));
  });
}

TEST_P(Threads, EachRunsItsOwnSessionWhileAnotherMakesAndDropsThem) {
  const Bytes model = network();
  const std::vector<Results> serial = serial_results(load(model), 4);
  std::atomic<bool> churning = true;
  on_threads(5, [&](int thread) {
    if (thread == 4) {
      for (int round = 0; round < 10; ++round) load(model);
      churning = false;
      return;
    }
    const Session session = load(model);
    do {
      EXPECT_TRUE(same_results(session.run(picture_for(thread)), serial[thread]));
    } while (churning);
  });
}

TEST_P(Threads, ALimitOnThemChangesNoBit) {
  const Feeds feeds = picture(1, 32, 24);
  const Results serial = load(network(), {.threads = 1}).run(feeds);
  for (const int threads : {0, 2, 3, 1000}) {
    EXPECT_TRUE(same_results(load(network(), {.threads = threads}).run(feeds), serial)) << threads;
  }
  EXPECT_THAT([] { load(network(), {.threads = -1}); }, fails_with(InvalidArgument, "threads"));
}

/// A run on another thread, held between two of its steps until `finish`.
class HeldRun {
 public:
  explicit HeldRun(const Session& session)
      : thread_([this, &session] {
          int steps = 0;
          results_ = session.run(picture(1), {.profile = [&](const StepProfile& /*step*/) {
                                   if (++steps != 2) return;
                                   held_.count_down();
                                   released_.wait();
                                 }});
        }) {
    held_.wait();
  }

  Results finish() {
    released_.count_down();
    thread_.join();
    return results_;
  }

 private:
  Latch held_{1};
  Latch released_{1};
  Results results_;
  std::thread thread_;
};

TEST_P(Threads, AStalledRunBlocksNobody) {
  const Session session = load(network());
  HeldRun stalled(session);
  session.trim();
  const Results results = session.run(picture(1));
  EXPECT_TRUE(same_results(load(network()).run(picture(1)), results));
  EXPECT_TRUE(same_results(stalled.finish(), results));
}

FERRULE_DEVICE_SUITE(Lifetimes);

TEST_P(Lifetimes, CloseLetsARunFinishAndRefusesLaterOnes) {
  const Session session = load(network());
  const Results expected = session.run(picture(1));
  HeldRun run(session);
  Session(session).close();
  EXPECT_THAT([&] { session.run(picture(1)); }, fails_with(Closed, "closed"));
  EXPECT_TRUE(same_results(run.finish(), expected));
  session.close();
  session.trim();
  EXPECT_THAT([&] { session.run(picture(1)); }, fails_with(Closed, "closed"));
  EXPECT_EQ(session.info().inputs.at(0).name, "x");
}

TEST_P(Lifetimes, CloseMayRaceWithRunsTrimsAndItself) {
  const Bytes model = network();
  const Results expected = load(model).run(picture(1));
  for (int round = 0; round < 10; ++round) {
    const Session session = load(model);
    std::atomic<int> runs = 0;
    on_threads(6, [&](int thread) {
      if (thread < 2) {
        EXPECT_TRUE(eventually([&] { return session.trim(), runs >= round; }));
        session.close();
        return;
      }
      const auto run_for_ever = [&] {
        for (;; ++runs) ASSERT_TRUE(same_results(session.run(picture(1)), expected));
      };
      EXPECT_THAT(run_for_ever, fails_with(Closed, "closed"));
    });
  }
}

TEST_P(Lifetimes, TheLastHandleMayGoDuringARun) {
  const Results expected = load(network()).run(picture(1));
  auto session = std::make_unique<Session>(load(network()));
  HeldRun run(*session);
  session.reset();
  EXPECT_TRUE(same_results(run.finish(), expected));
  EXPECT_TRUE(has_workers(0));
}

TEST_P(Lifetimes, ACallbackMayRunAndCloseItsOwnSession) {
  const Session session = load(network());
  Results inner;
  const Results outer = session.run(picture(1), {.profile = [&](const StepProfile& /*step*/) {
                                      if (!inner.empty()) return;
                                      inner = session.run(picture(1));
                                      session.close();
                                    }});
  EXPECT_TRUE(same_results(inner, outer));
}

TEST_P(Lifetimes, ThingsMayBeReleasedInAnyOrderOnAnyThread) {
  const Results expected = load(network()).run(picture(1, 2, 2));
  std::array order = {0, 1, 2, 3};
  do {
    Bytes model = network();
    SessionOptions options{.device = device()};
    std::optional<Session> session(std::in_place, model, options);
    Bytes().swap(model);
    Feeds feeds = picture(1, 2, 2);
    Results results = session->run(feeds);
    const std::array<std::function<void()>, 4> releases = {
        [&] { options = {}; }, [&] { session.reset(); }, [&] { feeds.clear(); },
        [&] { results.clear(); }};
    for (const int which : order) {
      std::thread(releases[which]).join();
      EXPECT_TRUE(results.empty() || same_results(results, expected));
      EXPECT_TRUE(!session || same_results(session->run(picture(1, 2, 2)), expected));
    }
  } while (std::ranges::next_permutation(order).found);
}

TEST_P(Lifetimes, AHandleThatWasMovedFromStillWorks) {
  Session first = load(network());
  const Session second = std::move(first);  // NOLINT(performance-move-const-arg)
  // NOLINTNEXTLINE(bugprone-use-after-move)
  EXPECT_TRUE(same_results(first.run(picture(1)), second.run(picture(1))));
}

TEST_P(Lifetimes, ALongChainLoadsRunsAndGoesOnASmallStack) {
#if defined(_WIN32)
  constexpr bool kSlowHeap = true;  // Wine's.
#else
  constexpr bool kSlowHeap = kSanitized;
#endif
  const int links = on_gpu() ? 500 : (kSlowHeap ? 5'000 : 25'000);  // Of four nodes each.
  ModelBuilder model;
  std::string x = model.input("x", DataType::Float32, {2, 2});
  const std::string one = model.scalar(1);
  for (int link = 0; link < links; ++link) {
    x = model.node("Transpose", {model.node("Relu", {model.node("Add", {x, one})})});
    x = model.node("Concat", {x}, {{"axis", 0}});
  }
  model.output(x);

  on_stack_of(std::size_t{128} << 10, [&, bytes = model.bytes()] {
    const Results results = load(bytes).run({{"x", Tensor::from<float>({2, 2}, {0, 1, 2, 3})}});
    EXPECT_THAT(values<float>(results[0]),
                ::testing::ElementsAre(links, links + 1, links + 2, links + 3));
  });
}

}  // namespace
}  // namespace ferrule::testing
