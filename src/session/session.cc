#include "ferrule/session.h"

#include <atomic>
#include <utility>

#include "base/errors.h"
#include "runtime/runner.h"
#include "session/boundary.h"
#include "session/compile.h"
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
      return std::make_shared<State>(session::compile(source, device.device_, options), device);
    });
  }

  State(session::Compiled compiled, const Device& device)
      : info(std::move(compiled.info)),
        warnings(std::move(compiled.warnings)),
        device(device),
        owner(std::move(compiled.runner)),
        runner(owner) {}

  std::shared_ptr<runtime::Runner> open_runner() const {
    std::shared_ptr<runtime::Runner> open = runner.lock();
    if (!open || closed) fail(ErrorCode::Closed, "the session is closed");
    return open;
  }

  const ModelInfo info;
  const std::vector<std::string> warnings;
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

std::optional<std::int64_t> Session::worker_pid() const { return std::nullopt; }

Device Session::isolated_device(std::string_view /*name*/) {
  unsupported("this build has no worker");
}

}  // namespace ferrule
