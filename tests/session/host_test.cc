// ferrule as a guest in someone else's process: what it leaves alone, and how the process may end.
#include <sched.h>
#include <sys/wait.h>

#include <cfenv>
#include <clocale>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <locale>
#include <sstream>
#include <thread>

#include "base/float_mode.h"
#include "cpu/platform.h"
#include "session/support/models.h"
#include "session/support/process.h"
#include "support/model_builder.h"
#include "support/on_device.h"
#include "support/tensors.h"

namespace ferrule::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

struct Outcome {
  int status;          ///< The exit code, or minus the signal.
  std::string output;  ///< Both streams.
};

Outcome run_program(const std::vector<std::string>& words) {
  std::string command = "exec";
  for (const std::string& word : words) {
    command += " '";
    for (const char c : word) command += c == '\'' ? R"('\'')" : std::string(1, c);
    command += "'";
  }
  std::FILE* pipe = popen((command + " 2>&1").c_str(), "r");
  if (pipe == nullptr) throw std::runtime_error("cannot start " + command);
  std::string output;
  for (int c = std::fgetc(pipe); c != EOF; c = std::fgetc(pipe)) output += static_cast<char>(c);
  const int status = pclose(pipe);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), output};
}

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

TEST_P(Host, FloatModeIsRestoredAndChangesNoResult) {
  const Bytes model = divisions();
  const Feeds feeds = {{"x", noise({20'000, 4}, 1)}};
  const Results expected = load(model).run(feeds);
  EXPECT_EQ(float_controls(), standard_float_mode());

  std::thread([&] {
    std::fesetround(FE_TOWARDZERO);
    std::feclearexcept(FE_ALL_EXCEPT);
    feenableexcept(FE_DIVBYZERO | FE_INVALID | FE_OVERFLOW);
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

TEST(Cpu, TakesDenormalsAsZeroOnEveryThread) {
  ModelBuilder model;
  model.output(
      model.node("Mul", {model.input("x", DataType::Float32, {"n"}), model.scalar(1e30F)}));
  const Tensor tiny = Tensor::from({1 << 20}, std::vector<float>(1 << 20, 1e-40F));
  const Tensor result = Session(model.bytes()).run({{"x", tiny}})[0];
  EXPECT_TRUE(same_bits(result, Tensor(DataType::Float32, {1 << 20})));
}

/// The calling thread's cores and blocked signals, and what each signal does.
std::string signals_and_cores() {
  std::string text;
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  for (int signal = 1; signal < SIGRTMIN - 2; ++signal) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    text += std::to_string(reinterpret_cast<std::uintptr_t>(action.sa_handler));
    text += sigismember(&blocked, signal) == 1 ? " blocked\n" : "\n";
  }
  cpu_set_t cores;
  sched_getaffinity(0, sizeof cores, &cores);
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &cores)) text += " " + std::to_string(core);
  }
  return text;
}

TEST_P(Host, SignalHandlersAndAffinityAreUntouched) {
  const std::string before = signals_and_cores();
  const Session session = load(network());
  session.run(picture(1, 32, 32));
  EXPECT_EQ(signals_and_cores(), before);
}

std::string status_field(const fs::path& thread, const std::string& name) {
  std::ifstream status(thread / "status");
  std::string line;
  while (std::getline(status, line) && !line.starts_with(name + ":")) {
  }
  return line.substr(name.size() + 1);
}

TEST(Cpu, WorkersAreNotPinnedAndGetNoSignal) {
  std::optional<Session> session;
  std::thread([&] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    session.emplace(network(), SessionOptions{.device = Device::cpu(3)}).run(picture(1));
  }).join();
  ASSERT_TRUE(has_workers(2));
  for (const fs::path& worker : workers()) {
    EXPECT_EQ(status_field(worker, "Cpus_allowed"), status_field("/proc/self", "Cpus_allowed"));
    const std::uint64_t blocked = std::stoull(status_field(worker, "SigBlk"), nullptr, 16);
    const auto blocks = [&](int signal) { return ((blocked >> (signal - 1)) & 1) == 1; };
    EXPECT_TRUE(blocks(SIGINT) && blocks(SIGTERM) && blocks(SIGCHLD) && blocks(SIGALRM));
    EXPECT_FALSE(blocks(SIGSEGV));
  }
}

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread is running.
TEST_P(Host, ACommaDecimalLocaleChangesNothingAndIsKept) {
  const Results expected = load(network()).run(picture(1));
  const TemporaryFolder locales;
  locales.write("source",
                "LC_NUMERIC\ndecimal_point \",\"\nthousands_sep \".\"\ngrouping 3\n"
                "END LC_NUMERIC\n");
  run_program({"localedef", "--force", "-i", locales.path / "source", locales.path / "comma"});
  setenv("LOCPATH", locales.path.c_str(), 1);
  ASSERT_NE(std::setlocale(LC_NUMERIC, "comma"), nullptr);
  unsetenv("LOCPATH");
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

TEST(Quota, IsTheLeastAlongTheGroupsPath) {
  const TemporaryFolder root;
  EXPECT_EQ(cpu::cpu_quota(root.path), std::nullopt);
  root.write("proc/self/cgroup", "0::/pods/mine\n");
  EXPECT_EQ(cpu::cpu_quota(root.path), std::nullopt);
  root.write("sys/fs/cgroup/pods/mine/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/pods/other/cpu.max", "100000 100000\n");
  EXPECT_EQ(cpu::cpu_quota(root.path), std::nullopt);
  root.write("sys/fs/cgroup/pods/cpu.max", "350000 100000\n");
  EXPECT_EQ(cpu::cpu_quota(root.path), 4);
  for (const char* nonsense : {"", "\n", "1 0\n", "-5 3\n", "7\n", "99999999999999999999 1\n"}) {
    root.write("sys/fs/cgroup/pods/mine/cpu.max", nonsense);
    EXPECT_EQ(cpu::cpu_quota(root.path), 4) << nonsense;
  }
  root.write("sys/fs/cgroup/cpu.max", "1000 100000\n");
  EXPECT_EQ(cpu::cpu_quota(root.path), 1);
}

TEST(Quota, IsReadInTheOldFormatToo) {
  const TemporaryFolder root;
  root.write("proc/self/cgroup", "nonsense\n5:cpuset:/docker/1\n4:cpu,cpuacct:/docker/1\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "50000\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cpu::cpu_quota(root.path), std::nullopt);
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "150000\n");
  EXPECT_EQ(cpu::cpu_quota(root.path), 3);
}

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

/// A process takes far longer to start with a sanitizer, or with a software GPU.
int repeats(int times) { return kSanitized || Process::on_gpu() ? 3 : times; }

TEST_P(Process, ThirtyTwoThreadsStartWithALoad) { play("first-loads", repeats(100)); }
TEST_P(Process, ASessionMovedToAWorkerIsAliveAtExit) { play("shapes-then-worker"); }
TEST_P(Process, ASessionMayBeInAGlobal) { play("global"); }
TEST_P(Process, ASessionMayBeInAThreadLocal) { play("thread-local"); }
TEST_P(Process, ASessionMayBeUsedInAnExitHandler) { play("atexit"); }
TEST_P(Process, ASessionMayBeUsedInInitAndFiniArrays) { play("init-and-fini"); }
TEST_P(Process, ASessionMayBeLeaked) { play("leaked"); }
TEST_P(Process, MayExitWithRunsInFlight) { play("exit-in-flight", repeats(20)); }
TEST_P(Process, MayExitFromACallback) { play("exit-from-callback"); }
TEST_P(Process, MayJoinAWorkerAsItExits) { play("join-at-exit"); }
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

TEST_P(Process, MayCloseAPluginWhoseSessionsAreAlive) {
  expect_clean_exits({PLUGIN_HOST, SHARED_PLUGIN, GetParam()});
  expect_clean_exits({PLUGIN_HOST, STATIC_PLUGIN, GetParam()});
}

TEST(Cpu, LoadsNoGpuDriver) { expect_clean_exits({SCENARIOS, "cpu-only", "cpu"}); }

/// The writable variables in an archive, and its ways of running code at start and at exit, each
/// as "object: symbol".
std::vector<std::string> process_wide_state(const std::string& archive) {
  const Outcome listing = run_program({NM, "--format=sysv", "--demangle", archive});
  EXPECT_EQ(listing.status, 0) << listing.output;
  std::vector<std::string> found;
  std::string object;
  std::istringstream lines(listing.output);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("Symbols from ")) {
      const std::size_t start = line.rfind('[') + 1;
      object = line.substr(start, line.rfind(']') - start);
    }
    if (line.find('|') == std::string::npos) continue;
    std::string name = line.substr(0, line.find('|'));
    name.erase(name.find_last_not_of(' ') + 1);
    const std::string section = line.substr(line.rfind('|') + 1);
    const auto in = [&](const char* prefix) { return section.starts_with(prefix); };
    const bool is_writable =
        (in(".data") && !in(".data.rel.ro")) || in(".bss") || in(".tdata") || in(".tbss");
    const bool is_hook = name.ends_with("atexit") || name.starts_with("_GLOBAL__sub_");
    // The loader fills these in, for the unwinder.
    if ((is_writable && !name.starts_with("DW.ref.")) || is_hook) {
      found.push_back(object + ": " + name);
    }
  }
  return found;
}

TEST(Globals, OnlyOneFileHasAnyAndNoneHasADestructor) {
  if (kSanitized) GTEST_SKIP() << "the sanitizer adds its own";
  std::vector<std::string> state = process_wide_state(LIBRARY);
  std::erase_if(state, [](const std::string& symbol) {
    // The exit hook closes the GPUs.
    return symbol == "process.cc.o: atexit" ||
           (symbol.starts_with("process.cc.o: ") && symbol.ends_with("process_state()::state"));
  });
  EXPECT_THAT(state, IsEmpty()) << "GCC 12 makes a table writable if its type is deduced, as in "
                                   "`constexpr std::array k = {...}`: use std::to_array";
}

TEST(Globals, EveryKindWouldBeFound) {
  EXPECT_THAT(process_wide_state(OFFENDERS),
              AllOf(Contains(HasSubstr("zeroed")), Contains(HasSubstr("initialised")),
                    Contains(HasSubstr("per_thread")), Contains(HasSubstr("__cxa_atexit")),
                    Contains(HasSubstr("__cxa_thread_atexit"))));
}

}  // namespace
}  // namespace ferrule::testing
