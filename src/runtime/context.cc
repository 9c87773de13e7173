#include "runtime/context.h"

#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "graph/control.h"
#include "graph/evaluate.h"
#include "ops/control.h"
#include "ops/products/cache.h"
#include "ops/random/random.h"
#include "runtime/residence.h"
#include "runtime/resident_tensors.h"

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
  ResidentTensors* residents;  ///< Null if `remote` is.
  Workspace& arena;
  Recycler& recycler;
  MemoryBudget& budget;
  ops::Draws& draws;
  RunOptions* updating;  ///< What the caller reads, if the run updates inputs. Otherwise null.
};

/// One run of one plan. On a remote device, a slot that the runtime reads is always on the host.
class Execution {
 public:
  /// On a remote device, `may_stay` says which of the outputs may be left there.
  Execution(const Plan& plan, Frame& frame, const Resources& resources,
            const std::vector<bool>& may_stay, const Places* places = nullptr)
      : plan_(plan),
        frame_(frame),
        shared_(resources),
        residents_(resources.residents),
        outputs_may_stay_(may_stay),
        places_(places),
        slots_(plan.slot_count),
        charged_(resources.budget.is_limited() ? plan.slot_count : 0),
        charge_(resources.budget) {
    frame.bindings.resize(plan.segments.size());
    frame.bodies.resize(plan.body_count);
    if (residents_ == nullptr) return;
    for (const Readers readers : plan.slot_readers) may_stay_.push_back(readers <= Readers::Device);
    for (std::size_t i = 0; i < plan.outputs.size(); ++i) {
      if (!may_stay[i]) may_stay_[plan.outputs[i].slot] = false;
    }
  }

  /// The outputs that the plan marks as shared are not copied.
  std::vector<Tensor> run(Inputs inputs) {
    std::ranges::copy(inputs, slots_.begin());
    for (std::size_t slot = 0; residents_ != nullptr && slot < inputs.size(); ++slot) {
      if (places_ != nullptr) slots_[slot] = residents_->input(slot, inputs[slot]);
      if (plan_.slot_readers[slot] == Readers::Runtime) bring_to_host(slot);
    }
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
      if (residents_ != nullptr && !outputs_may_stay_[outputs.size()]) bring_to_host(output.slot);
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

  bool is_resident(const Tensor& tensor) const {
    return residents_ != nullptr && residents_->find(tensor) != nullptr;
  }

  void bring_to_host(std::size_t slot) {
    if (!is_resident(slots_[slot])) return;
    charge(slot, slots_[slot].bytes().size());
    slots_[slot] = residents_->download(slots_[slot]);
  }

  /// Its place among the graph's outputs. None in a body.
  std::optional<std::size_t> output_index(std::size_t slot) const {
    if (places_ == nullptr) return std::nullopt;
    const auto output = std::ranges::find(plan_.outputs, slot, &Plan::Output::slot);
    if (output == plan_.outputs.end()) return std::nullopt;
    return output - plan_.outputs.begin();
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
    if (const auto index =
            places_ && places_->lend_for_output ? output_index(slot) : std::nullopt) {
      if (const std::byte* lent = places_->lend_for_output(*index, type, shape)) {
        return Tensor::view(type, shape, lent);
      }
    }
    charge(slot, element_count(shape) * element_size(type));
    // Memory that waits to be used again would escape the limit.
    return shared_.budget.is_limited() ? Tensor::uninitialized(type, shape)
                                       : shared_.recycler.make(type, shape);
  }

  /// No tensor if this output of the segment goes to the host.
  Tensor make_resident(const Segment& segment, const Segment::Output& output,
                       const Binding::Output& bound) {
    if (!may_stay_[output.slot]) return {};
    if (const std::optional<std::size_t> index = output_index(output.slot)) {
      return residents_->place_output(*index, bound.type, bound.shape);
    }
    using Source = Segment::Output::Source;
    const auto is_there = [&](const Segment::Input& each) {
      return is_resident(slots_[each.slot]);
    };
    const bool is_made_there =
        output.source == Source::Device ||
        (output.source == Source::Inputs && std::ranges::any_of(segment.inputs, is_there));
    if (!is_made_there || element_count(bound.shape) == 0) return {};
    return residents_->make(bound.type, bound.shape);
  }

  void run_remotely(const Segment& segment, const std::shared_ptr<Binding>& binding) {
    std::vector<Resident> places;
    const auto locate = [&](std::size_t slot) {
      const Resident* const place = residents_->find(slots_[slot]);
      if (place == nullptr) return;
      places.resize(slots_.size());
      places[slot] = *place;
    };
    for (const Segment::Input& input : segment.inputs) locate(input.slot);
    for (const Segment::Output& output : segment.outputs) locate(output.slot);
    shared_.remote->run({segment, binding, slots_, places, shared_.caller, shared_.arena,
                         residents_->borrows_memory()});
  }

  void run_segment(const Segment& segment, std::shared_ptr<Binding>& last_binding) {
    Binding& binding = bind(segment, last_binding);
    std::byte* arena =
        shared_.remote == nullptr ? shared_.arena.reserve(binding.arena_bytes) : nullptr;
    for (std::size_t i = 0; i < segment.outputs.size(); ++i) {
      const Binding::Output& bound = binding.outputs[i];
      const std::size_t slot = segment.outputs[i].slot;
      if (residents_ != nullptr) slots_[slot] = make_resident(segment, segment.outputs[i], bound);
      if (!slots_[slot]) slots_[slot] = make_output(slot, bound.type, bound.shape);
    }
    if (shared_.remote != nullptr) return run_remotely(segment, last_binding);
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

  std::vector<Tensor> run_control(const EagerStep& step, const ControlOp& op,
                                  std::span<Tensor> inputs);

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
      const std::size_t slot = step.outputs[i];
      if (!charged_.empty() && !is_resident(outputs[i])) charge(slot, footprint(outputs[i]));
      slots_[slot] = std::move(outputs[i]);
      if (residents_ != nullptr && !may_stay_[slot]) bring_to_host(slot);
    }
    release(step.finishes);
  }

