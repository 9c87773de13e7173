#include "runtime/context.h"

#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "base/float_mode.h"

namespace ferrule::runtime {
namespace {

/// Brackets one run.
class RunScope {
 public:
  RunScope(Stream& stream, Workspace& arena) : stream_(stream), arena_(arena) { stream.begin(); }
  RunScope(const RunScope&) = delete;
  RunScope& operator=(const RunScope&) = delete;

  ~RunScope() {
    stream_.end();
    arena_.end_run();
  }

 private:
  Stream& stream_;
  Workspace& arena_;
};

/// The caller's side of one run. Its callbacks get the floating-point mode that it came with.
class Caller {
 public:
  Caller(const RunOptions& options, Clock::time_point start) : options_(options), start_(start) {}

  void stop_if_asked() const {
    if (options_.cancelled) {
      const FloatModeScope callers(mode_.outer());
      if (options_.cancelled()) fail(ErrorCode::Cancelled, "the run was cancelled");
    }
    if (options_.timeout && Clock::now() - start_ >= *options_.timeout) {
      fail(ErrorCode::TimedOut, "the run passed its timeout of {} s",
           std::chrono::duration<double>(*options_.timeout).count());
    }
  }

  void tell(const StepProfile& step) const {
    const FloatModeScope callers(mode_.outer());
    options_.profile(step);
  }

 private:
  const RunOptions& options_;
  const Clock::time_point start_;
  const FloatModeScope mode_{standard_float_mode()};
};

std::byte* address(Buffer& buffer, std::byte* arena, std::span<Tensor> slots) {
  if (buffer.kind == Buffer::Kind::Arena) return arena + buffer.place;
  return (buffer.kind == Buffer::Kind::Slot ? slots[buffer.place] : buffer.constant).bytes().data();
}

void point_operands(Command& command, Binding& binding, std::byte* arena, std::span<Tensor> slots) {
  auto id = command.buffers.begin();
  for (std::vector<Operand>* operands : {&command.call.inputs, &command.call.outputs}) {
    for (Operand& operand : *operands) {
      if (operand) operand.buffer = address(binding.buffers[*id], arena, slots);
      ++id;
    }
  }
}

void execute(const Command& command, Stream& stream) {
  in_context([&] { return command.step != nullptr ? command.step->describe() : "an output"; },
             [&] { command.kernel->run(command.call, stream); });
}

StepProfile execute_timed(const Command& command, Stream& stream, Clock::time_point run_start) {
  const Clock::time_point start = Clock::now();
  execute(command, stream);
  const Clock::time_point end = Clock::now();
  const Call& call = command.call;
  std::string kernel(command.kernel->name());
  if (kernel == "plain") kernel = format("plain {}", command.step->op->name());
  return {.node = command.step != nullptr ? command.step->name : "(output)",
          .kernel = std::move(kernel),
          .shapes = format("{} -> {}", call.inputs.empty() ? "" : to_string(call.inputs[0].shape),
                           to_string(call.outputs[0].shape)),
          .flop = command.kernel->flop(call),
          .start = start - run_start,
          .duration = end - start};
}

}  // namespace

Context::Context(std::shared_ptr<const Plan> plan, MemoryBudget& budget)
    : plan_(std::move(plan)),
      budget_(budget),
      stream_(plan_->device->open_stream(plan_->options, budget)),
      arena_(budget),
      bindings_(plan_->segments.size()) {}

Binding& Context::bind(std::size_t segment, std::span<const Tensor> slots,
                       const std::function<void()>& checkpoint) {
  std::optional<Binding>& binding = bindings_[segment];
  if (binding && binding->suits(plan_->segments[segment], slots)) return *binding;
  binding.reset();
  return binding.emplace(
      Binding::bind(*plan_, plan_->segments[segment], slots, budget_, checkpoint));
}

std::vector<Tensor> Context::run(std::span<const Tensor> inputs, const RunOptions& options,
                                 Clock::time_point start) {
  const Caller caller(options, start);
  const RunScope scope(*stream_, arena_);
  Charge results_charge(budget_);
  std::vector<Tensor> slots(plan_->slot_count);
  std::ranges::copy(inputs, slots.begin());

  for (std::size_t index = 0; index < plan_->segments.size(); ++index) {
    const Segment& segment = plan_->segments[index];
    Binding& binding = bind(index, slots, [&] { caller.stop_if_asked(); });
    std::byte* arena = arena_.reserve(binding.arena_bytes);
    for (std::size_t i = 0; i < segment.outputs.size(); ++i) {
      const auto& [type, shape] = binding.outputs[i];
      results_charge.add(element_count(shape) * element_size(type));
      slots[segment.outputs[i].slot] = Tensor::uninitialized(type, shape);
    }
    for (Command& command : binding.commands) {
      caller.stop_if_asked();
      point_operands(command, binding, arena, slots);
      if (options.profile) {
        caller.tell(execute_timed(command, *stream_, start));
      } else {
        execute(command, *stream_);
      }
    }
    for (const Segment::Input& input : segment.inputs) {
      if (!input.is_last_use) continue;
      if (input.slot >= inputs.size()) results_charge.remove(slots[input.slot].bytes().size());
      slots[input.slot] = {};
    }
  }

  std::vector<Tensor> outputs;
  outputs.reserve(plan_->output_slots.size());
  for (const std::size_t slot : plan_->output_slots) outputs.push_back(std::move(slots[slot]));
  return outputs;
}

}  // namespace ferrule::runtime
