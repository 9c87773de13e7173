#include "gpu/schedule.h"

#include <algorithm>
#include <cstring>
#include <ranges>
#include <utility>

#include "base/errors.h"
#include "gpu/barriers.h"
#include "gpu/kernel.h"
#include "gpu/transfer.h"

namespace ferrule::gpu {
namespace {

using runtime::Buffer;

/// Where one of the binding's buffers is. It crosses whole.
struct PointerInfo {
  bool on_host = false;  ///< Whether that side has all that has been written to it.
  bool on_device = false;
  bool is_output = false;
  bool is_resident = false;
  bool is_for_device = false;  ///< Whether the device will read it, or what it is copied to.
  std::size_t changed_in = 0;  ///< The last phase in which the device wrote it.
  std::optional<Range> home;   ///< On the device.
};

/// Stands for working memory that is yet to be allocated, in a schedule that is only measured.
class Unallocated final : public Memory {
  void write(std::size_t /*offset*/, std::span<const std::byte> /*bytes*/) override {}
  void read(std::size_t /*offset*/, std::span<std::byte> /*bytes*/) const override {}
};

/// Takes the next `bytes` of something of which `used` are taken.
std::size_t take(std::size_t& used, std::size_t bytes) {
  return std::exchange(used, used + padded(bytes));
}

/// Goes through the commands in order. A step for the host joins the current phase, ahead of its
/// work on the device, unless it needs that work's results.
class Scheduler final : private Encoder {
 public:
  Scheduler(const runtime::SegmentRun& run, Driver& driver, const WorkingMemory& memory,
            const runtime::Kernel& host_copier, std::size_t least_bulk_bytes,
            Schedule::Checks checks)
      : run_(run),
        driver_(driver),
        memory_(memory),
        host_copier_(host_copier),
        least_bulk_bytes_(least_bulk_bytes),
        checks_(checks),
        buffers_(run.binding->buffers.size()),
        device_bytes_(padded(run.binding->arena_bytes)) {
    for (std::shared_ptr<Memory>& each : memory_) {
      if (!each) each = std::make_shared<Unallocated>();
    }
    unread_ = reserve(4);
  }

  Schedule make() {
    schedule_.host_places.resize(buffers_.size());
    schedule_.phases.emplace_back();
    locate_buffers();
    for (runtime::Command& command : run_.binding->commands) {
      in_context([&] { return command.describe(); }, [&] { add(command); });
    }
    for (std::size_t id = 0; id < buffers_.size(); ++id) {
      if (buffers_[id].is_output && buffers_[id].is_resident) bring_to_device(id);
    }
    for (std::size_t id = 0; id < buffers_.size(); ++id) {
      if (buffers_[id].is_output && !buffers_[id].is_resident) bring_to_host(id);
    }
    end_phase();
    for (Phase& each : schedule_.phases) {
      place_barriers(each.commands, driver_.limits().argument_alignment);
      if (!each.uploads.empty() && !each.commands.empty()) each.commands[0].barrier = true;
    }
    need(Memory::Kind::Device, device_bytes_);
    return std::move(schedule_);
  }

 private:
  Phase& phase() { return schedule_.phases.back(); }
  const Buffer& buffer(std::size_t id) const { return run_.binding->buffers[id]; }

  Range range_in(Memory::Kind kind, std::size_t offset, std::size_t bytes) const {
    return {memory_[static_cast<std::size_t>(kind)], offset, bytes};
  }

  void need(Memory::Kind kind, std::size_t bytes) {
    std::size_t& most = schedule_.bytes[static_cast<std::size_t>(kind)];
    most = std::max(most, bytes);
  }

  /// Device memory that nothing else in the schedule uses.
  Range reserve(std::size_t bytes) {
    return range_in(Memory::Kind::Device, take(device_bytes_, bytes), bytes);
  }

