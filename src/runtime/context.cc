#include "runtime/context.h"

#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "graph/control.h"
#include "graph/evaluate.h"
#include "ops/products/cache.h"
#include "ops/random/random.h"
#include "runtime/resident_slots.h"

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

/// The memory that a tensor keeps, near enough for the limit.
std::size_t footprint(const Tensor& tensor) {
  std::size_t bytes = sizeof(Tensor) + tensor.bytes().size();
  if (is_container(tensor.type())) {
    for (const Tensor& item : tensor.items()) bytes += footprint(item);
  } else if (tensor.type() == DataType::String) {
    for (const std::string_view text : tensor.data<std::string_view>()) bytes += text.size();
  }
  return bytes;
}

/// Whether it slides the caller's cache where that lies, so that the run cannot be repeated.
bool slides_in_place(const Command& command) {
  const Call& call = command.call;
  if (call.outputs.size() < 2 || call.inputs[0].buffer != call.outputs[0].buffer) return false;
  const std::optional<std::size_t> input = ops::writes_input(*command.step->op);
  if (!input) return false;
  const Operand& writes = call.inputs[*input];
  return ops::moves_old_rows(
      std::span<const int64_t>(writes.first<int64_t>(), element_count(writes.shape)));
}

/// What a run shares with the runs of its bodies.
struct Resources {
  const Caller& caller;
  Stream& stream;
  RemoteStream* remote;
  Workspace& arena;
  Recycler& recycler;
  MemoryBudget& budget;
  ops::Draws& draws;
  RunOptions* updating;  ///< What the caller reads, if the run updates inputs. Otherwise null.
};

/// One run of one plan.
class Execution {
 public:
  Execution(const Plan& plan, Frame& frame, const Resources& resources,
            ResidentSlots* residents = nullptr, const Places* places = nullptr)
      : plan_(plan),
        frame_(frame),
        shared_(resources),
        residents_(residents),
        places_(places),
        slots_(plan.slot_count),
        charged_(resources.budget.is_limited() ? plan.slot_count : 0),
        charge_(resources.budget) {
    frame.bindings.resize(plan.segments.size());
    frame.bodies.resize(plan.body_count);
  }

  /// The outputs that the plan marks as shared are not copied.
  std::vector<Tensor> run(Inputs inputs) {
    std::ranges::copy(inputs, slots_.begin());
    if (residents_ != nullptr) residents_->fetch_inputs(slots_);
    for (const auto& [slot, tensor] : plan_.constants) slots_[slot] = tensor;
    for (std::size_t index = 0; index < plan_.segments.size(); ++index) {
      const Segment& segment = plan_.segments[index];
      if (!segment.outputs.empty()) run_segment(segment, frame_.bindings[index]);
      release(segment.finishes);
      for (const EagerStep& step : segment.eager_steps) run_eager(step);
    }
    std::vector<Tensor> outputs;
    outputs.reserve(plan_.outputs.size());
    for (const Plan::Output& output : plan_.outputs) {
      outputs.push_back(output.is_shared ? slots_[output.slot] : std::move(slots_[output.slot]));
    }
    return outputs;
  }

 private:
  class StepBodies;

  void charge(std::size_t slot, std::size_t bytes) {
    if (charged_.empty()) return;
    charge_.add(bytes);
    charged_[slot] = bytes;
  }

  void release(const std::vector<std::size_t>& slots) {
    for (const std::size_t slot : slots) {
      if (!charged_.empty()) charge_.remove(charged_[slot]);
      slots_[slot] = {};
    }
  }

  Binding& bind(const Segment& segment, std::shared_ptr<Binding>& binding) {
    if (binding && binding->suits(segment, slots_)) return *binding;
    binding = shared_.remote != nullptr ? shared_.remote->recall(segment, slots_) : nullptr;
    if (!binding) {
      binding = std::make_shared<Binding>(Binding::bind(plan_, segment, slots_, shared_.budget,
                                                        [&] { shared_.caller.stop_if_asked(); }));
    }
    return *binding;
  }

  Tensor make_output(std::size_t slot, DataType type, const Shape& shape) {
    if (places_ != nullptr && places_->lend_for_output) {
      const auto output = std::ranges::find(plan_.outputs, slot, &Plan::Output::slot);
      if (output != plan_.outputs.end()) {
        const auto index = static_cast<std::size_t>(output - plan_.outputs.begin());
        if (const std::byte* lent = places_->lend_for_output(index, type, shape)) {
          return Tensor::view(type, shape, lent);
        }
      }
    }
    charge(slot, element_count(shape) * element_size(type));
    // Memory that waits to be used again would escape the limit.
    return shared_.budget.is_limited() ? Tensor::uninitialized(type, shape)
                                       : shared_.recycler.make(type, shape);
  }

  void run_segment(const Segment& segment, std::shared_ptr<Binding>& last_binding) {
    Binding& binding = bind(segment, last_binding);
    std::byte* arena =
        shared_.remote == nullptr ? shared_.arena.reserve(binding.arena_bytes) : nullptr;
    for (std::size_t i = 0; i < segment.outputs.size(); ++i) {
      const auto& [type, shape] = binding.outputs[i];
      const std::size_t slot = segment.outputs[i].slot;
      if (residents_ != nullptr && residents_->place(slot, type, shape, slots_)) continue;
      slots_[slot] = make_output(slot, type, shape);
    }
    if (shared_.remote != nullptr) {
      return shared_.remote->run(
          {segment, last_binding, slots_,
           residents_ != nullptr ? residents_->all() : std::span<const Resident>(), shared_.caller,
           shared_.arena});
    }
    for (Command& command : binding.commands) {
      command.point_operands(
          [&](std::size_t id) { return binding.buffers[id].address(arena, slots_); });
      const auto where = [&] { return command.describe(); };
      shared_.caller.take_step(
          [&] { in_context(where, [&] { command.kernel->run(command.call, shared_.stream); }); },
          [&] { return command.profile(); });
      if (shared_.updating != nullptr && slides_in_place(command)) {
        // To stop now would leave the cache with some layers moved and others not.
        shared_.updating->cancelled = {};
        shared_.updating->timeout = {};
      }
    }
  }

