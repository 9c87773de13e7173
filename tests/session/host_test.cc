// ferrule as a guest in someone else's process: what it leaves alone, and how the process may end.
#include <cfenv>
#include <cfloat>
#include <clocale>
#include <cstdlib>
#include <locale>
#include <thread>

#include "base/float_mode.h"
#include "session/support/models.h"
#include "session/support/process.h"
#include "support/model_builder.h"
#include "support/on_device.h"
#include "support/tensors.h"

namespace ferrule::testing {
namespace {

FERRULE_DEVICE_SUITE(Host);

/// Divides as it loads and as it runs, with inexact results and with zero as a divisor.
Bytes divisions() {
  ModelBuilder model;
  const std::string divisors = model.constant(Tensor::from<float>({4}, {3, 7, 11, 0}));
  model.output(model.node("Div", {model.scalar(1), divisors}));
  model.output(model.node("Div", {model.input("x", DataType::Float32, {"n", 4}), divisors}));
  return model.bytes();
}

/// Without the flags that say what has happened.
FloatMode float_controls() {
  std::feclearexcept(FE_ALL_EXCEPT);
  const FloatModeScope scope(standard_float_mode());
  constexpr FloatMode kDenormalFlag = 2;
  return scope.outer() & ~kDenormalFlag;
}

void trap_float_faults() {
#if defined(_WIN32)
  _controlfp(0, _EM_ZERODIVIDE | _EM_INVALID | _EM_OVERFLOW);
#else
  feenableexcept(FE_DIVBYZERO | FE_INVALID | FE_OVERFLOW);
#endif
}

TEST_P(Host, FloatModeIsRestoredAndChangesNoResult) {
  const Bytes model = divisions();
  const Feeds feeds = {{"x", noise({20'000, 4}, 1)}};
  const Results expected = load(model).run(feeds);
  EXPECT_EQ(float_controls(), standard_float_mode());

  std::thread([&] {
    std::fesetround(FE_TOWARDZERO);
    std::feclearexcept(FE_ALL_EXCEPT);
    trap_float_faults();
    const FloatMode mode = float_controls();
    const Session session = load(model);
    const auto look = [&](const auto&... /*step*/) {
      EXPECT_EQ(float_controls(), mode);
      return false;
    };
    EXPECT_TRUE(same_results(session.run(feeds, {.cancelled = look, .profile = look}), expected));
    EXPECT_EQ(float_controls(), mode);
    EXPECT_THROW(session.run(feeds, {.cancelled = [] { return true; }}), Error);
    EXPECT_EQ(float_controls(), mode);
  }).join();
}

TEST(Cpu, TakesDenormalsAsZeroInProductsAloneOnEveryThread) {
  constexpr std::int64_t kRows = 1 << 18;
  ModelBuilder model;
  const std::string x = model.input("x", DataType::Float32, {"n", 1});
  model.output(model.node("MatMul", {x, model.constant(Tensor::from<float>({1, 1}, {0x1p100F}))}));
  model.output(model.node("Mul", {x, model.scalar(0x1p100F)}));
  const auto filled = [](float value) {
    return Tensor::from({kRows, 1}, std::vector<float>(kRows, value));
  };
  const Session session(model.bytes(), {.device = Device::cpu(4)});
  for (int run = 0; run < 3; ++run) {
    EXPECT_TRUE(
        same_results(session.run({{"x", filled(0x1p-140F)}}), {filled(0), filled(0x1p-40F)}));
  }
}

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread is running.
const char* set_comma_locale() {
#if defined(_WIN32)
  return std::setlocale(LC_NUMERIC, "German");
#else
  const TemporaryFolder locales;
  locales.write("source",
                "LC_NUMERIC\ndecimal_point \",\"\nthousands_sep \".\"\ngrouping 3\n"
                "END LC_NUMERIC\n");
  run_program({"localedef", "--force", "-i", locales.path / "source", locales.path / "comma"});
  setenv("LOCPATH", locales.path.c_str(), 1);
  const char* name = std::setlocale(LC_NUMERIC, "comma");
  unsetenv("LOCPATH");
  return name;
#endif
}

TEST_P(Host, ACommaDecimalLocaleChangesNothingAndIsKept) {
  const Results expected = load(network()).run(picture(1));
  ASSERT_NE(set_comma_locale(), nullptr);
  struct Comma : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  const std::locale comma(std::locale::classic(), new Comma);
  std::locale::global(comma);

  const Session session = load(network());
  EXPECT_TRUE(same_results(session.run(picture(1)), expected));
  const auto too_late = [&] {
    session.run(picture(1), {.timeout = -std::chrono::milliseconds(1234500)});
  };
  EXPECT_THAT(too_late, fails_with(ErrorCode::TimedOut, "1234.5 s"));
  EXPECT_EQ(std::to_string(0.5), "0,500000");
  EXPECT_TRUE(std::locale::global(std::locale::classic()) == comma);
}
// NOLINTEND(concurrency-mt-unsafe)

FERRULE_DEVICE_SUITE(Process);

/// The programs end with this code, and print nothing, if all goes well.
void expect_clean_exits(const std::vector<std::string>& words, int times = 1) {
  for (int time = 0; time < times; ++time) {
    const Outcome outcome = run_program(words);
    ASSERT_EQ(outcome.output, "") << ::testing::PrintToString(words);
    ASSERT_EQ(outcome.status, 42) << ::testing::PrintToString(words);
  }
}

void play(const std::string& scenario, int times = 1) {
  expect_clean_exits({SCENARIOS, scenario, Process::GetParam()}, times);
}

/// A process takes far longer to start with a sanitizer, or with a software GPU, or under Wine.
int repeats(int times) {
#if defined(_WIN32)
  times = std::min(times, 20);
#endif
  return kSanitized || Process::on_gpu() ? 3 : times;
}

TEST_P(Process, ThirtyTwoThreadsStartWithALoad) { play("first-loads", repeats(100)); }
TEST_P(Process, ASessionMovedToAWorkerIsAliveAtExit) { play("shapes-then-worker"); }
TEST_P(Process, ASessionMayBeInAGlobal) { play("global"); }
TEST_P(Process, ASessionMayBeInAThreadLocal) { play("thread-local"); }
TEST_P(Process, ASessionMayBeUsedInAnExitHandler) { play("atexit"); }
TEST_P(Process, ASessionMayBeUsedInInitAndFiniArrays) { play("init-and-fini"); }
TEST_P(Process, ASessionMayBeLeaked) { play("leaked"); }
TEST_P(Process, MayExitWithRunsInFlight) { play("exit-in-flight", repeats(20)); }
TEST_P(Process, MayExitOnAThreadThatNeverCalledFerrule) { play("stranger-exits-in-flight", 3); }
TEST_P(Process, MayExitDuringFirstRuns) { play("exit-in-first-run", 10); }
TEST_P(Process, MayExitOnAWorkerDuringFirstRuns) { play("worker-exits-in-first-run", 5); }
TEST_P(Process, MayExitFromACallback) { play("exit-from-callback"); }
TEST_P(Process, MayJoinAWorkerAsItExits) { play("join-at-exit"); }
TEST_P(Process, MayJoinAWorkerThatStartsAsItExits) { play("open-at-exit"); }

#if !defined(_WIN32)
TEST_P(Process, MayHaveNoThreadsToGive) { play("no-threads"); }

TEST_P(Process, MayForkAfterARunDuringOneAndFromItsCallback) {
  if (kSanitizers == "thread")
    GTEST_SKIP() << "TSan does not let the child of a fork start threads";
  play("fork-after-run");
  play("fork-during-run");
  play("fork-from-callback");
}

TEST_P(Process, MayForkAtAnyMoment) {
  if (kSanitized) GTEST_SKIP() << "the child can inherit the sanitizer's own locks held";
  play("fork-while-busy");
}
#endif

TEST_P(Process, MayCloseAPluginWhoseSessionsAreAlive) {
  const std::string rounds = GetParam() == "cpu" && !kSanitized ? "300" : "2";
  expect_clean_exits({PLUGIN_HOST, SHARED_PLUGIN, GetParam(), rounds});
  expect_clean_exits({PLUGIN_HOST, STATIC_PLUGIN, GetParam(), rounds});
}

TEST(Cpu, LoadsNoGpuDriver) { expect_clean_exits({SCENARIOS, "cpu-only", "cpu"}); }

}  // namespace
}  // namespace ferrule::testing
