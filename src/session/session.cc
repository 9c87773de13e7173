#include "ferrule/session.h"

#include <atomic>
#include <utility>

#include "base/errors.h"
#include "gpu/device.h"
#include "runtime/residence.h"
#include "session/bound_outputs.h"
#include "session/boundary.h"
#include "session/compile.h"
#include "session/device_run.h"
#include "session/devices.h"
#include "session/executor.h"
#include "session/isolation/command.h"
#include "session/isolation/probe.h"
#include "session/isolation/snapshot.h"
#include "session/isolation/supervisor.h"
#include "session/model_runner.h"
#include "session/operator_libraries.h"
#include "session/signature.h"

namespace ferrule {
namespace {

Tensor second_copy(const Tensor& output) { return output.clone(); }

/// An output on a card has only the one place that its caller has named.
AnyTensor second_copy(const AnyTensor& output) {
  const Tensor* on_host = std::get_if<Tensor>(&output);
  return on_host != nullptr ? on_host->clone() : output;
}

/// The outputs at the `wanted` positions, or all of them if there are none.
template <class Output>
std::vector<Output> choose_outputs(std::vector<Output> outputs,
                                   const std::vector<std::size_t>& wanted) {
  if (wanted.empty()) return outputs;
  std::vector<Output> chosen;
  std::vector<bool> given(outputs.size());
  for (const std::size_t position : wanted) {
    chosen.push_back(given[position] ? second_copy(outputs[position]) : outputs[position]);
    given[position] = true;
  }
  return chosen;
}

std::vector<std::string> find_card_inputs(const ModelInfo& info,
                                          const session::ModelRunner* runner) {
  std::vector<std::string> names;
  if (runner == nullptr || !gpu::sharing_of(*runner->plan().device)) return names;
  for (std::size_t i = 0; i < info.inputs.size(); ++i) {
    if (info.inputs[i].type == DataType::Bool) continue;  // The host makes them 0 or 1.
    if (runtime::is_only_read_remotely(runner->plan(), i)) names.push_back(info.inputs[i].name);
  }
  return names;
}

class LocalExecutor final : public session::Executor {
 public:
  LocalExecutor(std::shared_ptr<session::ModelRunner> runner, std::vector<TensorInfo> inputs)
      : runner_(std::move(runner)), inputs_(std::move(inputs)) {}

  std::vector<Tensor> run(const session::Arguments& arguments,
                          std::span<const std::size_t> /*wanted*/,
                          const RunOptions& options) override {
    return runner_->run(arguments, options);
  }
  std::vector<StepPlacement> placements() const override {
    return runner_->plan().placements(inputs_);
  }
  void trim() override { runner_->trim(); }
  session::ModelRunner* runner() override { return runner_.get(); }

 private:
  const std::shared_ptr<session::ModelRunner> runner_;
  const std::vector<TensorInfo> inputs_;
};

}  // namespace

struct Session::State {
  /// `source` is a path or bytes.
  template <class Source>
  static std::shared_ptr<State> load(const Source& source, SessionOptions options) {
    options.cancelled = session::in_this_mode(std::move(options.cancelled));
    if (options.threads < 0) invalid("threads: expected 0 or more, got {}", options.threads);
    options.operators = session::prepare_operators(std::move(options.operators));
    stop_if(options.cancelled);
    const Device device = options.device ? *options.device : Device::cpu();
    const bool is_stand_in = isolation::is_stand_in(*device.device_);
    if (options.isolate || is_stand_in || isolation::isolates_all()) {
      isolation::Worker::Task task = session::while_loading(
          [&] { return isolation::snapshot(source, *device.device_, options); });
      // Not `while_loading`, since the worker's errors have their codes already.
      return session::at_boundary([&] {
        const auto supervisor = std::make_shared<isolation::Supervisor>(
            std::move(task), is_stand_in ? session::shared_cpu() : device.device_,
            options.cancelled);
        const isolation::Description& model = supervisor->description();
        return std::make_shared<State>(model.info, model.warnings, device, supervisor);
      });
    }
    return session::while_loading([&] {
      session::Compiled model = session::compile(source, device.device_, options);
      const auto local =
          std::make_shared<LocalExecutor>(std::move(model.runner), model.info.inputs);
      return std::make_shared<State>(std::move(model.info), std::move(model.warnings), device,
                                     local);
    });
  }

  State(ModelInfo info, std::vector<std::string> warnings, const Device& device,
        std::shared_ptr<session::Executor> loaded)
      : info(std::move(info)),
        warnings(std::move(warnings)),
        device(device),
        card_inputs(find_card_inputs(this->info, loaded->runner())),
        owner(std::move(loaded)),
        executor(owner) {}

  std::shared_ptr<session::Executor> open_executor() const {
    std::shared_ptr<session::Executor> open = executor.lock();
    if (!open || closed) fail(ErrorCode::Closed, "the session is closed");
    return open;
  }

