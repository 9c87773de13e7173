#include "session/isolation_support.h"

#if defined(_WIN32)
#include <windows.h>
#else
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <string>
#endif

namespace ferrule::testing {

#if defined(_WIN32)
namespace {

/// Zero if there is no such process.
template <class Action>
auto with_process(std::int64_t id, const Action& action) {
  const HANDLE process = OpenProcess(PROCESS_ALL_ACCESS, FALSE, static_cast<DWORD>(id));
  if (process == nullptr) return decltype(action(process)){};
  const auto result = action(process);
  CloseHandle(process);
  return result;
}

}  // namespace

void kill_process(std::int64_t id) {
  with_process(id, [](HANDLE process) { return TerminateProcess(process, 0xC0000005); });
}

void stop_process(std::int64_t id) {
  const auto found = reinterpret_cast<void (*)()>(
      GetProcAddress(GetModuleHandleW(L"ntdll.dll"), "NtSuspendProcess"));
  with_process(id, reinterpret_cast<LONG(NTAPI*)(HANDLE)>(found));
}

void kill_this_process() { TerminateProcess(GetCurrentProcess(), 9); }

bool is_running(std::int64_t id) {
  return with_process(
      id, [](HANDLE process) { return WaitForSingleObject(process, 0) == WAIT_TIMEOUT; });
}

bool has_children() { return false; }
#else
void kill_process(std::int64_t id) { kill(static_cast<pid_t>(id), SIGKILL); }

void stop_process(std::int64_t id) { kill(static_cast<pid_t>(id), SIGSTOP); }

void kill_this_process() { kill_process(getpid()); }

bool is_running(std::int64_t id) {
  std::string status;
  std::getline(std::ifstream("/proc/" + std::to_string(id) + "/stat"), status);
  return kill(static_cast<pid_t>(id), 0) == 0 && status.find(") Z ") == std::string::npos;
}

bool has_children() {
  siginfo_t child{};
  return waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0;
}
#endif

}  // namespace ferrule::testing
