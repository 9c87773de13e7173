// LSTM, GRU and RNN. The inputs' share of the gates is one product for many steps. Each step then
// adds the state's share. Threads divide the directions, the hidden units or the sequences.
#include "ops/products/recurrent.h"

#include <algorithm>
#include <utility>

#include "cpu/products/product.h"
#include "cpu/products/recurrent_step.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

using ops::Recurrent;

/// One direction of one run. A sequence that has ended goes through the steps too, and what comes
/// of that is dropped.
class DirectionRun {
 public:
  /// What the directions share. `x` is [step, sequence, input], and `y` [step, direction, sequence,
  /// unit].
  struct Job {
    int64_t batch() const { return std::ssize(lengths); }
    int64_t hidden() const { return y.shape[3]; }
    int64_t width() const { return skewed(op.gates() * hidden()); }

    /// The steps whose inputs go through the weights together.
    int64_t chunk() const { return std::min(ceil_divide(10 * kWholeTiles, batch()), steps); }

    int64_t scratch_each() const {
      return checked_multiply(batch(), ((chunk() + 1) * width()) + (3 * skewed(hidden())));
    }

    const Recurrent& op;
    const Call& call;
    Operand x;
    Operand y;
    std::vector<int64_t> lengths;
    int64_t steps;
    Blocking blocking;  ///< Of one step.
  };

  DirectionRun(const Job& job, int64_t direction, const LayerWeights& weights,
               const Activation* functions, float* scratch)
      : job_(job),
        direction_(direction),
        backwards_(job.op.runs_backwards(direction)),
        weights_(weights),
        functions_(functions) {
    const auto take = [&](int64_t stride, int64_t rows) {
      return simd::Sink{std::exchange(scratch, scratch + (stride * rows)), stride};
    };
    projected_ = take(job.width(), job.chunk() * job.batch());
    rows_.gates = take(job.width(), job.batch());
    for (simd::Sink* state : {&rows_.h, &rows_.next_h, &rows_.c})
      *state = take(skewed(job.hidden()), job.batch());
    if (job.op.kind == Recurrent::Kind::Lstm && job.call.inputs[7]) {
      const Operand& peepholes = job.call.inputs[7];
      rows_.peepholes = peepholes.first<float>() + (direction * peepholes.strides[0]);
    }
    for (int64_t b = 0; b < job.batch(); ++b) {
      start(b);
      if (job.lengths[b] == 0) end(b, {}, {});
    }
  }

  /// Computes the inputs' share of the gates for `count` steps from `first` on.
  void project(Stream& stream, int64_t first, int64_t count) const {
    const Operand& x = job_.x;
    const Strided place{{count, job_.batch(), job_.op.gates() * job_.hidden()},
                        {job_.batch() * projected_.stride, projected_.stride, 1}};
    apply_weights(stream,
                  {x.sliced(0, time_of(first), count, backwards_ ? -1 : 1), x.type, x.buffer},
                  weights_.of_input(),
                  {{}, {}, {place, x.type, reinterpret_cast<std::byte*>(projected_.data)}});
  }

  /// Takes those steps. `for_each(count, body)` calls `body(index)` for the parts of a step.
  template <class ForEach>
  void take_steps(const simd::Routines& simd, int64_t first, int64_t count,
                  const ForEach& for_each) {
    const Recurrent& op = job_.op;
    const auto in_parts = [&](const auto& action) {
      for_each(job_.blocking.tasks(), [&](int64_t index) {
        action(StepPart(simd, op, weights_, functions_, rows_, job_.blocking.task(index)));
      });
    };
    const bool in_two_goes = op.kind == Recurrent::Kind::Gru && !op.linear_before_reset;
    for (int64_t step = 0; step < count; ++step) {
      rows_.from_input = {projected_[step * job_.batch()], projected_.stride};
      if (in_two_goes) in_parts([](const StepPart& part) { part.gru_gates(); });
      in_parts([&](const StepPart& part) {
        if (op.kind == Recurrent::Kind::Rnn) return part.rnn();
        if (op.kind == Recurrent::Kind::Lstm) return part.lstm();
        if (!in_two_goes) part.gru_gates();
        part.gru_state();
      });
      std::swap(rows_.h, rows_.next_h);
      deliver(time_of(first + step));
    }
  }

 private:
  int64_t time_of(int64_t step) const { return backwards_ ? job_.steps - 1 - step : step; }

  /// Its rows in a state of the node, or null if that has no such operand.
  simd::Sink state_rows(const std::vector<Operand>& operands, std::size_t index) const {
    if (index >= operands.size() || !operands[index]) return {};
    const Operand& state = operands[index];
    return {state.first<float>() + (direction_ * state.strides[job_.op.batch_first ? 1 : 0]),
            state.strides[job_.op.batch_first ? 0 : 1]};
  }

  void copy_row(simd::Sink from, simd::Sink to, int64_t b) const {
    if (to.data == nullptr) return;
    from.data != nullptr ? std::copy_n(from[b], job_.hidden(), to[b])
                         : std::fill_n(to[b], job_.hidden(), 0.0F);
  }

  void start(int64_t b) const {
    copy_row(state_rows(job_.call.inputs, 5), rows_.h, b);
    copy_row(state_rows(job_.call.inputs, 6), rows_.c, b);
  }

  void end(int64_t b, simd::Sink h, simd::Sink c) const {
    copy_row(h, state_rows(job_.call.outputs, 1), b);
    copy_row(c, state_rows(job_.call.outputs, 2), b);
  }

