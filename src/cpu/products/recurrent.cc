// LSTM, GRU and RNN. The inputs' share of the gates is one product for many steps. Each step then
// adds the state's share. Threads divide the directions, the hidden units or the sequences.
#include "ops/products/recurrent.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/format.h"
#include "cpu/products/product.h"
#include "cpu/simd/elementwise.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

using ops::Recurrent;

/// A node's W, R and B, dense. The packed forms are remembered under the values, unless those are
/// null.
struct GivenWeights {
  int64_t inputs;
  int64_t hidden;
  const float* of_input;
  const float* of_state;
  const float* bias;
  const Value* input_source = nullptr;
  const Value* state_source = nullptr;
};

/// The packed weights of one direction.
class LayerWeights {
 public:
  static std::vector<LayerWeights> of_each_direction(const Recurrent& op, const GivenWeights& given,
                                                     const simd::Routines& simd,
                                                     runtime::PackedWeights& remembered) {
    const auto packed = [&](const Value* source, const float* values, const PackedMatrix& like,
                            int64_t count) {
      return Floats::shared(remembered, source, format("{} transposed", count), count * like.size(),
                            [&](float* out) { pack_transposed(simd, values, like, count, out); });
    };
    const PackedMatrix input{{simd, op.gates() * given.hidden}, given.inputs};
    const PackedMatrix state{{simd, given.hidden}, given.hidden};
    const Floats of_input = packed(given.input_source, given.of_input, input, op.directions());
    const Floats of_state =
        packed(given.state_source, given.of_state, state, op.directions() * op.gates());
    std::vector<LayerWeights> all;
    for (int64_t d = 0; d < op.directions(); ++d)
      all.emplace_back(op, d, input, state, of_input, of_state, given.bias);
    return all;
  }

  LayerWeights(const Recurrent& op, int64_t direction, const PackedMatrix& input,
               const PackedMatrix& state, Floats input_weights, Floats state_weights,
               const float* given)
      : hidden_(state.depth),
        input_(input),
        state_(state),
        input_weights_(std::move(input_weights)),
        state_weights_(std::move(state_weights)),
        biases_(input_.panels.padded_columns() + state_.panels.padded_columns()) {
    const int64_t rows = op.gates() * hidden_;
    input_.data = input_weights_.data() + (direction * input_.size());
    state_.data = state_weights_.data() + (direction * op.gates() * state_.size());

    // The state's bias joins the input's, unless a GRU's reset gate is to scale it.
    float* bias = biases_.data();
    float* late_bias = bias + input_.panels.padded_columns();
    std::fill(bias, late_bias + state_.panels.padded_columns(), 0.0F);
    input_.bias = bias;
    late_bias_ = late_bias;
    if (given == nullptr) return;
    given += direction * 2 * rows;
    const bool is_late = op.kind == Recurrent::Kind::Gru && op.linear_before_reset;
    const int64_t joined = is_late ? 2 * hidden_ : rows;
    for (int64_t i = 0; i < rows; ++i) bias[i] = given[i] + (i < joined ? given[rows + i] : 0);
    std::copy(given + rows + joined, given + (2 * rows), late_bias);
  }

  /// For all gates at once.
  const PackedMatrix& of_input() const { return input_; }

  PackedMatrix of_state(int64_t gate, bool with_late_bias = false) const {
    return {state_.panels, hidden_, state_.data + (gate * state_.size()),
            with_late_bias ? late_bias_ : nullptr};
  }

 private:
  /// Lays out each of `count` transposed matrices as `like`.
  static void pack_transposed(const simd::Routines& simd, const float* values,
                              const PackedMatrix& like, int64_t count, float* out) {
    for (int64_t i = 0; i < count; ++i) {
      const float* source = values + (i * like.panels.columns() * like.depth);
      for (int64_t panel = 0; panel < like.panels.count(); ++panel)
        pack_panel(simd, {source, 1, like.depth}, like.at(out + (i * like.size())), panel);
    }
  }

  int64_t hidden_;
  PackedMatrix input_;
  PackedMatrix state_;
  Floats input_weights_;  // These two are those of all directions.
  Floats state_weights_;
  Floats biases_;
  const float* late_bias_ = nullptr;
};

/// What one step works on. Each has a row per sequence.
struct StepRows {
  simd::Source from_input;  ///< The gates, side by side.
  simd::Sink gates;         ///< The same, for their values.
  simd::Sink h;
  simd::Sink next_h;
  simd::Sink c;                      ///< An LSTM's cell, or what a GRU's candidate reads.
  const float* peepholes = nullptr;  ///< The same for all sequences.
};

/// One task's part of a step: some sequences, and some panels of hidden units.
class StepPart {
 public:
  StepPart(const simd::Routines& simd, const Recurrent& op, const LayerWeights& weights,
           const Activation* functions, const StepRows& rows, const Blocking::Task& task)
      : simd_(simd),
        op_(op),
        weights_(weights),
        f_(functions),
        at_(rows),
        task_(task),
        panels_(weights.of_state(0).panels),
        hidden_(panels_.columns()),
        first_(panels_.begin(task.panels.begin)),
        units_(std::min(panels_.begin(task.panels.end()), hidden_) - first_) {}

