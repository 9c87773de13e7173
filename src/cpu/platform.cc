#include "cpu/platform.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>

#if defined(__x86_64__) || defined(_M_X64)
#include <xmmintrin.h>
#define FERRULE_X86 1
#endif

#include "base/arithmetic.h"
#include "base/files.h"

#if defined(_WIN32)
#include <process.h>
#include <windows.h>

// Debian's MinGW does not declare it.
extern "C" WINBASEAPI HRESULT WINAPI SetThreadDescription(HANDLE thread, PCWSTR description);
#else
#include <pthread.h>
#include <sched.h>
#include <unistd.h>
#endif

namespace ferrule::cpu {

#if defined(_WIN32)

int usable_cores() {
  const int all = static_cast<int>(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS));
  // The mask is of one group of processors, which has 64 at most.
  DWORD_PTR allowed = 0;
  DWORD_PTR present = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present);
  int cores = allowed != 0 ? std::popcount(allowed) : all;

  JOBOBJECT_CPU_RATE_CONTROL_INFORMATION job{};
  if (QueryInformationJobObject(nullptr, JobObjectCpuRateControlInformation, &job, sizeof job,
                                nullptr) != 0 &&
      (job.ControlFlags & JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP) != 0) {
    constexpr int64_t kWholeMachine = 10'000;
    cores =
        std::min(cores, static_cast<int>(ceil_divide(int64_t{job.CpuRate} * all, kWholeMachine)));
  }
  return std::max(cores, 1);
}

#else

namespace {

/// Empty if the file cannot be read. A C++ stream would take the lock on the global locale, which
/// the child of a fork can inherit held.
std::string read_text(const std::filesystem::path& path) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "re"));
  std::string text;
  std::array<char, 256> piece{};
  while (file && std::fgets(piece.data(), piece.size(), file.get()) != nullptr) {
    text += piece.data();
  }
  return text;
}

/// Removes what comes before the first `separator` from `text`, with the separator, and returns it.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), taken.size() + 1));
  return taken;
}

/// 0 if the text does not start with one.
int64_t to_number(std::string_view text) {
  int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

/// One group's own limit, in either version of the format. "max" and -1 mean none.
std::optional<int64_t> group_quota(const std::filesystem::path& group) {
  std::string text = read_text(join(group, "cpu.max"));
  if (text.empty()) {
    text = read_text(join(group, "cpu.cfs_quota_us")) + " " +
           read_text(join(group, "cpu.cfs_period_us"));
  }
  std::string_view rest = text;
  const int64_t quota = to_number(take_until(rest, ' '));
  const int64_t period = to_number(rest);
  return quota > 0 && period > 0 ? std::optional(ceil_divide(quota, period)) : std::nullopt;
}

}  // namespace

std::optional<int> cpu_quota(const std::filesystem::path& root) {
  int64_t least = INT32_MAX;
  const std::string groups = read_text(join(root, "proc/self/cgroup"));
  // A line is "number:controllers:path". A limit anywhere along the path holds.
  for (std::string_view rest = groups; !rest.empty();) {
    std::string_view line = take_until(rest, '\n');
    take_until(line, ':');
    const std::string controllers(take_until(line, ':'));
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) {
      continue;
    }
    // The path starts with a slash, so its first part is empty and stands for the top group.
    for (std::filesystem::path group = join(root, "sys/fs/cgroup/" + controllers); !line.empty();) {
      group = join(group, take_until(line, '/'));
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

#endif

void relax() {
#if defined(FERRULE_X86)
  _mm_pause();
#elif defined(__aarch64__)
  asm volatile("isb");  // On most cores, "yield" takes no time.
#endif
}

void prepare_worker_thread() {
#if defined(__linux__)
  cpu_set_t own;
  cpu_set_t process;
  if (sched_getaffinity(0, sizeof own, &own) == 0 &&
      sched_getaffinity(getpid(), sizeof process, &process) == 0) {
    CPU_OR(&process, &process, &own);
    if (!CPU_EQUAL(&process, &own)) sched_setaffinity(0, sizeof process, &process);
  }
  pthread_setname_np(pthread_self(), "ferrule");
#elif defined(_WIN32)
  SetThreadDescription(GetCurrentThread(), L"ferrule");
#endif
}

#if defined(_WIN32)
Thread::Thread(std::function<void()> body) : body_(std::move(body)) {
  const auto call = [](void* function) -> unsigned {
    (*static_cast<std::function<void()>*>(function))();
    return 0;
  };
  handle_ = reinterpret_cast<void*>(_beginthreadex(nullptr, 0, call, &body_, 0, nullptr));
  if (handle_ == nullptr) throw std::system_error(errno, std::generic_category());
}

void Thread::join() {
  WaitForSingleObject(handle_, INFINITE);
  CloseHandle(handle_);
}

void Doorbell::ring() {
  auto* const mutex = reinterpret_cast<SRWLOCK*>(&mutex_);
  AcquireSRWLockExclusive(mutex);
  rung_ = true;
  ReleaseSRWLockExclusive(mutex);
  WakeConditionVariable(reinterpret_cast<CONDITION_VARIABLE*>(&changed_));
}

void Doorbell::wait() {
  auto* const mutex = reinterpret_cast<SRWLOCK*>(&mutex_);
  AcquireSRWLockExclusive(mutex);
  while (!std::exchange(rung_, false)) {
    SleepConditionVariableSRW(reinterpret_cast<CONDITION_VARIABLE*>(&changed_), mutex, INFINITE, 0);
  }
  ReleaseSRWLockExclusive(mutex);
}

HostSignalsBlocked::HostSignalsBlocked() = default;
HostSignalsBlocked::~HostSignalsBlocked() = default;
#else
void Doorbell::ring() {
  {
    const std::scoped_lock lock(mutex_);
    rung_ = true;
  }
  changed_.notify_one();
}

void Doorbell::wait() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return std::exchange(rung_, false); });
}

HostSignalsBlocked::HostSignalsBlocked() {
  sigset_t blocked;
  sigfillset(&blocked);
  // A fault or trap of the thread's own, and a profiler's tick, are meant for it.
  for (const int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGPROF}) {
    sigdelset(&blocked, own);
  }
  pthread_sigmask(SIG_BLOCK, &blocked, &callers_);
}

HostSignalsBlocked::~HostSignalsBlocked() { pthread_sigmask(SIG_SETMASK, &callers_, nullptr); }
#endif

}  // namespace ferrule::cpu