  void locate_buffers() {
    for (std::size_t id = 0; id < buffers_.size(); ++id) {
      const Buffer& source = buffer(id);
      PointerInfo& where = buffers_[id];
      const runtime::Resident* resident = source.resident;
      if (source.kind == Buffer::Kind::Slot) {
        where.is_output = std::ranges::count(run_.segment.outputs, source.place,
                                             &runtime::Segment::Output::slot) > 0;
        if (!run_.residents.empty()) resident = &run_.residents[source.place];
      }
      where.is_resident = where.is_for_device = resident != nullptr && *resident;
      if (where.is_resident) where.home = to_range(*resident, source.bytes);
      if (source.kind == Buffer::Kind::Arena) {
        where.home = range_in(Memory::Kind::Device, source.place, source.bytes);
      } else if (!where.is_output) {
        where.on_device = where.is_resident;
        where.on_host = !where.is_resident || source.constant;
      }
    }
    for (const runtime::Command& command : run_.binding->commands | std::views::reverse) {
      if (!command.kernel->is_remote()) continue;
      if (is_copy(command) && !buffers_[command.buffers[1]].is_for_device) continue;
      for (std::size_t i = 0; i < command.call.inputs.size(); ++i) {
        if (command.call.inputs[i]) buffers_[command.buffers[i]].is_for_device = true;
      }
    }
  }

  static bool is_copy(const runtime::Command& command) {
    return command.step == nullptr || command.kernel != command.step->kernel.get();
  }

  /// Whether it is a copy whose two ends are the host's business.
  bool stays_on_host(const runtime::Command& command) const {
    if (!is_copy(command)) return false;
    const PointerInfo& to = buffers_[command.buffers[1]];
    return buffers_[command.buffers[0]].on_host && !to.is_for_device && !to.on_device;
  }

  void add(runtime::Command& command) {
    if (!command.kernel->is_remote()) return add_to_host(command, command.kernel);
    if (stays_on_host(command) || !encode(command)) {
      return add_to_host(command, is_copy(command) ? &host_copier_ : nullptr);
    }
    const auto outputs = std::span(command.buffers).subspan(command.call.inputs.size());
    for (const std::size_t id : read_) bring_to_device(id);
    for (const std::size_t id : outputs) {
      bring_to_device(id);  // Its other parts may have been written on the host.
      buffers_[id].on_host = false;
      buffers_[id].on_device = true;
      buffers_[id].changed_in = schedule_.phases.size() - 1;
    }
    for (Command& launch : launches_) append(phase(), std::move(launch), &command);
  }

  void add_to_host(const runtime::Command& command, const runtime::Kernel* kernel) {
    const std::size_t inputs = command.call.inputs.size();
    for (std::size_t i = 0; i < command.buffers.size(); ++i) {
      if (i < inputs && !command.call.inputs[i]) continue;
      bring_to_host(command.buffers[i]);
      if (i < inputs) continue;
      buffers_[command.buffers[i]].on_host = true;
      buffers_[command.buffers[i]].on_device = false;
    }
    const auto index = static_cast<std::size_t>(&command - run_.binding->commands.data());
    phase().host_steps.push_back({HostStep::Kind::Compute, index, 0, kernel});
  }

  static void append(Phase& to, Command command, const runtime::Command* source = nullptr) {
    to.commands.push_back(std::move(command));
    to.sources.push_back(source);
  }

  void bring_to_device(std::size_t id) {
    PointerInfo& where = buffers_[id];
    if (!where.on_host || where.on_device || buffer(id).bytes == 0) return;
    const bool is_unshared = buffer(id).kind != Buffer::Kind::Arena && !where.is_output;
    if (is_unshared && buffer(id).bytes >= least_bulk_bytes_) {
      phase().uploads.push_back({id, home(id)});
    } else {
      upload({HostStep::Kind::Send, id}, home(id), is_unshared);
    }
    where.on_device = true;
  }

  /// An upload to memory that no earlier command uses goes `first`, joined to its neighbour.
  void upload(HostStep host_step, const Range& to, bool first) {
    host_step.staging = take(uploaded_, to.bytes);
    need(Memory::Kind::Upload, uploaded_);
    phase().host_steps.push_back(host_step);
    Command copy{.from = range_in(Memory::Kind::Upload, host_step.staging, to.bytes), .to = to};
    if (!first) return append(phase(), std::move(copy));
    if (!first_uploads_.empty()) {
      Command& last = first_uploads_.back();
      const std::size_t step = padded(last.to.bytes);
      if (last.to.offset + step == to.offset && last.from.offset + step == host_step.staging) {
        last.from.bytes = last.to.bytes = step + to.bytes;
        return;
      }
    }
    first_uploads_.push_back(std::move(copy));
  }

