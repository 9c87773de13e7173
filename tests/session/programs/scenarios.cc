// scenarios NAME DEVICE plays a scenario that needs a process of its own. If all goes well it
// prints nothing and exits with 42, a code that nothing but this program would choose.
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <random>
#include <source_location>
#include <string_view>
#include <thread>

#include "ferrule/error.h"
#include "session/support/models.h"
#include "session/support/process.h"

#if defined(_WIN32)
#include <cxxabi.h>
#include <windows.h>

extern "C" void* __dso_handle;
#else
#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>
#endif

// NOLINTBEGIN(concurrency-mt-unsafe): exiting while threads run is the point.

/// TSan's pause at exit only lets other threads run on.
extern "C" FERRULE_API const char* __tsan_default_options() { return "atexit_sleep_ms=20"; }

namespace ferrule::testing {
namespace {

constexpr int kSuccess = 42;
[[maybe_unused]] constexpr unsigned kSecondsToHang = 200;
constexpr int kPoolThreads = 4;

const char* device_name = nullptr;

void check(bool holds, std::source_location where = std::source_location::current()) {
  if (holds) return;
  std::fprintf(stderr, "the check on line %u failed\n", where.line());
  std::_Exit(1);
}

bool on_gpu() {
  return std::string_view(device_name) != "cpu" && std::string_view(device_name) != "reference";
}

/// Whether `action` throws DeviceUnavailable for this cause.
template <class Action>
bool is_refused(const Action& action, std::string_view cause) {
  try {
    action();
  } catch (const Error& error) {
    return error.code() == ErrorCode::DeviceUnavailable &&
           std::string_view(error.what()).find(cause) != std::string_view::npos;
  }
  return false;
}

Session load() { return Session(network(), {.device = Device::open(device_name)}); }

/// A session with its first results, which it must give ever after.
struct Model {
  /// Large enough for the workers to take part.
  static Feeds feeds() { return picture(1, 16, 16); }

  void verify(const RunOptions& options = {}) const {
    check(same_results(session.run(feeds(), options), expected));
  }

  Session session = load();
  Results expected = session.run(feeds());
};

#if defined(_WIN32)
constexpr bool kExitHookComesFirst = false;
#else
constexpr bool kExitHookComesFirst = true;
#endif

/// Runs its session once more, and loads another, as it is destroyed. If that is after the exit
/// hook, a GPU has to refuse.
struct LastWords : Model {
  explicit LastWords(bool outlives_the_gpu = kExitHookComesFirst)
      : outlives_the_gpu(outlives_the_gpu) {}
  ~LastWords() {
    if (on_gpu() && outlives_the_gpu) {
      check(is_refused([&] { verify(); }, "exiting") && is_refused(load, "exiting"));
      return;
    }
    verify();
    check(same_results(Model().expected, expected));
  }

