#include "session/isolation/probe.h"

#include <string>
#include <utility>

#include "base/errors.h"
#include "gpu/system.h"
#include "session/isolation/command.h"
#include "session/isolation/worker.h"
#include "session/process.h"

namespace ferrule::isolation {
namespace {

class StandIn final : public runtime::Device {
 public:
  explicit StandIn(DeviceStatus status) : status_(std::move(status)) {}

  std::string name() const override { return status_.name; }
  std::string description() const override { return status_.description; }

  runtime::KernelPtr lower(const Node& /*node*/, const runtime::DeviceOptions& /*options*/,
                           runtime::PackedWeights& /*packed*/) const override {
    refuse();
  }
  runtime::KernelPtr copier() const override { refuse(); }
  std::unique_ptr<runtime::Stream> open_stream(const runtime::DeviceOptions& /*options*/,
                                               runtime::MemoryBudget& /*budget*/) const override {
    refuse();
  }

 private:
  [[noreturn]] void refuse() const { unsupported("{} is open only in workers", status_.name); }

  const DeviceStatus status_;
};

/// The answer of a worker that is started for this alone, unless one has given it before.
std::vector<DeviceStatus> ask_once(Request request, std::string_view name) {
  const std::string question = format("{} {}", static_cast<int>(request), name);
  std::vector<DeviceStatus> answer = session::recall_devices(question);
  if (!answer.empty()) return answer;

  const RunOptions options{.timeout = gpu::gpu_timeout()};
  const auto read_answer = [&](Reader& read) {
    answer = read.next<std::vector<DeviceStatus>>();
    if (answer.empty()) throw Damaged("it lists no device");
  };
  Worker(worker_command(), nullptr, {})
      .call({request, [&](Writer& write) { write(name); }, read_answer},
            runtime::Caller(options, runtime::Clock::now()));
  session::remember_devices(question, answer);
  return answer;
}

bool is_death(const Error& error) {
  return error.code() == ErrorCode::WorkerCrashed || error.code() == ErrorCode::TimedOut;
}

}  // namespace

session::DevicePtr open_in_worker(std::string_view name) {
  try {
    DeviceStatus found = ask_once(Request::Open, name).front();
    if (found.name == "cpu") return session::shared_cpu();
    return std::make_shared<StandIn>(std::move(found));
  } catch (const Error& error) {
    if (!is_death(error)) throw;
    fail(ErrorCode::WorkerCrashed, "opening the device \"{}\": {}", name, error.what());
  }
}

bool is_stand_in(const runtime::Device& device) {
  return dynamic_cast<const StandIn*>(&device) != nullptr;
}

std::vector<DeviceStatus> survey_in_worker(std::string_view platform) {
  try {
    return ask_once(Request::Survey, platform);
  } catch (const Error& error) {
    if (!is_death(error)) throw;
    return {{std::string(platform), "", error.what()}};
  }
}

}  // namespace ferrule::isolation
