#include "gpu/stream.h"

#include <algorithm>
#include <list>
#include <unordered_map>
#include <utility>

#include "base/errors.h"
#include "gpu/schedule.h"
#include "gpu/storage.h"
#include "gpu/transfer.h"
#include "gpu/transfer_queue.h"
#include "gpu/value_pool.h"
#include "runtime/caller.h"

namespace ferrule::gpu {
namespace {

using runtime::Clock;
using runtime::SegmentRun;

/// For each segment.
constexpr std::size_t kMaxSchedules = 64;

// For all of a stream's. They take little of a limit, since other runs in flight may need it.
constexpr std::size_t kMaxScheduleBytes = std::size_t{128} << 20;
constexpr std::size_t kSharesOfLimit = 16;

/// With its binding's commands and its recordings, whose size no driver tells.
std::size_t estimate_bytes(const Schedule& schedule) {
  constexpr std::size_t kBytesPerStep = 4096;
  std::size_t bytes = 0;
  for (const Phase& phase : schedule.phases) {
    bytes += (phase.host_steps.size() + phase.commands.size()) * kBytesPerStep;
  }
  for (const std::vector<std::byte>& table : schedule.tables) bytes += table.size();
  return bytes;
}

StepProfile transfer_step() { return {"(transfer)", "transfer"}; }

/// Where a schedule's buffers lie on the host, in one run.
struct HostBuffers {
  std::span<std::byte> operator[](std::size_t id) const {
    runtime::Buffer& buffer = run.binding->buffers[id];
    const std::optional<std::size_t>& place = schedule.host_places[id];
    return {place ? arena + *place : buffer.address(arena, run.slots), buffer.bytes};
  }

  std::vector<BulkCopy> copies_for(std::span<const Crossing> crossings) const {
    std::vector<BulkCopy> copies;
    for (const Crossing& each : crossings) copies.push_back({(*this)[each.buffer], each.home});
    return copies;
  }

  const Schedule& schedule;
  const SegmentRun& run;
  std::byte* arena;
};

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
    caller.tell(source != nullptr ? source->profile() : transfer_step(), at(first), at(end));
  }
}

class GpuStream final : public runtime::RemoteStream {
 public:
  GpuStream(Driver& driver, const runtime::Device& host, const runtime::DeviceOptions& options,
            runtime::MemoryBudget& budget)
      : driver_(driver),
        queue_(driver, budget, [this] { return host_stream().workers(); }),
        host_stream_(host.open_stream(options, budget)),
        host_copier_(host.copier()),
        budget_(budget),
        charge_(budget),
        values_(driver, budget, [this](const runtime::Resident& gone) { forget(gone); }) {}

  void end() noexcept override {
    if (std::exchange(host_has_begun_, false)) host_stream_->end();
    values_.end_run();
    if (++runs_since_needed_ <= runtime::kIdleRuns) return;
    runs_since_needed_ = 0;
    schedules_.clear();
    queue_.trim();
    for (std::size_t kind = 0; kind < memory_.size(); ++kind) release(kind);
  }

  std::shared_ptr<runtime::Binding> recall(const runtime::Segment& segment,
                                           std::span<const Tensor> slots) const override {
    const auto known = schedules_.find(&segment);
    if (known == schedules_.end()) return nullptr;
    const auto found = std::ranges::find_if(
        known->second, [&](const Known& each) { return each.binding->suits(segment, slots); });
    return found != known->second.end() ? found->binding : nullptr;
  }

  void run(const SegmentRun& run) override {
    queue_.finish(run.caller);  // For what a run that was stopped has left behind.
    Known& known = find_schedule(run);
    const bool repeats = std::exchange(known.has_run, true);
    if (follow(known.schedule, run, repeats)) return;
    // A kernel has found fault with its data. The plain one says what is wrong.
    Schedule careful = make_schedule(run, Schedule::Checks::OnHost);
    follow(careful, run, false);
  }

  std::shared_ptr<const runtime::Resident> lend(std::size_t bytes) override {
    return values_.lend(bytes);
  }

  void copy(const runtime::Resident& from, const runtime::Resident& to, std::size_t bytes,
            const runtime::Caller& caller) override {
    const Command copy{.from = to_range(from, bytes), .to = to_range(to, bytes)};
    queue_.run(
        {.recording = queue_.record({&copy, 1}, Recording::Use::Once), .borrows_memory = true},
        caller);
  }

