#include "cpu/platform.h"

#include <algorithm>
#include <fstream>
#include <locale>
#include <string>
#include <thread>

#if defined(__x86_64__) || defined(_M_X64)
#include <xmmintrin.h>
#define FERRULE_X86 1
#endif

#if defined(__linux__)
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <csignal>
#endif

#include "base/arithmetic.h"

namespace ferrule::cpu {
namespace {

std::ifstream open_text(const std::filesystem::path& path) {
  std::ifstream file(path);
  file.imbue(std::locale::classic());
  return file;
}

/// One group's own limit, in either version of the format. "max" and -1 mean none.
std::optional<int64_t> group_quota(const std::filesystem::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(open_text(group / "cpu.max") >> quota >> period)) {
    open_text(group / "cpu.cfs_quota_us") >> quota;
    open_text(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional(ceil_divide(quota, period)) : std::nullopt;
}

}  // namespace

std::optional<int> cpu_quota(const std::filesystem::path& root) {
  int64_t least = INT32_MAX;
  std::ifstream groups = open_text(root / "proc/self/cgroup");
  // A line is "number:controllers:path". A limit anywhere along the path holds.
  for (std::string line; std::getline(groups, line);) {
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) {
      continue;
    }
    std::filesystem::path group = root / "sys/fs/cgroup" / controllers;
    least = std::min(least, group_quota(group).value_or(least));
    for (const auto& part : std::filesystem::path(line.substr(second + 1)).relative_path()) {
      group /= part;
      least = std::min(least, group_quota(group).value_or(least));
    }
  }
  return least < INT32_MAX ? std::optional(static_cast<int>(least)) : std::nullopt;
}

int usable_cores() {
  int cores = static_cast<int>(std::thread::hardware_concurrency());
#if defined(__linux__)
  cpu_set_t allowed;
  if (sched_getaffinity(getpid(), sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
  cores = std::min(cores, cpu_quota("/").value_or(cores));
#endif
  return std::max(cores, 1);
}

int64_t process_id() {
#if defined(__linux__)
  return getpid();
#else
  return 0;
#endif
}

void relax() {
#if defined(FERRULE_X86)
  _mm_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

std::uint64_t enter_float_mode() {
  std::uint64_t mode = 0;
#if defined(FERRULE_X86)
  constexpr unsigned kDenormalsAreZero = 0x40;
  mode = _mm_getcsr();
  _mm_setcsr(_MM_MASK_MASK | _MM_FLUSH_ZERO_ON | kDenormalsAreZero);
#elif defined(__aarch64__)
  constexpr std::uint64_t kFlushToZero = 1 << 24;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  restore_float_mode(kFlushToZero);
#endif
  return mode;
}

void restore_float_mode([[maybe_unused]] std::uint64_t mode) {
#if defined(FERRULE_X86)
  _mm_setcsr(static_cast<unsigned>(mode));
#elif defined(__aarch64__)
  asm volatile("msr fpcr, %0" : : "r"(mode));
#endif
}

void prepare_worker_thread() {
  enter_float_mode();
#if defined(__linux__)
  pthread_setname_np(pthread_self(), "ferrule");
  sigset_t blocked;
  sigfillset(&blocked);
  // A fault of the thread's own, and a profiler's tick, are meant for it.
  for (const int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF}) sigdelset(&blocked, own);
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
#endif
}

}  // namespace ferrule::cpu