  void rnn() const {
    compute_gate(0, at_.h, f_[0]);
    for_rows([&](int64_t row) { std::copy_n(gate(0, row), units_, in(at_.next_h, row)); });
  }

  /// The gates are input, output, forget and candidate.
  void lstm() const {
    compute_peeping_gate(0);
    if (!op_.couples_gates) compute_peeping_gate(2);
    compute_gate(3, at_.h, f_[1]);
    for_rows([&](int64_t row) {
      float* c = in(at_.c, row);
      op_.couples_gates ? combine(Function::Sub, gate(3, row), c, gate(3, row))
                        : combine(Function::Mul, gate(2, row), c, c);
      combine(Function::Mul, gate(0, row), gate(3, row), gate(3, row));
      combine(Function::Add, gate(3, row), c, c);
      simd_.elementwise.apply_epilogue(1, units_, {c}, {f_[2]}, {gate(3, row)});
    });
    compute_peeping_gate(1);
    for_rows([&](int64_t row) {
      combine(Function::Mul, gate(1, row), gate(3, row), in(at_.next_h, row));
    });
  }

  /// The gates are update, reset and candidate.
  void gru_gates() const {
    compute_gate(0, at_.h, f_[0]);
    compute_gate(1, at_.h, f_[0]);
    if (op_.linear_before_reset) return;
    for_rows(
        [&](int64_t row) { combine(Function::Mul, gate(1, row), in(at_.h, row), in(at_.c, row)); });
  }

  /// Unless the reset comes late, this needs `gru_gates` done for all units.
  void gru_state() const {
    if (op_.linear_before_reset) {
      multiply_state(weights_.of_state(2, true), 2, at_.h, {});
    } else {
      compute_gate(2, at_.c, f_[1]);
    }
    for_rows([&](int64_t row) {
      float* candidate = gate(2, row);
      float* next = in(at_.next_h, row);
      if (op_.linear_before_reset) {
        combine(Function::Mul, gate(1, row), candidate, candidate);
        const simd::Source added{at_.from_input[row] + (2 * hidden_) + first_};
        simd_.elementwise.apply_epilogue(1, units_, {candidate}, {{}, added, clipping()},
                                         {candidate});
        simd_.elementwise.apply_epilogue(1, units_, {candidate}, {f_[1]}, {candidate});
      }
      combine(Function::Sub, in(at_.h, row), candidate, next);
      combine(Function::Mul, gate(0, row), next, next);
      combine(Function::Add, candidate, next, next);
    });
  }

 private:
  template <class Visit>
  void for_rows(const Visit& visit) const {
    for (int64_t row = task_.rows.begin; row < task_.rows.end(); ++row) visit(row);
  }

  float* in(simd::Sink rows, int64_t row) const { return rows[row] + first_; }
  float* gate(int64_t index, int64_t row) const { return in(at_.gates, row) + (index * hidden_); }

  void combine(Function operation, const float* a, const float* b, float* out) const {
    simd_.elementwise.apply(operation, units_, a, b, out);
  }

  Activation clipping() const {
    const auto limit = static_cast<float>(op_.clip);
    return {Function::Clamp, -limit, limit};
  }

  void multiply_state(const PackedMatrix& matrix, int64_t index, simd::Sink state,
                      const simd::Epilogue& epilogue) const {
    const int64_t row = task_.rows.begin;
    multiply(simd_, task_.rows.size, {state[row], state.stride}, matrix, task_.panels,
             {epilogue, at_.gates.from(row, index * hidden_)});
  }

  void compute_gate(int64_t index, simd::Sink state, const Activation& function) const {
    const int64_t row = task_.rows.begin;
    multiply_state(weights_.of_state(index), index, state,
                   {{}, at_.from_input.from(row, index * hidden_), clipping()});
    const simd::Sink sums{gate(index, row), at_.gates.stride};
    simd_.elementwise.apply_epilogue(task_.rows.size, units_, {sums.data, sums.stride}, {function},
                                     sums);
  }

  /// A gate of an LSTM, which sees the cell as it now is.
  void compute_peeping_gate(int64_t index) const {
    if (at_.peepholes == nullptr) return compute_gate(index, at_.h, f_[0]);
    multiply_state(weights_.of_state(index), index, at_.h,
                   {{}, at_.from_input.from(task_.rows.begin, index * hidden_)});
    for_rows([&](int64_t row) {
      float* const seen = in(at_.next_h, row);  // Free until the step ends.
      combine(Function::Mul, at_.peepholes + (index * hidden_) + first_, in(at_.c, row), seen);
      combine(Function::Add, gate(index, row), seen, seen);
      simd_.elementwise.apply_epilogue(1, units_, {seen}, {clipping(), {}, f_[0]},
                                       {gate(index, row)});
    });
  }

  const simd::Routines& simd_;
  const Recurrent& op_;
  const LayerWeights& weights_;
  const Activation* f_;
  const StepRows& at_;
  const Blocking::Task task_;
  const Panels panels_;
  const int64_t hidden_;
  const int64_t first_;
  const int64_t units_;
};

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
