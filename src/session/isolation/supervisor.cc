#include "session/isolation/supervisor.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/errors.h"
#include "base/system.h"
#include "gpu/system.h"
#include "session/isolation/command.h"

namespace ferrule::isolation {
namespace {

using runtime::Clock;

/// After this many workers have died with no run ended in between, calls fail without a wait.
constexpr int kMostDeaths = 8;

/// The pause before the next worker. A driver that has been reset may work again, so there is
/// always another try.
Clock::duration pause_after(int deaths) {
  if (deaths >= kMostDeaths) return std::chrono::seconds(30);
  return std::chrono::milliseconds(deaths <= 1 ? 0 : 5 << deaths);
}

/// A load has no timeout of its own, and only a driver can make it hang.
std::optional<std::chrono::nanoseconds> longest_first_load(const Job& job) {
  if (job.device == "cpu" || job.device == "reference") return std::nullopt;
  return 10 * std::min<std::chrono::nanoseconds>(gpu::gpu_timeout(), std::chrono::years(1));
}

}  // namespace

struct Supervisor::Post {
  const std::int64_t process = process_id();
  std::mutex mutex;
  std::shared_ptr<Worker> worker;
  int deaths = 0;
  std::string last_death;
  Clock::time_point next_start;
};

Supervisor::Supervisor(Worker::Task task, std::shared_ptr<const runtime::Device> host,
                       const Cancellation& cancelled)
    : command_(worker_command()),
      task_(std::make_shared<Worker::Task>(std::move(task))),
      host_(std::move(host)) {
  const Clock::time_point start = Clock::now();
  auto first = std::make_unique<Post>();
  first->worker = std::make_shared<Worker>(command_, task_, Clock::duration());
  const RunOptions options{.timeout = longest_first_load(task_->job), .cancelled = [&] {
                             stop_if(cancelled);
                             return false;
                           }};
  try {
    first->worker->call({.request = Request::Describe,
                         .read = [&](Reader& read) { description_ = read.next<Description>(); }},
                        runtime::Caller(options, start));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::TimedOut || !options.timeout) throw;
    fail(ErrorCode::TimedOut,
         "the worker has not loaded the model on {} in {} s, and was killed; FERRULE_GPU_TIMEOUT "
         "can allow more seconds",
         task_->job.device, std::chrono::duration<double>(*options.timeout).count());
  }
  first_load_ = Clock::now() - start;
  post_ = first.release();
}

Supervisor::~Supervisor() {
  if (post_.load()->process == process_id()) delete post_.load();
}

Supervisor::Post& Supervisor::post() {
  Post* post = post_;
  if (post->process == process_id()) return *post;
  // The parent's is never touched again: a thread that this process lacks may hold its lock.
  auto own = std::make_unique<Post>();
  return post_.compare_exchange_strong(post, own.get()) ? *own.release() : *post;
}

std::shared_ptr<Worker> Supervisor::current() {
  Post& post = this->post();
  std::shared_ptr<Worker> worker;
  {
    const std::scoped_lock lock(post.mutex);
    worker = post.worker;
  }
  if (worker == nullptr) return nullptr;
  const std::optional<std::string> fault = worker->fault();
  if (!fault) return worker;

  const std::scoped_lock lock(post.mutex);
  if (post.worker == worker) {
    post.worker = nullptr;
    post.deaths = worker->has_ended_a_run() ? 1 : post.deaths + 1;
    post.last_death = *fault;
    post.next_start = Clock::now() + pause_after(post.deaths);
  }
  return nullptr;
}

std::shared_ptr<Worker> Supervisor::hire(const runtime::Caller& caller) {
  for (;;) {
    caller.stop_if_asked();
    if (std::shared_ptr<Worker> worker = current()) return worker;
    Post& post = this->post();
    {
      const std::scoped_lock lock(post.mutex);
      if (post.worker != nullptr) return post.worker;
      const Clock::duration pause = post.next_start - Clock::now();
      if (pause <= Clock::duration()) {
        // It grows, so that a load that has only become slow gets through in the end.
        const Clock::duration longest_load =
            (std::chrono::seconds(2) + 2 * first_load_) * std::max(post.deaths, 1);
        return post.worker = std::make_shared<Worker>(command_, task_, longest_load);
      }
      if (post.deaths >= kMostDeaths) {
        fail(ErrorCode::WorkerCrashed,
             "{} workers in a row have died, so no other is started for {} s; last, {}",
             post.deaths, std::chrono::ceil<std::chrono::seconds>(pause).count(), post.last_death);
      }
    }
    nap(std::chrono::milliseconds(5));
  }
}

std::vector<Tensor> Supervisor::run(const session::Arguments& arguments,
                                    std::span<const std::size_t> wanted,
                                    const RunOptions& options) {
  const runtime::Caller caller(options, Clock::now());
  const std::vector<TensorInfo>& declared = description_.info.outputs;
  RunRequest request{.wants_profile = caller.wants_profile(),
                     .run_number = options.run_number,
                     .weights = arguments.weights};
  for (std::size_t i = 0; i < declared.size(); ++i) {
    if (wanted.empty() || std::ranges::count(wanted, i) != 0) request.outputs.push_back(i);
  }
  std::vector<Tensor> outputs(declared.size());
  const Copier copier{host_.get(), task_->job.options.threads};
  const auto write_inputs = [&](Writer& write) {
    write.copy_with(copier);
    write(request);
    for (const Tensor& input : arguments.tensors) write(input);
  };
  const auto read_outputs = [&](Reader& read) {
    read.copy_with(copier);
    for (const std::size_t i : request.outputs) outputs[i] = read.tensor(declared[i].type);
  };
  const std::shared_ptr<Worker> worker = hire(caller);
  try {
    worker->call({Request::Run, std::cref(write_inputs), std::cref(read_outputs)}, caller);
  } catch (const Error&) {
    current();  // A worker that is of no more use goes with its last run, and the pause starts.
    throw;
  }
  return outputs;
}

void Supervisor::trim() {
  const std::shared_ptr<Worker> worker = current();
  if (worker == nullptr || !worker->has_loaded()) return;
  const Clock::time_point start = Clock::now();
  const RunOptions options{
      .cancelled = [&] { return Clock::now() - start > std::chrono::seconds(5); }};
  try {
    worker->call({Request::Trim}, runtime::Caller(options, start));
  } catch (const Error&) {  // A dead worker holds no memory, and a hung one is for a run to find.
  }
  worker->trim();
}

std::optional<std::int64_t> Supervisor::worker_pid() {
  const std::shared_ptr<Worker> worker = current();
  if (worker == nullptr) return std::nullopt;
  return worker->id();
}

}  // namespace ferrule::isolation
