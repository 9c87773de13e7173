// Sessions on a card that fails. The imposter is the only card in this program.
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <optional>

#include "gpu/vulkan/imposter.h"
#include "session/support/models.h"
#include "session/support/process.h"
#include "support/model_builder.h"
#include "support/tensors.h"

namespace ferrule::testing {
namespace {

using namespace std::chrono_literals;
using enum ErrorCode;

Session load_on_card(const Bytes& model = network()) {
  return Session(model, {.device = Device::open("vulkan")});
}

/// So that the next session opens a new one.
void lose_the_device() {
  const Session session = load_on_card();
  imposter().lose_device = true;
  EXPECT_THAT([&] { session.run(picture(1)); }, fails_with(Failed, "vulkan:0 was lost"));
}

TEST(Faults, ADiscreteCardAgreesWithTheCpuAndIsWhatAutoChooses) {
  EXPECT_EQ(Device::open("auto").name().substr(0, 4), Device::available().at(2).substr(0, 4));
  const Results expected = Session(network()).run(picture(1, 9, 7));
  const Results results = load_on_card().run(picture(1, 9, 7));
  for (std::size_t i = 0; i < expected.size(); ++i)
    EXPECT_TRUE(is_close(results.at(i), expected[i], 1e-4F));
}

TEST(Faults, ALostDeviceFailsItsSessionsAndNewOnesWork) {
  std::optional<Session> old = load_on_card();
  const Results expected = old->run(picture(1));
  const int devices = imposter().devices;
  imposter().lose_device = true;
  on_threads(4, [&](int /*thread*/) {
    const auto run_for_ever = [&] {
      for (;;) ASSERT_TRUE(same_results(old->run(picture(1)), expected));
    };
    EXPECT_THAT(run_for_ever, fails_with(Failed, "vulkan:0 was lost"));
  });
  EXPECT_THAT([&] { Session(network(), {.device = old->device()}); },
              fails_with(Failed, "was lost"));

  const Session fresh = load_on_card();
  EXPECT_TRUE(same_results(fresh.run(picture(1)), expected));
  EXPECT_THAT([&] { old->run(picture(1)); }, fails_with(Failed, "was lost"));
  old.reset();
  EXPECT_EQ(imposter().devices, devices);
}

TEST(Faults, FullMemoryIsAnErrorAndHarmsNothing) {
  const Session session = load_on_card(balloon());
  session.run(inflate_to(0));
  imposter().device_memory_is_full = true;
  EXPECT_THAT([&] { session.run(inflate_to(8)); },
              fails_with(OutOfMemory, "the GPU is out of memory"));
  imposter().device_memory_is_full = false;
  EXPECT_THAT(values<float>(session.run(inflate_to(8))[0]), ::testing::ElementsAre(7));
}

TEST(Faults, EveryCallOfALoadAndItsRunsMayRunShort) {
  ModelBuilder builder;
  const std::string x = builder.input("x", DataType::Float32, {2, 3});
  builder.output(builder.node("Add", {x, builder.constant(noise({2, 3}, 1))}));
  const Bytes model = builder.bytes();
  const Feeds feeds = {{"x", noise({2, 3}, 2)}};
  const Results expected = load_on_card(model).run(feeds);
  const int allocations = imposter().allocations;

  int errors = 0;
  bool was_short = true;
  for (int call = 1; was_short; ++call) {
    std::optional<Session> session;
    imposter().calls_until_shortage = call;
    try {
      session = load_on_card(model);
      // The first is recorded for one use, and the second for many.
      for (int run = 0; run < 3; ++run) ASSERT_TRUE(same_results(session->run(feeds), expected));
      session->run(feeds, {.profile = [](const StepProfile& /*step*/) {}});
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), OutOfMemory) << error.what();
      ++errors;
    }
    was_short = imposter().calls_until_shortage.exchange(0) == 0;
    if (!session) session = load_on_card(model);
    ASSERT_TRUE(same_results(session->run(feeds), expected)) << "after call " << call;
    session.reset();
    ASSERT_EQ(imposter().allocations, allocations) << "after call " << call;
  }
  EXPECT_GT(errors, 20);
}

TEST(Faults, ARunOnAHungCardCanBeStoppedAndItsSessionDropped) {
  std::optional<Session> session = load_on_card();
  const Results expected = session->run(picture(1));
  imposter().hang = true;
  EXPECT_THAT([&] { session->run(picture(1), {.timeout = 30ms}); },
              fails_with(TimedOut, "timeout"));
  session.reset();
  imposter().hang = false;
  EXPECT_TRUE(same_results(load_on_card().run(picture(1)), expected));
}

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread reads the environment meanwhile.
TEST(Faults, ACardThatHangsIsGivenUp) {
  lose_the_device();
  setenv("FERRULE_GPU_TIMEOUT", "soon", 1);
  EXPECT_THAT([] { Device::open("vulkan"); }, fails_with(InvalidArgument, "FERRULE_GPU_TIMEOUT"));
  setenv("FERRULE_GPU_TIMEOUT", "1", 1);
  const Device impatient = Device::open("vulkan");
  unsetenv("FERRULE_GPU_TIMEOUT");

  imposter().hang = true;
  EXPECT_THAT([&] { Session(network(), {.device = impatient}).run(picture(1)); },
              fails_with(Failed, "did not end within the time"));
  imposter().hang = false;
  EXPECT_EQ(load_on_card().run(picture(1)).size(), 3);
}

/// Exits with the number of instances that the exit hook has destroyed, in a process of its own.
void exit_with_sessions(bool card_hangs) {
  std::atexit([] { std::_Exit(imposter().instances_destroyed); });
  const Session on_a_lost_device = load_on_card();
  lose_the_device();
  const Session session = load_on_card();
  session.run(picture(1));
  imposter().hang = card_hangs;
  if (card_hangs) {
    EXPECT_THROW(session.run(picture(1), {.timeout = 1s}), Error);
  }
  std::exit(99);
}

TEST(Faults, ExitDestroysTheInstanceAfterItsDevicesUnlessOneHangs) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(exit_with_sessions(false), ::testing::ExitedWithCode(1), "");
  EXPECT_EXIT(exit_with_sessions(true), ::testing::ExitedWithCode(0), "");
}
// NOLINTEND(concurrency-mt-unsafe)

TEST(Validation, EndsAProcessThatLeavesOutABarrier) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto run_without_barriers = [] {
    ModelBuilder model;
    const std::string rows = model.node("Softmax", {model.input("x", DataType::Float32, {4, 4})});
    model.output(model.node("Softmax", {rows}));
    const Session session = load_on_card(model.bytes());
    dup2(STDERR_FILENO, STDOUT_FILENO);
    imposter().drop_barriers = true;
    session.run({{"x", noise({4, 4}, 1)}});
  };
  EXPECT_EXIT(run_without_barriers(), ::testing::KilledBySignal(SIGTRAP),
              "SYNC-HAZARD-READ-AFTER-WRITE.*vkCmdDispatch");
}

}  // namespace
}  // namespace ferrule::testing
