// What ferrule leaves alone in a Linux process, what it reads of it, and what it keeps in it.
#include <sched.h>

#include <csignal>
#include <fstream>
#include <optional>
#include <sstream>
#include <thread>

#include "cpu/platform.h"
#include "session/support/models.h"
#include "session/support/process.h"
#include "support/on_device.h"
#include "support/tensors.h"

namespace ferrule::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

FERRULE_DEVICE_SUITE(PosixHost);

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

TEST_P(PosixHost, SignalHandlersAndAffinityAreUntouched) {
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

bool is_hook(std::string_view symbol) {
  return symbol.find("atexit") != symbol.npos || symbol.find("_GLOBAL__sub_") != symbol.npos;
}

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
    // The loader fills these in, for the unwinder.
    if ((is_writable && !name.starts_with("DW.ref.")) || is_hook(name)) {
      found.push_back(object + ": " + name);
    }
  }
  return found;
}

TEST(Globals, OnlyOneFileHasAnyAndNoneHasADestructor) {
  if (kSanitized) GTEST_SKIP() << "the sanitizer adds its own";
  std::vector<std::string> state = process_wide_state(LIBRARY);
  std::erase_if(state, [](const std::string& symbol) {
    // Compiled-in libraries set up tables at their first use. Nothing of theirs may run at exit.
    const std::string object = symbol.substr(0, symbol.find(": "));
    if (object.ends_with(".c.o") || object.starts_with("third_party_")) return !is_hook(symbol);
    // The exit hook closes the GPUs. It is run by a handler, or by a thread's watch.
    return symbol.starts_with("process.cc.o: ") &&
           (symbol.ends_with(": atexit") || symbol.ends_with("process_state()::state") ||
            symbol.ends_with(": __cxa_thread_atexit_impl") ||
            symbol.find("watch_for_exit()::") != std::string::npos);
  });
  EXPECT_THAT(state, IsEmpty()) << "GCC 12 makes a table writable if its type is deduced, as in "
                                   "`constexpr std::array k = {...}`: use std::to_array";
}

// A program may link the archive beside its own libjpeg or zlib.
TEST(Globals, CompiledInLibrariesDefineNoNameOfTheirOwn) {
  const Outcome listing = run_program({NM, "--portability", "--extern-only", LIBRARY});
  ASSERT_THAT(listing.output, HasSubstr("ferrule_jpeg_read_header T"));
  std::vector<std::string> shared;
  std::istringstream lines(listing.output);
  for (std::string line; std::getline(lines, line);) {
    std::string name;
    char kind = 'U';
    std::istringstream(line) >> name >> kind;
    const bool is_strong = std::string_view("BCDRT").find(kind) != std::string_view::npos;
    if (is_strong && name.find("ferrule") == std::string::npos) shared.push_back(name);
  }
  EXPECT_THAT(shared, IsEmpty());
}

TEST(Globals, EveryKindWouldBeFound) {
  EXPECT_THAT(process_wide_state(OFFENDERS),
              AllOf(Contains(HasSubstr("zeroed")), Contains(HasSubstr("initialised")),
                    Contains(HasSubstr("per_thread")), Contains(HasSubstr("__cxa_atexit")),
                    Contains(HasSubstr("__cxa_thread_atexit"))));
}

}  // namespace
}  // namespace ferrule::testing
