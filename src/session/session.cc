#include "ferrule/session.h"

#include <atomic>
#include <utility>

#include "base/errors.h"
#include "onnx/import.h"
#include "passes/optimize.h"
#include "passes/widen_halves.h"
#include "runtime/runner.h"
#include "session/boundary.h"
#include "session/device_run.h"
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

}  // namespace

struct Session::State {
  /// `source` is a path or bytes.
  template <class Source>
  static std::shared_ptr<State> load(const Source& source, const SessionOptions& options) {
    if (options.threads < 0) invalid("threads: expected 0 or more, got {}", options.threads);
    const Device device = options.device ? *options.device : Device::cpu();
    return session::while_loading([&] {
      return std::make_shared<State>(
          onnx::import_model(source, options.data_folder, options.extra_outputs), device, options);
    });
  }

  State(onnx::Model model, const Device& device, const SessionOptions& options)
      : info(std::move(model.info)),
        warnings(std::move(model.warnings)),
        device(device),
        owner(compile(std::move(model.graph), device, options, warnings)),
        runner(owner) {}

  static std::shared_ptr<runtime::Runner> compile(Graph graph, const Device& device,
                                                  const SessionOptions& options,
                                                  std::vector<std::string>& warnings) {
    runtime::DeviceOptions wishes{options.threads, options.winograd, options.precision};
    if (auto warning = device.device_->vet(wishes)) warnings.push_back(*std::move(warning));
    if (options.optimize) {
      passes::widen_halves(graph);
      passes::optimize(graph,
                       device.device_->is_remote() ? passes::Target::Gpu : passes::Target::Cpu);
    }
    return std::make_shared<runtime::Runner>(
        runtime::Plan::build(std::move(graph), device.device_, wishes), options.memory_limit);
  }

  std::shared_ptr<runtime::Runner> open_runner() const {
    std::shared_ptr<runtime::Runner> open = runner.lock();
    if (!open || closed) fail(ErrorCode::Closed, "the session is closed");
    return open;
  }

  const ModelInfo info;
  std::vector<std::string> warnings;  // Complete once `owner` is made.
  const Device device;

  // Runs reach the runner through the weak pointer, so that closing needs no lock and waits for
  // nobody. Only the thread that sets `closed` touches `owner`.
  std::atomic<bool> closed = false;
  std::shared_ptr<runtime::Runner> owner;
  const std::weak_ptr<runtime::Runner> runner;
};

Session::Session(const std::filesystem::path& path, const SessionOptions& options)
    : state_(State::load(path, options)) {}

Session::Session(std::span<const std::byte> bytes, const SessionOptions& options)
    : state_(State::load(bytes, options)) {}

std::vector<Tensor> Session::run(const Feeds& feeds, const RunOptions& options) const {
  // From here on, the run does not depend on `this`.
  const std::shared_ptr<const State> state = state_;
  return session::at_boundary([&] {
    const std::shared_ptr<runtime::Runner> runner = state->open_runner();
    const std::vector<std::size_t> wanted = session::find_outputs(state->info, options.outputs);
    return choose_outputs(runner->run(session::arrange_inputs(state->info, feeds), options),
                          wanted);
  });
}

std::vector<AnyTensor> Session::run_on_device(const Feeds& feeds, const DeviceIo& io,
                                              const RunOptions& options) const {
  const std::shared_ptr<const State> state = state_;
  return session::at_boundary([&] {
    const std::shared_ptr<runtime::Runner> runner = state->open_runner();
    const std::vector<std::size_t> wanted = session::find_outputs(state->info, options.outputs);
    session::DeviceRun run(state->info, state->device, io);
    return choose_outputs(run.run(*runner, feeds, options), wanted);
  });
}

const ModelInfo& Session::info() const { return state_->info; }

Device Session::device() const { return state_->device; }

std::vector<StepPlacement> Session::placements() const {
  return session::at_boundary([&] { return state_->open_runner()->plan().placements(); });
}

const std::vector<std::string>& Session::warnings() const { return state_->warnings; }

void Session::trim() const {
  if (const std::shared_ptr<runtime::Runner> runner = state_->runner.lock()) runner->trim();
}

void Session::close() const {
  const std::shared_ptr<State> state = state_;
  if (!state->closed.exchange(true)) state->owner.reset();
}

}  // namespace ferrule
