#pragma once

#include <condition_variable>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

// What the CPU device asks of the processor and the operating system.
namespace ferrule::cpu {

/// The cores that this process may use, by its affinity and its container's or job's quota.
int usable_cores();

#if !defined(_WIN32)
/// The cores' worth of time that Linux's control groups allow, rounded up, if they set a limit.
/// `root` stands for "/".
std::optional<int> cpu_quota(const std::filesystem::path& root);
#endif

/// One beat of a spin loop.
void relax();

/// Names the calling thread, and lets it run on all of the process's cores, even if the thread that
/// started it is pinned to one.
void prepare_worker_thread();

#if defined(_WIN32)
/// MinGW's threads cannot end while another is in the destructor of a `thread_local`, which may be
/// waiting for them. Windows's own can.
class Thread {
 public:
  explicit Thread(std::function<void()> body);
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;

  /// Must be called once.
  void join();

 private:
  std::function<void()> body_;
  void* handle_;
};
#else
using Thread = std::thread;
#endif

/// Where one thread sleeps until another rings. A ring that comes first is not lost.
class Doorbell {
 public:
  void ring();
  void wait();

 private:
  bool rung_ = false;
#if defined(_WIN32)
  // Windows's own. MinGW's go through semaphores, and through spin locks that all threads share.
  void* mutex_ = nullptr;
  void* changed_ = nullptr;
#else
  std::mutex mutex_;
  std::condition_variable changed_;
#endif
};

/// Threads that the calling thread starts meanwhile never receive a signal meant for the host.
class HostSignalsBlocked {
 public:
  HostSignalsBlocked();
  HostSignalsBlocked(const HostSignalsBlocked&) = delete;
  HostSignalsBlocked& operator=(const HostSignalsBlocked&) = delete;
  ~HostSignalsBlocked();

 private:
#if !defined(_WIN32)
  sigset_t callers_{};
#endif
};

}  // namespace ferrule::cpu