  std::vector<Tensor> run_control(const EagerStep& step, const ControlOp& op, Inputs inputs);

  /// What the shape rule can tell is held against the limit before it is allocated.
  std::vector<Tensor> run_operator(const EagerStep& step, Inputs inputs) const {
    const TensorFacts facts(inputs);
    Charge expected(shared_.budget);
    if (shared_.budget.is_limited()) {
      for (const Fact& fact : infer_outputs(*step.op, facts, step.outputs.size())) {
        const std::optional<Shape> shape = fact.shape ? to_shape(fact.dims()) : std::nullopt;
        if (shape) expected.add(element_count(*shape) * element_size(fact.type));
      }
    }
    const auto* random = dynamic_cast<const ops::RandomOp*>(step.op.get());
    if (random == nullptr)
      return evaluate(*step.op, facts, step.outputs.size(), shared_.stream.workers());
    infer_outputs(*random, facts, step.outputs.size());
    ops::Generator generator = shared_.draws.next(*random);
    return random->draw(inputs, step.outputs.size(), generator, shared_.stream.workers());
  }

  void run_eager(const EagerStep& step) {
    std::vector<Tensor> inputs;
    inputs.reserve(step.inputs.size());
    for (const std::size_t slot : step.inputs) {
      inputs.push_back(slot != kOmitted ? slots_[slot] : Tensor());
    }
    std::vector<Tensor> outputs;
    const auto where = [&] { return format("node \"{}\" ({})", step.name, step.op->name()); };
    if (step.bodies.empty()) {
      shared_.caller.take_step(
          [&] { outputs = in_context(where, [&] { return run_operator(step, inputs); }); },
          [&] {
            return StepProfile{
                step.name, format("plain {}", step.op->name()),
                format("{} -> {}", inputs.empty() ? "" : to_string(inputs[0].shape()),
                       to_string(outputs[0].shape()))};
          });
    } else {
      outputs = in_context(where, [&] {
        return run_control(step, static_cast<const ControlOp&>(*step.op), inputs);
      });
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (!charged_.empty()) charge(step.outputs[i], footprint(outputs[i]));
      slots_[step.outputs[i]] = std::move(outputs[i]);
    }
    release(step.finishes);
  }

  const Plan& plan_;
  Frame& frame_;
  const Resources& shared_;
  ResidentSlots* residents_;
  const Places* places_;  // Null in a body.
  std::vector<Tensor> slots_;
  std::vector<std::size_t> charged_;  // Per slot, if there is a limit.
  Charge charge_;
};

class Execution::StepBodies final : public Bodies {
 public:
  StepBodies(const EagerStep& step, Frame& frame, const Resources& resources)
      : step_(step), frame_(frame), shared_(resources), held_(resources.budget) {}

  std::vector<Tensor> run(std::size_t body, Inputs inputs) override {
    stop_if_asked();
    return Execution(*step_.bodies[body], frame_.bodies[step_.first_body + body], shared_)
        .run(inputs);
  }

  void stop_if_asked() const override { shared_.caller.stop_if_asked(); }

  std::size_t output_count(std::size_t body) const override {
    return step_.bodies[body]->outputs.size();
  }

  const Fact& output(std::size_t body, std::size_t index) const override {
    return step_.bodies[body]->outputs[index].fact;
  }

  void hold(const Tensor& tensor) override { held_.add(footprint(tensor)); }

 private:
  const EagerStep& step_;
  Frame& frame_;
  const Resources& shared_;
  Charge held_;
};

std::vector<Tensor> Execution::run_control(const EagerStep& step, const ControlOp& op,
                                           Inputs inputs) {
  StepBodies bodies(step, frame_, shared_);
  return op.run(inputs, bodies);
}

}  // namespace

Context::Context(std::shared_ptr<const Plan> plan, MemoryBudget& budget,
                 std::optional<std::uint64_t> seed)
    : plan_(std::move(plan)),
      budget_(budget),
      seed_(seed),
      stream_(plan_->device->open_stream(plan_->options, budget)),
      remote_(dynamic_cast<RemoteStream*>(stream_.get())),
      arena_(budget) {}

std::vector<Tensor> Context::run(std::span<const Tensor> inputs, const RunOptions& options,
                                 Clock::time_point start, const Places& places) {
  std::optional<RunOptions> updating;
  if (places.updates_inputs) updating = options;
  const Caller caller(updating ? *updating : options, start);
  const RunScope scope(*stream_, arena_);
  ops::Draws draws(seed_, options.run_number.value_or(0));
  const Resources resources{caller,    *stream_, remote_, arena_,
                            recycler_, budget_,  draws,   updating ? &*updating : nullptr};
  std::optional<ResidentSlots> on_device;
  if (places.residents != nullptr) on_device.emplace(*plan_, *places.residents, *remote_);
  std::vector<Tensor> outputs =
      Execution(*plan_, frame_, resources, on_device ? &*on_device : nullptr, &places).run(inputs);
  if (on_device) on_device->deliver(outputs);
  recycler_.end_run();
  Charge copies(budget_);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!plan_->outputs[i].is_shared) continue;
    copies.add(footprint(outputs[i]));
    outputs[i] = outputs[i].clone();
  }
  return outputs;
}

}  // namespace ferrule::runtime