  void deliver(int64_t t) const {
    const Operand& y = job_.y;
    const simd::Sink out{y.first<float>() + (t * y.strides[0]) + (direction_ * y.strides[1]),
                         y.strides[2]};
    for (int64_t b = 0; b < job_.batch(); ++b) {
      const int64_t length = job_.lengths[b];
      if (t < length) copy_row(rows_.h, out, b);
      if (backwards_ && t == length) start(b);
      if (t < length && t == (backwards_ ? 0 : length - 1)) end(b, rows_.h, rows_.c);
    }
  }

  const Job& job_;
  int64_t direction_;
  bool backwards_;
  const LayerWeights& weights_;
  const Activation* functions_;
  simd::Sink projected_;
  StepRows rows_;
};

class RecurrentKernel final : public Kernel {
 public:
  RecurrentKernel(const Node& node, std::vector<Activation> functions, const Lowering& lowering)
      : owner_(node.op), op_(*node.as<Recurrent>()), functions_(std::move(functions)) {
    const std::vector<Value*>& in = node.inputs;
    if (!has_constant_weights(node) || (in[3] != nullptr && !in[3]->is_constant())) return;
    packed_ = LayerWeights::of_each_direction(
        op_,
        {in[1]->data.shape()[2], in[2]->data.shape()[2], constant_floats(in[1]),
         constant_floats(in[2]), constant_floats(in[3]), in[1], in[2]},
        lowering.stream.simd, lowering.packed);
  }

  std::string_view name() const override {
    return packed_.empty() ? "recurrent, packed in the run" : "recurrent";
  }
  bool has_packed(std::size_t input) const override { return is_weight(input) && !packed_.empty(); }

  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override {
    return is_weight(input) ? Kernel::needs_copy(input, view) : needs_rows(view);
  }

  double flop(const Call& call) const override {
    const Shape& y = call.outputs[0].shape;
    return 2.0 * static_cast<double>(element_count(y)) *
           static_cast<double>(op_.gates() * (call.inputs[0].shape[2] + y[3]));
  }

 private:
  static bool is_weight(std::size_t input) { return input >= 1 && input <= 3; }

  DirectionRun::Job job_of(const Call& call, const Stream& stream, const LayerWeights& any) const {
    Operand x = call.inputs[0];
    Operand y = call.outputs[0];
    if (op_.batch_first) {
      static_cast<Strided&>(x) = x.permuted({1, 0, 2});
      static_cast<Strided&>(y) = y.permuted({1, 2, 0, 3});
    }
    std::vector<int64_t> lengths =
        Recurrent::lengths(runtime::to_tensor(call.inputs[4]), x.shape[1], x.shape[0]);
    const int64_t steps = std::ranges::max(lengths);
    const Blocking blocking(stream, 1, x.shape[1], rows_in_cache(y.shape[3]), any.of_state(0));
    return {op_, call, std::move(x), std::move(y), std::move(lengths), steps, blocking};
  }

  void compute(const Call& call, Stream& stream) const override {
    if (!packed_.empty()) return run_with(packed_, call, stream);
    const std::vector<Operand>& in = call.inputs;
    if (element_count(in[1].shape) == 0) return runtime::run_plain(op_, call, stream);
    runtime::PackedWeights unused;
    const GivenWeights given{in[1].shape[2], in[2].shape[2], in[1].first<float>(),
                             in[2].first<float>(), in[3] ? in[3].first<float>() : nullptr};
    run_with(LayerWeights::of_each_direction(op_, given, stream.simd, unused), call, stream);
  }

  void run_with(const std::vector<LayerWeights>& weights, const Call& call, Stream& stream) const {
    const DenormalsFlushed flushed;
    const DirectionRun::Job job = job_of(call, stream, weights[0]);
    if (std::ranges::min(job.lengths) < job.x.shape[0]) {
      std::fill_n(job.y.first<float>(), element_count(job.y.shape), 0.0F);
    }
    const int64_t directions = op_.directions();
    float* const scratch = stream.shared_scratch(checked_multiply(directions, job.scratch_each()));
    std::vector<DirectionRun> runs;
    runs.reserve(directions);
    for (int64_t d = 0; d < directions; ++d) {
      runs.emplace_back(job, d, weights[d], &functions_[d * std::ssize(functions_) / directions],
                        scratch + (d * job.scratch_each()));
    }

    // A thread for each direction need not wait for the other at each step.
    const bool goes_apart =
        std::min<int64_t>(stream.threads(), job.blocking.tasks()) < 2 * directions;
    const auto alone = [](int64_t count, const auto& body) {
      for (int64_t index = 0; index < count; ++index) body(index);
    };
    const auto together = [&](int64_t count, const auto& body) {
      stream.for_each(count, 0, [&](int64_t index, float* /*scratch*/) { body(index); });
    };
    for (int64_t first = 0; first < job.steps; first += job.chunk()) {
      const int64_t count = std::min(job.chunk(), job.steps - first);
      for (DirectionRun& run : runs) {
        run.project(stream, first, count);
        if (!goes_apart) run.take_steps(stream.simd, first, count, together);
      }
      if (!goes_apart) continue;
      together(directions,
               [&](int64_t d) { runs[d].take_steps(stream.simd, first, count, alone); });
    }
  }

  OpPtr owner_;
  const Recurrent& op_;
  std::vector<Activation> functions_;
  std::vector<LayerWeights> packed_;  // Empty if the weights are computed.
};

}  // namespace

KernelPtr lower_recurrent(const Node& node, const Lowering& lowering) {
  const auto* op = node.as<Recurrent>();
  if (op == nullptr) return nullptr;
  std::optional<std::vector<Activation>> functions = op->activations();
  if (!functions) return nullptr;
  return std::make_unique<RecurrentKernel>(node, *std::move(functions), lowering);
}

}  // namespace ferrule::cpu
