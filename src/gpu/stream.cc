#include "gpu/stream.h"

#include <algorithm>
#include <list>
#include <unordered_map>
#include <utility>

#include "base/errors.h"
#include "gpu/schedule.h"
#include "gpu/transfer.h"
#include "runtime/caller.h"
#include "runtime/plain.h"

namespace ferrule::gpu {
namespace {

using runtime::Clock;
using runtime::SegmentRun;

/// Tells the caller about each step of a phase that was submitted at `start`.
void tell_steps(const Phase& phase, const Recording& recording, const runtime::Caller& caller,
                Clock::time_point start) {
  std::vector<std::chrono::nanoseconds> times = recording.timestamps();
  times.resize(phase.commands.size() + 1);
  const auto at = [&](std::size_t index) { return start + (times[index] - times[0]); };
  for (std::size_t first = 0, end = 1; first < phase.commands.size(); first = end++) {
    const runtime::Command* source = phase.sources[first];
    while (end < phase.commands.size() && phase.sources[end] == source) ++end;
    caller.stop_if_asked();
    caller.tell(source != nullptr ? source->profile() : StepProfile{"(transfer)", "transfer"},
                at(first), at(end));
  }
}

class GpuStream final : public runtime::RemoteStream {
 public:
  GpuStream(Driver& driver, const runtime::Device& host, const runtime::DeviceOptions& options,
            runtime::MemoryBudget& budget)
      : driver_(driver),
        queue_(driver.open_queue()),
        host_stream_(host.open_stream(options, budget)),
        host_copier_(host.copier()),
        is_limited_(budget.is_limited()),
        charge_(budget) {}

  void end() noexcept override {
    if (std::exchange(host_has_begun_, false)) host_stream_->end();
    if (++runs_since_needed_ <= runtime::kIdleRuns) return;
    runs_since_needed_ = 0;
    schedules_.clear();
    for (std::size_t kind = 0; kind < memory_.size(); ++kind) release(kind);
  }

  void run(const SegmentRun& run) override {
    wait(run.caller);  // For what a run that was stopped has left behind.
    Known& known = find_schedule(run);
    const bool repeats = std::exchange(known.has_run, true);
    if (follow(known.schedule, run, repeats)) return;
    // A kernel has found fault with its data. The plain one says what is wrong.
    Schedule careful = make_schedule(run, Schedule::Checks::OnHost);
    follow(careful, run, false);
  }

  void download(const runtime::Resident& from, Tensor& to) override {
    drain(*queue_);
    gpu::download(driver_, *queue_, to_range(from, to.bytes().size()), to.bytes());
  }

  void upload(const Tensor& from, const runtime::Resident& to) override {
    drain(*queue_);
    gpu::upload(driver_, *queue_, from.bytes(), to_range(to, from.bytes().size()));
  }

 private:
  struct Known {
    std::vector<runtime::Resident> residents;
    Schedule schedule;
    bool has_run = false;
  };

  Known& find_schedule(const SegmentRun& run) {
    // Callers that keep tensors on the device take turns among a few.
    constexpr std::size_t kMaxSchedules = 4;
    std::list<Known>& known = schedules_[&run.segment];
    if (std::exchange(run.binding.is_new, false)) known.clear();
    const auto found = std::ranges::find_if(known, [&](const Known& each) {
      return std::ranges::equal(each.residents, run.residents);
    });
    if (found != known.end()) {
      known.splice(known.begin(), known, found);
      return known.front();
    }
    Schedule schedule = make_schedule(run, Schedule::Checks::OnDevice);
    if (known.size() == kMaxSchedules) known.pop_back();
    return known.emplace_front(
        Known{{run.residents.begin(), run.residents.end()}, std::move(schedule)});
  }

  /// If it needs more memory, all other schedules are forgotten.
  Schedule make_schedule(const SegmentRun& run, Schedule::Checks checks) {
    std::array<std::size_t, 3> needed{};
    {
      Schedule schedule = Schedule::make(run, driver_, memory_, *host_copier_, checks);
      needed = schedule.bytes;
      if (std::ranges::equal(needed, capacity_, std::less_equal())) return schedule;
    }
    for (auto& [segment, known] : schedules_) known.clear();
    for (std::size_t kind = 0; kind < memory_.size(); ++kind) {
      if (needed[kind] > capacity_[kind]) grow(kind, needed[kind]);
    }
    return Schedule::make(run, driver_, memory_, *host_copier_, checks);
  }

  void grow(std::size_t kind, std::size_t bytes) {
    // What has grown once will grow again, as a decoder's cache does, and allocating is slow.
    const std::size_t roomy = padded(capacity_[kind] + (capacity_[kind] / 4));
    if (!is_limited_ && roomy <= driver_.limits().allocation_bytes) bytes = std::max(bytes, roomy);
    release(kind);
    charge_.add(bytes);
    try {
      memory_[kind] = allocate_on(driver_, static_cast<Memory::Kind>(kind), bytes);
    } catch (...) {
      charge_.remove(bytes);
      throw;
    }
    capacity_[kind] = bytes;
  }