  void bring_to_host(std::size_t id) {
    const Buffer& source = buffer(id);
    PointerInfo& where = buffers_[id];
    if (source.kind == Buffer::Kind::Arena) {
      schedule_.host_bytes = std::max(schedule_.host_bytes, padded(run_.binding->arena_bytes));
    } else if (where.is_resident && !source.constant && !schedule_.host_places[id]) {
      schedule_.host_bytes = std::max(schedule_.host_bytes, padded(run_.binding->arena_bytes));
      schedule_.host_places[id] = take(schedule_.host_bytes, source.bytes);
    }
    if (where.on_host || !where.on_device || source.bytes == 0) return;
    if (where.changed_in + 1 == schedule_.phases.size()) {
      end_phase();
      schedule_.phases.emplace_back();
    }
    Phase& ended = schedule_.phases.end()[-2];
    // In the arena, another buffer may have its place until now.
    if (source.kind != Buffer::Kind::Arena && source.bytes >= least_bulk_bytes_) {
      ended.downloads.push_back({id, home(id)});
    } else {
      phase().host_steps.push_back({HostStep::Kind::Receive, id, download(ended, home(id))});
    }
    where.on_host = true;
  }

  /// For the last phase that has ended.
  std::size_t download(Phase& in, const Range& from) {
    const std::size_t staging = take(downloaded_, from.bytes);
    need(Memory::Kind::Download, downloaded_);
    append(in, {.from = from, .to = range_in(Memory::Kind::Download, staging, from.bytes)});
    return staging;
  }

  void end_phase() {
    Phase& ended = phase();
    ended.commands.insert(ended.commands.begin(), first_uploads_.begin(), first_uploads_.end());
    ended.sources.insert(ended.sources.begin(), first_uploads_.size(), nullptr);
    first_uploads_.clear();
    uploaded_ = downloaded_ = 0;
    if (fault_) ended.fault = download(ended, *std::exchange(fault_, std::nullopt));
  }

  const Range& home(std::size_t id) {
    std::optional<Range>& home = buffers_[id].home;
    return home ? *home : home.emplace(reserve(buffer(id).bytes));
  }

  /// Fills `launches_` and `read_`, unless the step must run on the host.
  bool encode(runtime::Command& command) {
    command_ = &command;
    launches_.clear();
    read_.clear();
    scratch_used_ = 0;
    for (std::size_t i = 0; i < command.call.inputs.size(); ++i) {
      Operand& input = command.call.inputs[i];
      const bool is_known = input && !is_copy(command) && command.step->op->shape_needs_data(i);
      input.buffer = is_known
                         ? run_.binding->buffers[command.buffers[i]].address(nullptr, run_.slots)
                         : nullptr;
    }
    try {
      static_cast<const Kernel&>(*command.kernel).encode(command.call, *this);
      return true;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::Unsupported) throw;
      for (std::size_t i = 0; i < command.call.inputs.size(); ++i) {
        if (command.kernel->has_packed(i)) throw;
      }
      return false;
    }
  }

  const Driver& driver() const override { return driver_; }

  Argument input(std::size_t index) override {
    const Operand& operand = command_->call.inputs[index];
    if (!operand || element_count(operand.shape) == 0) return {};
    read_.push_back(command_->buffers[index]);
    return argument_for(operand, home(command_->buffers[index]));
  }

  Argument output(std::size_t index) override {
    const Operand& operand = command_->call.outputs[index];
    if (element_count(operand.shape) == 0) return {};
    return argument_for(operand, home(command_->buffers[command_->call.inputs.size() + index]));
  }

  static Argument argument_for(const Operand& operand, const Range& home) {
    int64_t lowest = operand.offset;
    int64_t highest = operand.offset;
    for (std::size_t axis = 0; axis < operand.rank(); ++axis) {
      const int64_t reach = (operand.shape[axis] - 1) * operand.strides[axis];
      (reach < 0 ? lowest : highest) += reach;
    }
    const auto at = [&](int64_t index) {
      return home.offset + (index * element_size(operand.type));
    };
    return {{home.memory, at(lowest), at(highest + 1) - at(lowest)},
            at(operand.offset),
            operand.type == DataType::Float16};
  }