  /// The count is kept here, so that it goes on when a worker is replaced.
  RunOptions numbered(RunOptions options) const {
    if (!options.run_number) options.run_number = runs.fetch_add(1, std::memory_order_relaxed);
    return options;
  }

  const ModelInfo info;
  const std::vector<std::string> warnings;
  const Device device;
  const std::vector<std::string> card_inputs;
  mutable std::atomic<std::uint64_t> runs = 0;

  // Runs reach the executor through the weak pointer, so that closing needs no lock and waits for
  // no run. Only the thread that sets `closed` touches `owner`.
  std::atomic<bool> closed = false;
  std::shared_ptr<session::Executor> owner;
  const std::weak_ptr<session::Executor> executor;
};

Session::Session(const std::filesystem::path& path, const SessionOptions& options)
    : state_(session::at_boundary([&] { return State::load(path, options); })) {}

Session::Session(std::span<const std::byte> bytes, const SessionOptions& options)
    : state_(session::at_boundary([&] { return State::load(bytes, options); })) {}

std::vector<Tensor> Session::run(const Feeds& feeds, const RunOptions& options) const {
  // From here on, the run does not depend on `this`.
  const std::shared_ptr<const State> state = state_;
  return session::at_boundary([&] {
    const std::shared_ptr<session::Executor> executor = state->open_executor();
    const std::vector<std::size_t> wanted = session::find_outputs(state->info, options.outputs);
    const session::Arguments arguments = session::arrange_inputs(state->info, feeds);
    return choose_outputs(executor->run(arguments, wanted, state->numbered(options)), wanted);
  });
}

std::vector<Tensor> Session::run_into(const Feeds& feeds, const Feeds& outputs,
                                      const RunOptions& options) const {
  const std::shared_ptr<const State> state = state_;
  return session::at_boundary([&] {
    const std::shared_ptr<session::Executor> executor = state->open_executor();
    const std::vector<std::size_t> wanted = session::find_outputs(state->info, options.outputs);
    const session::Arguments arguments = session::arrange_inputs(state->info, feeds);
    session::BoundOutputs bound(state->info, outputs, arguments);
    session::ModelRunner* const runner = executor->runner();
    std::vector<Tensor> results =
        runner != nullptr
            ? runner->run(arguments, state->numbered(options), bound.places(runner->plan()))
            : executor->run(arguments, {}, state->numbered(options));
    bound.deliver(results);
    return choose_outputs(std::move(results), wanted);
  });
}

std::vector<AnyTensor> Session::run_on_device(const Feeds& feeds, const DeviceIo& io,
                                              const RunOptions& options) const {
  const std::shared_ptr<const State> state = state_;
  return session::at_boundary([&] {
    const std::shared_ptr<session::Executor> executor = state->open_executor();
    session::ModelRunner* const runner = executor->runner();
    if (runner == nullptr) {
      if (!io.inputs.empty() || !io.outputs.empty()) {
        unsupported("an isolated session takes and gives tensors on the host only: use run");
      }
      std::vector<Tensor> outputs = run(feeds, options);
      return std::vector<AnyTensor>(outputs.begin(), outputs.end());
    }
    const std::vector<std::size_t> wanted = session::find_outputs(state->info, options.outputs);
    session::DeviceRun run(state->info, state->device, io);
    return choose_outputs(run.run(*runner, feeds, state->numbered(options)), wanted);
  });
}

const std::vector<std::string>& Session::card_inputs() const { return state_->card_inputs; }

const ModelInfo& Session::info() const { return state_->info; }

Device Session::device() const { return state_->device; }

std::vector<TensorInfo> Session::infer_outputs(const InputShapes& shapes) const {
  const std::shared_ptr<const State> state = state_;
  const FloatModeScope mode(standard_float_mode());
  return session::at_boundary([&] {
    const std::shared_ptr<session::Executor> executor = state->open_executor();
    const session::ModelRunner* const runner = executor->runner();
    if (runner == nullptr) unsupported("an isolated session knows its outputs only from a run");
    return session::outputs_for(state->info, runner->plan(), shapes);
  });
}

std::vector<StepPlacement> Session::placements() const {
  return session::at_boundary([&] { return state_->open_executor()->placements(); });
}

const std::vector<std::string>& Session::warnings() const { return state_->warnings; }

void Session::trim() const {
  if (const std::shared_ptr<session::Executor> executor = state_->executor.lock()) {
    session::at_boundary([&] { executor->trim(); });
  }
}

void Session::close() const {
  const std::shared_ptr<State> state = state_;
  if (!state->closed.exchange(true)) state->owner.reset();
}

std::optional<std::int64_t> Session::worker_pid() const {
  const std::shared_ptr<session::Executor> executor = state_->executor.lock();
  if (!executor || state_->closed) return std::nullopt;
  return session::at_boundary([&] { return executor->worker_pid(); });
}

Device Session::isolated_device(std::string_view name) {
  return Device(session::at_boundary([&] { return session::open_isolated(name); }));
}

}  // namespace ferrule