  void release(std::size_t kind) noexcept {
    memory_[kind].reset();
    charge_.remove(std::exchange(capacity_[kind], 0));
  }

  Memory& memory(Memory::Kind kind) { return *memory_[static_cast<std::size_t>(kind)]; }

  /// False if it has stopped at a fault.
  bool follow(Schedule& schedule, const SegmentRun& run, bool repeats) {
    if (schedule.bytes[0] >= capacity_[0] / 2) runs_since_needed_ = 0;
    std::byte* arena = run.host_arena.reserve(schedule.host_bytes);
    for (Phase& phase : schedule.phases) {
      for (const Chore& chore : phase.chores) do_chore(chore, schedule, run, arena);
      if (!phase.commands.empty()) run_commands(phase, run, repeats);
      if (!phase.fault) continue;
      std::array<std::byte, 4> word{};
      memory(Memory::Kind::Download).read(*phase.fault, word);
      if (word != std::array<std::byte, 4>{}) return false;
    }
    return true;
  }

  void do_chore(const Chore& chore, const Schedule& schedule, const SegmentRun& run,
                std::byte* arena) {
    const auto on_host = [&](std::size_t id) {
      runtime::Buffer& buffer = run.binding.buffers[id];
      const std::optional<std::size_t>& place = schedule.host_places[id];
      return std::span(place ? arena + *place : buffer.address(arena, run.slots), buffer.bytes);
    };
    switch (chore.kind) {
      case Chore::Kind::Send:
        return memory(Memory::Kind::Upload).write(chore.staging, on_host(chore.index));
      case Chore::Kind::SendTable:
        return memory(Memory::Kind::Upload).write(chore.staging, schedule.tables[chore.index]);
      case Chore::Kind::Receive:
        return memory(Memory::Kind::Download).read(chore.staging, on_host(chore.index));
      case Chore::Kind::Compute:
        runtime::Command& command = run.binding.commands[chore.index];
        command.point_operands([&](std::size_t id) { return on_host(id).data(); });
        return compute(command, chore.kernel, run.caller);
    }
  }

  void compute(const runtime::Command& command, const runtime::Kernel* kernel,
               const runtime::Caller& caller) {
    if (!host_has_begun_) host_stream_->begin();
    host_has_begun_ = true;
    const auto call = [&] {
      kernel != nullptr ? kernel->run(command.call, *host_stream_)
                        : runtime::run_plain(*command.step->op, command.call);
    };
    caller.take_step([&] { in_context([&] { return command.describe(); }, call); },
                     [&] {
                       StepProfile step = command.profile();
                       if (kernel == nullptr)
                         step.kernel = format("plain {}", command.step->op->name());
                       step.kernel += " (host)";
                       return step;
                     });
  }

  void run_commands(Phase& phase, const SegmentRun& run, bool repeats) {
    run.caller.stop_if_asked();
    if (run.caller.wants_profile()) {
      std::vector<Command> one_by_one = phase.commands;
      for (Command& command : one_by_one) command.barrier = true;
      const auto recording = queue_->record(one_by_one, Recording::Use::Timed);
      const Clock::time_point start = Clock::now();
      submit_and_wait(recording, run);
      return tell_steps(phase, *recording, run.caller, start);
    }
    if (!repeats) return submit_and_wait(queue_->record(phase.commands, Recording::Use::Once), run);
    if (!phase.recording)
      phase.recording = queue_->record(phase.commands, Recording::Use::Repeated);
    submit_and_wait(phase.recording, run);
  }

  void submit_and_wait(std::shared_ptr<Recording> recording, const SegmentRun& run) {
    queue_->submit(std::move(recording));
    is_busy_ = true;
    // The caller may free its own memory on the device as soon as the run has thrown.
    if (!run.residents.empty()) drain(*queue_);
    wait(run.caller);
    run.caller.stop_if_asked();
  }

  void wait(const runtime::Caller& caller) {
    while (is_busy_ && !queue_->wait(kWaitSlice)) caller.stop_if_asked();
    is_busy_ = false;
  }

  Driver& driver_;
  const std::unique_ptr<Queue> queue_;
  bool is_busy_ = false;

  const std::unique_ptr<runtime::Stream> host_stream_;  // Begun by the first step that needs it.
  const runtime::KernelPtr host_copier_;
  bool host_has_begun_ = false;

  const bool is_limited_;
  runtime::Charge charge_;
  WorkingMemory memory_;
  std::array<std::size_t, 3> capacity_ = {};
  int runs_since_needed_ = 0;

  // For each segment's current binding, the last used first.
  std::unordered_map<const runtime::Segment*, std::list<Known>> schedules_;
};

}  // namespace

std::unique_ptr<runtime::RemoteStream> make_stream(Driver& driver, const runtime::Device& host,
                                                   const runtime::DeviceOptions& options,
                                                   runtime::MemoryBudget& budget) {
  return std::make_unique<GpuStream>(driver, host, options, budget);
}

}  // namespace ferrule::gpu