  void download(const runtime::Resident& from, Tensor& to, const runtime::Caller& caller) override {
    const BulkCopy copy{to.bytes(), to_range(from, to.bytes().size())};
    queue_.run({.downloads = {&copy, 1}, .borrows_memory = true}, caller);
  }

  void upload(Tensor from, const runtime::Resident& to, const runtime::Caller& caller) override {
    const BulkCopy copy{from.bytes(), to_range(to, from.bytes().size())};
    queue_.run({.uploads = {&copy, 1}, .borrows_memory = true}, caller);
  }

 private:
  /// The work for one set of shapes, and of addresses on the device.
  struct Known {
    std::shared_ptr<runtime::Binding> binding;
    std::vector<runtime::Resident> residents;
    Schedule schedule;
    runtime::Charge charge;
    bool has_run = false;
  };

  Known& find_schedule(const SegmentRun& run) {
    std::list<Known>& known = schedules_[&run.segment];
    const auto found = std::ranges::find_if(known, [&](const Known& each) {
      return each.binding == run.binding && std::ranges::equal(each.residents, run.residents);
    });
    if (found != known.end()) {
      known.splice(known.begin(), known, found);
      return known.front();
    }
    // A binding that depends on more data than it remembers will never be recalled.
    if (!run.binding->suits(run.segment, run.slots)) known.clear();
    Known made{run.binding,
               {run.residents.begin(), run.residents.end()},
               make_schedule(run, Schedule::Checks::OnDevice),
               runtime::Charge(budget_)};
    // The run itself needs one, so that one is free.
    while (!known.empty() && !(known.size() < kMaxSchedules && pay_for(made))) known.pop_back();
    return known.emplace_front(std::move(made));
  }

  void forget(const runtime::Resident& gone) noexcept {
    for (auto& [segment, known] : schedules_) {
      known.remove_if(
          [&](const Known& each) { return std::ranges::count(each.residents, gone) > 0; });
    }
  }

  /// False if there is no room to keep it beside the others.
  bool pay_for(Known& made) const {
    const std::size_t own = estimate_bytes(made.schedule);
    std::size_t total = own + made.binding->host_results.bytes();
    for (const auto& [segment, known] : schedules_) {
      for (const Known& each : known) {
        total += each.charge.bytes() + each.binding->host_results.bytes();
      }
    }
    const std::size_t share = budget_.is_limited() ? budget_.limit() / kSharesOfLimit : SIZE_MAX;
    return total <= std::min(share, kMaxScheduleBytes) && made.charge.try_add(own);
  }

  /// If it needs more memory, all other schedules are forgotten.
  Schedule make_schedule(const SegmentRun& run, Schedule::Checks checks) {
    const auto make = [&] {
      return Schedule::make(run, driver_, memory_, *host_copier_, queue_.least_bulk_bytes(),
                            checks);
    };
    std::array<std::size_t, 3> needed{};
    {
      Schedule schedule = make();
      needed = schedule.bytes;
      if (std::ranges::equal(needed, capacity_, std::less_equal())) return schedule;
    }
    for (auto& [segment, known] : schedules_) known.clear();
    for (std::size_t kind = 0; kind < memory_.size(); ++kind) {
      if (needed[kind] > capacity_[kind]) grow(kind, needed[kind]);
    }
    return make();
  }

  void grow(std::size_t kind, std::size_t bytes) {
    // What has grown once will grow again, as a decoder's cache does, and allocating is slow.
    const std::size_t roomy = padded(capacity_[kind] + (capacity_[kind] / 4));
    if (!budget_.is_limited() && roomy <= driver_.limits().allocation_bytes)
      bytes = std::max(bytes, roomy);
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
    const HostBuffers on_host{schedule, run, run.host_arena.reserve(schedule.host_bytes)};
    for (Phase& phase : schedule.phases) {
      for (const HostStep& step : phase.host_steps) take_host_step(step, on_host);
      run_commands(phase, on_host, repeats);
      if (!phase.fault) continue;
      std::array<std::byte, 4> word{};
      memory(Memory::Kind::Download).read(*phase.fault, word);
      if (word != std::array<std::byte, 4>{}) return false;
    }
    return true;
  }

