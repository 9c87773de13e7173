// A worker and its parent on Linux and macOS.
#if !defined(_WIN32)

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#if defined(__linux__)
#include <sys/prctl.h>
#endif

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <ctime>

#include "base/errors.h"
#include "base/files.h"
#include "base/linux_numbers.h"
#include "session/isolation/posix.h"

namespace ferrule::isolation {
namespace {

using os::descriptor;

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
  const Handle nothing = os::adopt(open("/dev/null", O_RDWR), "open /dev/null");
  dup2(descriptor(nothing), STDIN_FILENO);
  if (fcntl(STDERR_FILENO, F_GETFD) < 0) dup2(descriptor(nothing), STDERR_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
}

}  // namespace

Child::Child(const Command& command, const std::string& release, const Handle* model)
    : Child(command, release, model, os::socket_pair()) {}

Child::Child(const Command& command, const std::string& release, const Handle* model,
             std::pair<Handle, Handle> ends)
    : ChildProcess(command, {release, format("{}", getpid())},
                   {&ends.second, nullptr, nullptr, model}),
      control_(std::move(ends.first)) {}

Child::Activity Child::activity() const {
  Activity activity;
#if defined(__linux__)
  clockid_t clock = 0;
  timespec used{};
  if (clock_getcpuclockid(static_cast<pid_t>(id()), &clock) == 0 &&
      clock_gettime(clock, &used) == 0) {
    activity.processor_time =
        std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
  }
  std::error_code error;
  for (std::filesystem::directory_iterator thread(format("/proc/{}/task", id()), error), end;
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

std::optional<Link> Child::connect(std::size_t bytes) {
  const Handle memory = posix::make_memory(bytes);
  auto [ours, theirs] = os::socket_pair();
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
  control_ = os::adopt(STDIN_FILENO, "take the parent's socket");
  model_ = os::adopt(posix::kModelDescriptor, "take the model");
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
    os::fail_with(EMFILE, kAction);
  }
  std::memcpy(received.data(), CMSG_DATA(header), sizeof received);
  return {posix::map_memory(Handle(received[0]), bytes), os::adopt(received[1], kAction)};
}

Parent::Mapped Parent::map_model() const {
  struct stat file{};
  if (fstat(descriptor(model_), &file) != 0) os::fail_with(errno, "map the model");
  const auto size = static_cast<std::size_t>(file.st_size);
  if (size == 0) return {};
  void* const start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor(model_), 0);
  if (start == MAP_FAILED) os::fail_with(errno, "map the model");
  return {{static_cast<const std::byte*>(start), size},
          std::shared_ptr<void>(start, [size](void* mapping) { munmap(mapping, size); })};
}

}  // namespace ferrule::isolation

#endif
