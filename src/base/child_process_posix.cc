#if !defined(_WIN32)

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#if defined(__linux__)
#include <sys/ioctl.h>
#elif defined(__APPLE__)
#include <crt_externs.h>
#endif

#include <array>
#include <csignal>
#include <thread>

#include "base/child_process.h"
#include "base/errors.h"
#include "base/files.h"
#include "base/linux_numbers.h"

namespace ferrule::os {
namespace {

std::string signal_text(int signal) {
  using Named = std::pair<int, const char*>;
  for (const auto& [number, name] :
       {Named{SIGABRT, "ABRT"}, Named{SIGBUS, "BUS"}, Named{SIGFPE, "FPE"}, Named{SIGHUP, "HUP"},
        Named{SIGILL, "ILL"}, Named{SIGKILL, "KILL"}, Named{SIGQUIT, "QUIT"},
        Named{SIGSEGV, "SEGV"}, Named{SIGSYS, "SYS"}, Named{SIGTERM, "TERM"},
        Named{SIGTRAP, "TRAP"}, Named{SIGXCPU, "XCPU"}}) {
    if (number == signal) return format("signal {} (SIG{})", signal, name);
  }
  return format("signal {}", signal);
}

ChildProcess::Status exited_with(int code) {
  return {.has_ended = true, .exit_code = code, .how = format("exited with code {}", code)};
}

ChildProcess::Status killed_by(int signal) {
  return {.has_ended = true, .how = "was killed by " + signal_text(signal)};
}

// A pidfd names the process even once a host that reaps every child has freed its id. The numbers
// are Linux's own, which older headers lack.
#if defined(__linux__)
int wait_by_handle(const Handle& process, siginfo_t& info, int flags) {
  constexpr int kByPidfd = 3;
  return static_cast<int>(
      syscall(SYS_waitid, kByPidfd, descriptor(process), &info, flags, nullptr));
}

Handle open_process(pid_t id) {
  const Handle opened(syscall(SYS_pidfd_open, id, 0));
  Handle process(fcntl(descriptor(opened), F_DUPFD_CLOEXEC, kFirstOwnDescriptor));
  siginfo_t info{};
  if (wait_by_handle(process, info, WEXITED | WNOHANG | WNOWAIT) != 0) return {};
  return process;
}

bool kill_by_handle(const Handle& process) {
  return syscall(SYS_pidfd_send_signal, descriptor(process), SIGKILL, nullptr, 0) == 0;
}

/// Linux keeps it from 6.15 on, from a moment after the process is reaped.
std::optional<int> kept_status(const Handle& process) {
  constexpr std::uint64_t kExit = 8;
  struct Info {
    std::uint64_t wanted = kExit;
    std::array<std::uint32_t, 13> others{};
    std::int32_t status = 0;
  };
  for (int turn = 0; turn < 1000; ++turn) {
    Info info;
    if (ioctl(descriptor(process), _IOWR(0xFF, 11, Info), &info) != 0) break;
    if ((info.wanted & kExit) != 0) return info.status;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return std::nullopt;
}
#else
int wait_by_handle(const Handle& /*process*/, siginfo_t& /*info*/, int /*flags*/) { return -1; }
Handle open_process(pid_t /*id*/) { return {}; }
bool kill_by_handle(const Handle& /*process*/) { return false; }
std::optional<int> kept_status(const Handle& /*process*/) { return std::nullopt; }
#endif

/// For a child that the host has reaped, or has told the system to.
ChildProcess::Status reaped_elsewhere(const Handle& process) {
  const std::optional<int> kept = kept_status(process);
  if (!kept) return {.has_ended = true, .how = "has ended, and the host program took its status"};
  const int status = *kept;
  return WIFEXITED(status) ? exited_with(WEXITSTATUS(status)) : killed_by(WTERMSIG(status));
}

std::vector<char*> null_terminated(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

/// In a process group of its own, which the terminal's signals do not reach, and with none of the
/// host's signals blocked or ignored.
pid_t spawn(const Command& command, std::vector<std::string> words,
            std::initializer_list<const Handle*> streams) {
  words.insert(words.begin(), command.program.native());
  const std::vector<char*> arguments = null_terminated(words);
  const std::vector<char*> variables = null_terminated(command.environment);
  sigset_t none;
  sigset_t all;
  sigemptyset(&none);
  sigfillset(&all);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int error = 0;
  for (int number = 0; const Handle* stream : streams) {
    if (error == 0 && stream != nullptr) {
      error = posix_spawn_file_actions_adddup2(&actions, descriptor(*stream), number);
    } else if (error == 0 && number > STDERR_FILENO) {
      error = posix_spawn_file_actions_addopen(&actions, number, "/dev/null", O_RDONLY, 0);
    }
    ++number;
  }
  pid_t id = 0;
  if (error == 0) {
    error = posix_spawn(&id, command.program.c_str(), &actions, &attributes, arguments.data(),
                        variables.data());
  }
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  if (error != 0) fail_with(error, format("start \"{}\"", display(command.program)));
  return id;
}

}  // namespace

Environment own_environment() {
#if defined(__APPLE__)
  char** const environ = *_NSGetEnviron();
#endif
  Environment variables;
  for (char** each = environ; each != nullptr && *each != nullptr; ++each) {
    variables.emplace_back(*each);
  }
  return variables;
}

ChildProcess::ChildProcess(const Command& command, const std::vector<std::string>& arguments,
                           std::initializer_list<const Handle*> streams)
    : id_(spawn(command, arguments, streams)),
      parent_id_(getpid()),
      process_(open_process(static_cast<pid_t>(id_))) {}

const ChildProcess::Status& ChildProcess::status() {
  if (status_.has_ended) return status_;
  const auto ask = [&](siginfo_t& info, int flags) {
    return process_ ? wait_by_handle(process_, info, flags | WNOHANG)
                    : waitid(P_PID, static_cast<id_t>(id_), &info, flags | WNOHANG);
  };
  siginfo_t info{};
  if (ask(info, WEXITED | WSTOPPED | WNOWAIT) != 0) return status_ = reaped_elsewhere(process_);
  status_.is_stopped = info.si_pid != 0 && info.si_code == CLD_STOPPED;
  if (info.si_pid == 0 || info.si_code == CLD_STOPPED || info.si_code == CLD_TRAPPED)
    return status_;
  status_ = info.si_code == CLD_EXITED ? exited_with(info.si_status) : killed_by(info.si_status);
  ask(info, WEXITED);
  return status_;
}

void ChildProcess::wait_for_end(std::chrono::milliseconds longest) const {
  pollfd end{descriptor(process_), POLLIN, 0};
  poll(&end, 1, process_ ? static_cast<int>(longest.count()) : 1);  // With no handle it sleeps.
}

void ChildProcess::kill() {
  if (getpid() != parent_id_ || status().has_ended) return;
  if (!kill_by_handle(process_)) ::kill(static_cast<pid_t>(id_), SIGKILL);
  for (int turn = 0; turn < 10'000 && !status().has_ended; ++turn) {
    wait_for_end(std::chrono::milliseconds(1));
  }
}

}  // namespace ferrule::os

#endif