  const bool outlives_the_gpu;
};

std::optional<LastWords> global;
Model* volatile leaked = nullptr;

void first_loads() {
  const Bytes model = network();
  std::vector<Results> results(32);
  on_threads(32, [&](int thread) {
    results[thread] = Session(model, {.device = Device::open(device_name)}).run(picture(1, 2, 2));
  });
  const Results serial = load().run(picture(1, 2, 2));
  for (const Results& each : results) check(same_results(each, serial));
}

void shapes_then_worker() {
  check(load().info().inputs.size() == 1);
  static std::atomic<bool> has_run = false;
  std::thread([model = Model()] {
    model.verify();
    has_run = true;
    for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
  }).detach();
  check(eventually([] { return has_run.load(); }));
}

void in_thread_local() {
  const auto use = [](int /*thread*/) {
#if defined(__MINGW32__)
    // MinGW frees a thread_local's memory before it calls the destructor, so this is on the heap.
    LastWords& model = *new LastWords(/*outlives_the_gpu=*/false);
    const auto destroy = [](void* held) { delete static_cast<LastWords*>(held); };
    abi::__cxa_thread_atexit(destroy, &model, &__dso_handle);
#else
    thread_local const LastWords model(/*outlives_the_gpu=*/false);
#endif
    model.verify();
  };
  on_threads(2, use);
  use(0);
}

void in_exit_handler() {
  // Registered before the library is first used, so it runs after whatever that might register.
  std::atexit([] { global.reset(); });
  global.emplace();
}

// These run before every constructor and after every destructor that has no priority.
LastWords* early = nullptr;

void prepare(int argc, char** argv) {
  set_variable("FERRULE_THREADS", std::to_string(kPoolThreads).c_str());
  if (argc != 3) return;
  device_name = argv[2];
  // The double of NVIDIA's driver then registers exit handlers as it goes, and takes its time.
  const bool is_slow = std::string_view(argv[1]).ends_with("-in-first-run");
  set_variable("CUDA_DOUBLE_SETUP_MS", is_slow ? "100" : "0");
  if (std::string_view(argv[1]) == "init-and-fini") early = new LastWords;
}

#if defined(_WIN32)
[[gnu::constructor(101)]] void before_main() { prepare(__argc, __argv); }
#else
[[gnu::constructor(101)]] void before_main(int argc, char** argv) {
  alarm(kSecondsToHang);
  prepare(argc, argv);
}
#endif

[[gnu::destructor(101)]] void after_main() { delete early; }

/// Starts threads that run, load and drop sessions for ever, and returns once they are at it.
void keep_busy(const Model& model) {
  static std::atomic<int> rounds = 0;
  for (int thread = 0; thread < 3; ++thread) {
    std::thread([model, thread] {
      for (;; ++rounds) thread == 0 ? Model().verify() : model.verify();
    }).detach();
  }
  const int enough = static_cast<int>(std::random_device()() % 8);  // To exit at any moment.
  check(eventually([&] { return rounds > enough; }));
}

/// Starts threads that open the device, load and make first runs for ever. Returns at some moment
/// after one of them has reached `stage`: 1 is to start, 2 to have opened, and 3 to have loaded.
void start_first_runs(unsigned stage) {
  static std::atomic<unsigned> reached = 0;  // A bit for each stage.
  for (int thread = 0; thread < 3; ++thread) {
    std::thread([] {
      for (;;) {
        const Bytes model = network();
        reached |= 1U << 1;
        const Device device = Device::open(device_name);
        reached |= 1U << 2;
        const Session session(model, {.device = device});
        reached |= 1U << 3;
        check(session.run(Model::feeds()).size() == 3);
      }
    }).detach();
  }
  check(eventually([&] { return (reached & (1U << stage)) != 0; }));
  std::this_thread::sleep_for(std::chrono::milliseconds(std::random_device()() % 150));
}

/// The main thread never calls ferrule.
void exit_in_first_run() { start_first_runs(1 + (std::random_device()() % 3)); }

void worker_exits_in_first_run() {
  std::thread([] {
    Device::open(device_name);
    start_first_runs(2 + (std::random_device()() % 2));
    std::exit(kSuccess);
  }).join();
}

/// The thread that exits has never called ferrule.
void stranger_exits_in_flight() {
  keep_busy(global.emplace());
  std::thread([] { std::exit(kSuccess); }).join();
}

/// The same in a first run, which is safe only under `ferrule exec`.
void stranger_exits_in_first_run() {
  exit_in_first_run();
  std::thread([] { std::exit(kSuccess); }).join();
}

void exit_from_callback() {
  global.emplace().verify({.profile = [](const StepProfile& /*step*/) { std::exit(kSuccess); }});
  check(false);
}

#if !defined(_WIN32)

void without_threads() {
  const Results expected = Model().expected;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  check(pthread_attr_setstacksize(&attributes, std::size_t{1} << 60) == 0);
  check(pthread_setattr_default_np(&attributes) == 0);
  const Model model;
  check(same_results(model.expected, expected) && has_workers(0));
}

/// The child of a fork is refused the GPU, and still has the CPU.
[[noreturn]] void live_without_the_gpu(std::optional<Model>& model) {
  check(is_refused([&] { model->verify(); }, "forked") && is_refused(load, "forked"));
  check(Device::available().size() == 2);
  check(Session(network(), {.device = Device::open("auto")}).run(Model::feeds()).size() == 3);
  model->session.trim();
  model.reset();
  std::_Exit(kSuccess);
}

/// What the child of a fork does: it runs on several threads, loads, drops and exits.
[[noreturn]] void live_as_child(std::optional<Model>& model) {
  alarm(kSecondsToHang);
  if (on_gpu()) live_without_the_gpu(model);
  on_threads(3, [&](int /*thread*/) { model->verify(); });
  check(has_workers(std::string_view(device_name) == "cpu" ? kPoolThreads - 1 : 0));
  check(same_results(Model().expected, model->expected));
  model->session.close();
  model.reset();
  std::_Exit(kSuccess);
}

void expect_success(pid_t child) {
  int status = 0;
  check(waitpid(child, &status, 0) == child);
  check(WIFEXITED(status) && WEXITSTATUS(status) == kSuccess);
}

void fork_and_go_on(std::optional<Model>& model) {
  const pid_t child = fork();
  if (child == 0) live_as_child(model);
  model->verify();
  expect_success(child);
}

void fork_after_run() {
  std::optional<Model> model(std::in_place);
  fork_and_go_on(model);

  const pid_t only_drops = fork();
  if (only_drops == 0) {
    alarm(kSecondsToHang);
    model.reset();
    std::_Exit(kSuccess);
  }
  expect_success(only_drops);
}

void fork_during_run() {
  std::optional<Model> model(std::in_place);
  Latch held(1);
  Latch forked(1);
  std::thread runner([&] {
    model->verify({.profile = [&](const StepProfile& /*step*/) {
      held.count_down();
      forked.wait();
    }});
  });
  held.wait();
  fork_and_go_on(model);
  forked.count_down();
  runner.join();
}

void fork_from_callback() {
  std::optional<Model> model(std::in_place);
  std::optional<pid_t> child;
  const auto run = [&] {
    const auto fork_once = [&](const auto&... /*step*/) {
      if (!child) child = fork();
      return false;
    };
    // A GPU tells of its steps only when they have all ended.
    model->verify(on_gpu() ? RunOptions{.cancelled = fork_once} : RunOptions{.profile = fork_once});
  };
  const bool refused = is_refused(run, "forked");
  check(refused == (child == 0 && on_gpu()));
  if (child == 0) live_as_child(model);
  expect_success(child.value());
}

void fork_while_busy() {
  std::optional<Model> model(std::in_place);
  keep_busy(*model);
  for (int round = 0; round < 20; ++round) fork_and_go_on(model);
}

#endif

/// A static object's destructor waits for a thread that is refused the GPU by then.
void join_at_exit() {
  static struct Worker {
    ~Worker() {
      stop = true;
      thread.join();
    }
    std::atomic<bool> stop = false;
    std::thread thread;
  } worker;
  worker.thread = std::thread([model = Model()] {
    while (!worker.stop) is_refused([&] { model.verify(); }, "exiting");
  });
}

/// A static object's destructor waits for a thread that is the first to open the device.
void open_at_exit() {
  static const struct Opener {
    ~Opener() {
      bool refused = false;
      std::thread([&] { refused = is_refused([] { Model().verify(); }, "exiting"); }).join();
      check(refused == (on_gpu() && kExitHookComesFirst));
    }
  } opener;
}

/// No GPU's driver is in a process that has not asked for a GPU.
void cpu_only() {
  Model().verify();
#if defined(_WIN32)
  check(GetModuleHandleA("vulkan-1.dll") == nullptr && GetModuleHandleA("nvcuda.dll") == nullptr);
#else
  for (const char* library : {"libvulkan.so.1", "libcuda.so.1"}) {
    check(dlopen(library, RTLD_LAZY | RTLD_NOLOAD) == nullptr);
  }
#endif
}

struct Scenario {
  std::string_view name;
  void (*play)();
};

constexpr Scenario kScenarios[] = {
    {"first-loads", first_loads},
    {"shapes-then-worker", shapes_then_worker},
    {"global", [] { global.emplace(); }},
    {"thread-local", in_thread_local},
    {"atexit", in_exit_handler},
    {"init-and-fini", [] { early->verify(); }},
    {"leaked", [] { leaked = new Model; }},
    {"exit-in-flight", [] { keep_busy(global.emplace()); }},
    {"stranger-exits-in-flight", stranger_exits_in_flight},
    {"exit-in-first-run", exit_in_first_run},
    {"worker-exits-in-first-run", worker_exits_in_first_run},
    {"stranger-exits-in-first-run", stranger_exits_in_first_run},
    {"exit-from-callback", exit_from_callback},
    {"join-at-exit", join_at_exit},
    {"open-at-exit", open_at_exit},
    {"cpu-only", cpu_only},
#if !defined(_WIN32)
    {"no-threads", without_threads},
    {"fork-after-run", fork_after_run},
    {"fork-during-run", fork_during_run},
    {"fork-from-callback", fork_from_callback},
    {"fork-while-busy", fork_while_busy},
#endif
};

}  // namespace
}  // namespace ferrule::testing

int main(int argc, char** argv) {
  for (const auto& [name, play] : ferrule::testing::kScenarios) {
    if (argc != 3 || name != argv[1]) continue;
    play();
    return ferrule::testing::kSuccess;
  }
  std::fputs("usage: scenarios NAME DEVICE\n", stderr);
  return 2;
}

// NOLINTEND(concurrency-mt-unsafe)