  const Plan& plan_;
  Frame& frame_;
  const Resources& shared_;
  ResidentTensors* const residents_;
  const std::vector<bool>& outputs_may_stay_;
  std::vector<bool> may_stay_;  // Per slot, if the device is remote.
  const Places* places_;        // Null in a body.
  std::vector<Tensor> slots_;
  std::vector<std::size_t> charged_;  // Per slot, if there is a limit.
  Charge charge_;
};

class Execution::StepBodies final : public Bodies {
 public:
  StepBodies(const EagerStep& step, Frame& frame, const Resources& resources,
             std::vector<bool> may_stay)
      : step_(step),
        frame_(frame),
        shared_(resources),
        may_stay_(std::move(may_stay)),
        held_(resources.budget) {}

  std::vector<Tensor> run(std::size_t body, Inputs inputs) override {
    stop_if_asked();
    return Execution(*step_.bodies[body], frame_.bodies[step_.first_body + body], shared_,
                     may_stay_)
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
  void reserve(std::size_t bytes) override { held_.add(bytes); }
  Workers workers() const override { return shared_.stream.workers(); }

 private:
  const EagerStep& step_;
  Frame& frame_;
  const Resources& shared_;
  const std::vector<bool> may_stay_;
  Charge held_;
};

std::vector<Tensor> Execution::run_control(const EagerStep& step, const ControlOp& op,
                                           std::span<Tensor> inputs) {
  // Smaller ones cost a body's recording less than a copy of their own would.
  constexpr std::size_t kLeastUploadedBytes = 4096;
  std::size_t most_outputs = 0;
  for (const auto& body : step.bodies) most_outputs = std::max(most_outputs, body->outputs.size());
  std::vector<bool> may_stay(residents_ != nullptr ? most_outputs : 0);
  if (dynamic_cast<const ops::If*>(&op) != nullptr) {
    for (std::size_t i = 0; i < may_stay.size(); ++i) may_stay[i] = may_stay_[step.outputs[i]];
  } else if (residents_ != nullptr) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      Tensor& input = inputs[i];
      const Readers readers = readers_of(step, i);
      if (readers > Readers::Device || is_container(input.type())) continue;
      if (is_loop_state(step, i)) {
        may_stay[i - 1] = true;
      } else if (readers == Readers::Device && input.bytes().size() >= kLeastUploadedBytes &&
                 !is_resident(input)) {
        input = residents_->upload(input);  // A capture, which every turn would upload again.
      }
    }
  }
  StepBodies bodies(step, frame_, shared_, std::move(may_stay));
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
  std::optional<ResidentTensors> residents;
  if (remote_ != nullptr)
    residents.emplace(*remote_, caller, places.residents, plan_->outputs.size());
  const std::vector<bool> may_stay(residents ? plan_->outputs.size() : 0,
                                   residents && residents->places_outputs());
  const Resources resources{caller,    *stream_, remote_, residents ? &*residents : nullptr, arena_,
                            recycler_, budget_,  draws,   updating ? &*updating : nullptr};
  std::vector<Tensor> outputs = Execution(*plan_, frame_, resources, may_stay, &places).run(inputs);
  recycler_.end_run();
  Charge copies(budget_);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if ((residents && residents->deliver(i, outputs[i])) || !plan_->outputs[i].is_shared) continue;
    copies.add(footprint(outputs[i]));
    outputs[i] = outputs[i].clone();
  }
  return outputs;
}

}  // namespace ferrule::runtime