  Argument scratch(std::size_t bytes) override {
    if (scratch_used_ + bytes > scratch_.bytes) {
      // Later steps use it again. Doubling bounds the waste of those that it replaces.
      scratch_ = reserve(std::max(padded(bytes), 2 * scratch_.bytes));
      scratch_used_ = 0;
    }
    const std::size_t offset = scratch_.offset + take(scratch_used_, bytes);
    return {{scratch_.memory, offset, bytes}, offset};
  }

  Argument table(std::span<const std::byte> bytes) override {
    if (bytes.empty()) return {};
    const Range range = reserve(bytes.size());
    upload({HostStep::Kind::SendTable, schedule_.tables.size()}, range, true);
    schedule_.tables.emplace_back(bytes.begin(), bytes.end());
    return {range, range.offset};
  }

  Argument fault() override {
    if (checks_ == Schedule::Checks::OnHost) unsupported("its data are wrong");
    if (!fault_) fault_ = table(std::array<std::byte, 4>{});
    return *fault_;
  }

  void add_launch(std::string_view variant, Arguments inputs, Arguments outputs,
                  std::span<const std::byte> parameters, std::array<int64_t, 3> groups) override {
    if (std::ranges::count(groups, 0) > 0) return;
    Command launch{.program = &driver_.load(variant), .inputs = inputs.size()};
    for (std::size_t axis = 0; axis < groups.size(); ++axis) {
      const std::uint32_t most = driver_.limits().groups[axis];
      if (groups[axis] > most) {
        unsupported("{} runs up to {} groups along an axis, and \"{}\" needs {}", driver_.name(),
                    most, variant, groups[axis]);
      }
      launch.groups[axis] = static_cast<std::uint32_t>(groups[axis]);
    }
    launch.arguments.reserve(inputs.size() + outputs.size());
    for (const Argument& each : inputs) launch.arguments.push_back(in_words(each, false));
    for (const Argument& each : outputs) launch.arguments.push_back(in_words(each, true));
    launch.parameters.resize(parameters.size() / 4);
    std::memcpy(launch.parameters.data(), parameters.data(), parameters.size());
    launches_.push_back(std::move(launch));
  }

  /// The argument as a driver takes it.
  Argument in_words(const Argument& argument, bool is_output) {
    if (argument.bytes == 0) {
      const Range stand_in = is_output ? reserve(4) : unread_;  // A shared one would be a hazard.
      return {stand_in, stand_in.offset};
    }
    const std::size_t begin = argument.offset / 4 * 4;
    const std::size_t bytes = ((argument.offset + argument.bytes + 3) / 4 * 4) - begin;
    const Limits& limits = driver_.limits();
    const std::size_t most = std::min<std::size_t>(limits.argument_bytes, INT32_MAX);
    if (bytes + (begin % limits.argument_alignment) > most) {
      unsupported("a kernel on {} can reach {} bytes of a tensor, and this one spans {}",
                  driver_.name(), most, bytes);
    }
    return {{argument.memory, begin, bytes}, argument.origin};
  }

  const runtime::SegmentRun& run_;
  Driver& driver_;
  WorkingMemory memory_;
  const runtime::Kernel& host_copier_;
  const std::size_t least_bulk_bytes_;
  const Schedule::Checks checks_;
  Schedule schedule_;
  std::vector<PointerInfo> buffers_;
  std::size_t device_bytes_;
  Range unread_;  // Stands for the inputs that a launch does not touch.
  Range scratch_;

  // Of the current phase.
  std::vector<Command> first_uploads_;
  std::size_t uploaded_ = 0;
  std::size_t downloaded_ = 0;  // By the one before it.
  std::optional<Argument> fault_;

  // Of the current step.
  const runtime::Command* command_ = nullptr;
  std::vector<Command> launches_;
  std::vector<std::size_t> read_;
  std::size_t scratch_used_ = 0;
};

}  // namespace

Schedule Schedule::make(const runtime::SegmentRun& run, Driver& driver, const WorkingMemory& memory,
                        const runtime::Kernel& host_copier, std::size_t least_bulk_bytes,
                        Checks checks) {
  return Scheduler(run, driver, memory, host_copier, least_bulk_bytes, checks).make();
}

}  // namespace ferrule::gpu