  void take_host_step(const HostStep& step, const HostBuffers& on_host) {
    using enum Memory::Kind;
    switch (step.kind) {
      case HostStep::Kind::Send:
        return queue_.write(memory(Upload), step.staging, on_host[step.index]);
      case HostStep::Kind::SendTable:
        return queue_.write(memory(Upload), step.staging, on_host.schedule.tables[step.index]);
      case HostStep::Kind::Receive:
        return queue_.read(memory(Download), step.staging, on_host[step.index]);
      case HostStep::Kind::Compute:
        runtime::Command& command = on_host.run.binding->commands[step.index];
        command.point_operands([&](std::size_t id) { return on_host[id].data(); });
        return compute(command, step.kernel, on_host.run);
    }
  }

  runtime::Stream& host_stream() {
    if (!host_has_begun_) host_stream_->begin();
    host_has_begun_ = true;
    return *host_stream_;
  }

  void compute(const runtime::Command& command, const runtime::Kernel* kernel,
               const SegmentRun& run) {
    const auto call = [&] {
      kernel != nullptr ? kernel->run(command.call, host_stream())
                        : run_plain_in_floats(command, run.segment, host_stream());
    };
    run.caller.take_step([&] { in_context([&] { return command.describe(); }, call); },
                         [&] {
                           StepProfile step = command.profile();
                           if (kernel == nullptr)
                             step.kernel = format("plain {}", command.step->op->name());
                           step.kernel += " (host)";
                           return step;
                         });
  }

  void run_commands(Phase& phase, const HostBuffers& on_host, bool repeats) {
    if (phase.uploads.empty() && phase.commands.empty() && phase.downloads.empty()) return;
    const runtime::Caller& caller = on_host.run.caller;
    caller.stop_if_asked();
    const std::vector<BulkCopy> uploads = on_host.copies_for(phase.uploads);
    const std::vector<BulkCopy> downloads = on_host.copies_for(phase.downloads);
    TransferQueue::Job job{uploads, nullptr, downloads, on_host.run.borrows_memory};
    if (caller.wants_profile()) return profile(phase, job, caller);
    if (!phase.commands.empty()) job.recording = recording_of(phase, repeats);
    queue_.run(job, caller);
    caller.stop_if_asked();
  }

  std::shared_ptr<Recording> recording_of(Phase& phase, bool repeats) {
    if (!repeats) return queue_.record(phase.commands, Recording::Use::Once);
    if (!phase.recording) phase.recording = queue_.record(phase.commands, Recording::Use::Repeated);
    return phase.recording;
  }

  /// The job's parts one by one. Those that copy are timed on the host, with their staging.
  void profile(const Phase& phase, const TransferQueue::Job& job, const runtime::Caller& caller) {
    const auto run_part = [&](TransferQueue::Job part) {
      part.borrows_memory = job.borrows_memory;
      queue_.run(part, caller);
    };
    if (!job.uploads.empty()) {
      caller.take_step([&] { run_part({.uploads = job.uploads}); }, transfer_step);
    }
    if (!phase.commands.empty()) {
      std::vector<Command> one_by_one = phase.commands;
      for (Command& command : one_by_one) command.barrier = true;
      const auto recording = queue_.record(one_by_one, Recording::Use::Timed);
      const Clock::time_point start = Clock::now();
      run_part({.recording = recording});
      tell_steps(phase, *recording, caller, start);
    }
    if (!job.downloads.empty()) {
      caller.take_step([&] { run_part({.downloads = job.downloads}); }, transfer_step);
    }
  }

  Driver& driver_;
  TransferQueue queue_;

  const std::unique_ptr<runtime::Stream> host_stream_;  // Begun by the first that needs it.
  const runtime::KernelPtr host_copier_;
  bool host_has_begun_ = false;

  runtime::MemoryBudget& budget_;
  runtime::Charge charge_;
  WorkingMemory memory_;
  std::array<std::size_t, 3> capacity_ = {};
  int runs_since_needed_ = 0;
  ValuePool values_;

  // The last used come first. They all share the working memory.
  std::unordered_map<const runtime::Segment*, std::list<Known>> schedules_;
};

}  // namespace

std::unique_ptr<runtime::RemoteStream> make_stream(Driver& driver, const runtime::Device& host,
                                                   const runtime::DeviceOptions& options,
                                                   runtime::MemoryBudget& budget) {
  return std::make_unique<GpuStream>(driver, host, options, budget);
}

}  // namespace ferrule::gpu
