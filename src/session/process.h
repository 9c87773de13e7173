#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "ferrule/device.h"
#include "runtime/device.h"

namespace ferrule::session {

/// The CPU device that sessions share. It and its threads live as long as something uses it.
std::shared_ptr<const runtime::Device> shared_cpu();

/// A lock that no child of a fork inherits, for a few instructions that call nothing else here.
std::unique_lock<std::mutex> lock_process();

class Gpus;

/// Never destroyed. An exit hook closes them, before their drivers' own handlers run.
Gpus& gpus();

/// What a worker has answered to a question about GPUs, or nothing if none has been asked it.
std::vector<DeviceStatus> recall_devices(const std::string& question);
void remember_devices(const std::string& question, const std::vector<DeviceStatus>& answer);

/// For the start of a call of the public API. If this thread later calls `exit`, the exit hook runs
/// before every exit handler, and after the destructors of the thread's newer `thread_local`s.
void watch_for_exit() noexcept;

/// Whether the exit hook has begun.
bool is_exiting();

/// Brackets a call into a library of custom operators. The exit hook waits some seconds for those
/// in flight, since the library's static objects are destroyed after it.
class LibraryCall {
 public:
  LibraryCall() noexcept;
  LibraryCall(const LibraryCall&) = delete;
  LibraryCall& operator=(const LibraryCall&) = delete;
  ~LibraryCall();

  /// False if another thread is ending the process.
  bool is_allowed() const { return is_allowed_; }

 private:
  bool is_allowed_;
};

/// Holds what must not be destroyed during an exit, so that no leak checker reports it.
void keep_to_the_end(const void* object) noexcept;

/// For the end of a call, in case a thread that is not watched calls `exit`: puts the exit hook
/// before the handlers that a driver has registered so far.
void keep_exit_hook_first() noexcept;

/// For a thread that has been refused a device or a call. If that is because another thread is
/// ending the process, this gives it some seconds to end: an error that nobody expects would abort
/// it. The wait is bounded, since an exit handler may be joining this thread.
void linger_if_exiting();

}  // namespace ferrule::session
