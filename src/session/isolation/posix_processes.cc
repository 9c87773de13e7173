// Starting, watching and ending a worker on Linux and macOS.
#if !defined(_WIN32)

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#if defined(__linux__)
#include <sys/ioctl.h>
#include <sys/prctl.h>
#elif defined(__APPLE__)
#include <crt_externs.h>
#endif

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <ctime>
#include <thread>

#include "base/errors.h"
#include "base/files.h"
#include "session/isolation/linux_numbers.h"
#include "session/isolation/posix.h"

namespace ferrule::isolation {
namespace {

using posix::descriptor;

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

Child::Status exited_with(int code) {
  return {.has_ended = true, .exit_code = code, .how = format("exited with code {}", code)};
}

Child::Status killed_by(int signal) {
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
  Handle process(fcntl(descriptor(opened), F_DUPFD_CLOEXEC, posix::kModelDescriptor + 1));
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
Child::Status reaped_elsewhere(const Handle& process) {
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
pid_t spawn(const Command& command, const std::vector<std::string>& words, const Handle& control,
            const Handle* model) {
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
  int error = posix_spawn_file_actions_adddup2(&actions, descriptor(control), STDIN_FILENO);
  if (error == 0) {
    error = model != nullptr ? posix_spawn_file_actions_adddup2(&actions, descriptor(*model),
                                                                posix::kModelDescriptor)
                             : posix_spawn_file_actions_addopen(&actions, posix::kModelDescriptor,
                                                                "/dev/null", O_RDONLY, 0);
  }
  pid_t id = 0;
  if (error == 0) {
    error = posix_spawn(&id, command.program.c_str(), &actions, &attributes, arguments.data(),
                        variables.data());
  }
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  if (error != 0) posix::fail_with(error, format("start \"{}\"", display(command.program)));
  return id;
}

/// Those that the host did not mark to be closed.
void close_descriptors_from(int first) {
#if defined(__linux__)
  if (syscall(SYS_close_range, first, ~0U, 0) == 0) return;
#endif
  std::vector<int> open;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/dev/fd", ignored)) {
    open.push_back(std::stoi(entry.path().filename().native()));
  }
  for (const int each : open) {
    if (each >= first) close(each);
  }
}

/// What a driver prints goes to the host's standard error, and never into the host's results.
void arrange_standard_streams() {
  const Handle nothing = posix::adopt(open("/dev/null", O_RDWR), "open /dev/null");
  dup2(descriptor(nothing), STDIN_FILENO);
  if (fcntl(STDERR_FILENO, F_GETFD) < 0) dup2(descriptor(nothing), STDERR_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
}

}  // namespace

std::vector<std::string> worker_environment() {
#if defined(__APPLE__)
  char** const environ = *_NSGetEnviron();
#endif
  std::vector<std::string> variables;
  for (char** each = environ; each != nullptr && *each != nullptr; ++each) {
    variables.emplace_back(*each);
  }
  return variables;
}

Child::Child(const Command& command, const std::string& release, const Handle* model)
    : parent_id_(getpid()) {
  auto [ours, theirs] = posix::socket_pair();
  control_ = std::move(ours);
  id_ =
      spawn(command, {command.program.native(), release, format("{}", parent_id_)}, theirs, model);
  process_ = open_process(static_cast<pid_t>(id_));
}

const Child::Status& Child::status() {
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

Child::Activity Child::activity() const {
  Activity activity;
#if defined(__linux__)
  clockid_t clock = 0;
  timespec used{};
  if (clock_getcpuclockid(static_cast<pid_t>(id_), &clock) == 0 &&
      clock_gettime(clock, &used) == 0) {
    activity.processor_time =
        std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
  }
  std::error_code error;
  for (std::filesystem::directory_iterator thread(format("/proc/{}/task", id_), error), end;
       thread != end; thread.increment(error)) {
    // "id (name) state ...", with a name of up to 15 bytes.
    std::array<char, 64> start{};
    const Handle file(open((thread->path() / "stat").c_str(), O_RDONLY | O_CLOEXEC));
    if (read(descriptor(file), start.data(), start.size() - 1) <= 0) continue;
    const char* const name_end = std::strrchr(start.data(), ')');
    const bool is_runnable = name_end != nullptr && std::string_view(name_end).starts_with(") R");
    activity.runnable = activity.runnable.value_or(0) + (is_runnable ? 1 : 0);
  }
#endif
  return activity;
}

void Child::kill() {
  if (getpid() != parent_id_ || status().has_ended) return;
  if (!kill_by_handle(process_)) ::kill(static_cast<pid_t>(id_), SIGKILL);
  for (int turn = 0; turn < 10'000 && !status().has_ended; ++turn) {
    pollfd end{descriptor(process_), POLLIN, 0};
    poll(&end, 1, 1);  // With no handle it sleeps.
  }
}

std::optional<Link> Child::connect(std::size_t bytes) {
  const Handle memory = posix::make_memory(bytes);
  auto [ours, theirs] = posix::socket_pair();
  Link link{posix::map_memory(memory, bytes), std::move(ours)};
  const std::array descriptors = {descriptor(memory), descriptor(theirs)};
  if (!posix::send_byte(control_, descriptors)) return std::nullopt;
  return link;
}

Parent::Parent(std::int64_t id) : id_(id) {
#if defined(__linux__)
  // This comes when the thread that started the worker ends, and so may not kill. It wakes a
  // stopped worker, which then looks for itself. Other systems wake an orphaned process group.
  prctl(PR_SET_PDEATHSIG, SIGCONT);
  // That thread may have been pinned.
  cpu_set_t cores;
  if (sched_getaffinity(static_cast<pid_t>(id), sizeof cores, &cores) == 0) {
    sched_setaffinity(0, sizeof cores, &cores);
  }
#endif
  for (const int signal : {SIGINT, SIGPIPE, SIGTTOU}) std::signal(signal, SIG_IGN);
  close_descriptors_from(posix::kModelDescriptor + 1);
  control_ = posix::adopt(STDIN_FILENO, "take the parent's socket");
  model_ = posix::adopt(posix::kModelDescriptor, "take the model");
  arrange_standard_streams();
}

Link Parent::accept(std::size_t bytes) {
  // A fork of the parent holds the socket open, so its end is not sign enough.
  constexpr int kMillisecondsBetweenLooks = 200;
  pollfd control{descriptor(control_), POLLIN, 0};
  do {
    if (getppid() != id_) _exit(0);
  } while (poll(&control, 1, kMillisecondsBetweenLooks) <= 0);

  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, 64> extra{};
  msghdr message{};
  message.msg_iov = &data;
  message.msg_iovlen = 1;
  message.msg_control = extra.data();
  message.msg_controllen = extra.size();
  if (recvmsg(control.fd, &message, 0) != 1) _exit(0);

  constexpr std::string_view kAction = "take a link from the parent";
  std::array<int, 2> received{};
  const cmsghdr* const header = CMSG_FIRSTHDR(&message);
  if (header == nullptr || header->cmsg_len != CMSG_LEN(sizeof received)) {
    posix::fail_with(EMFILE, kAction);
  }
  std::memcpy(received.data(), CMSG_DATA(header), sizeof received);
  return {posix::map_memory(Handle(received[0]), bytes), posix::adopt(received[1], kAction)};
}

Parent::Mapped Parent::map_model() const {
  struct stat file{};
  if (fstat(descriptor(model_), &file) != 0) posix::fail_with(errno, "map the model");
  const auto size = static_cast<std::size_t>(file.st_size);
  if (size == 0) return {};
  void* const start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor(model_), 0);
  if (start == MAP_FAILED) posix::fail_with(errno, "map the model");
  return {{static_cast<const std::byte*>(start), size},
          std::shared_ptr<void>(start, [size](void* mapping) { munmap(mapping, size); })};
}

}  // namespace ferrule::isolation

#endif
