// LSTM, GRU and RNN. The inputs' share of the gates is one product for many steps. Each step then
// adds the state's share, and threads divide its hidden units or its sequences among them.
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

/// The packed weights of one direction.
class LayerWeights {
 public:
  LayerWeights(const Node& node, const Recurrent& op, int64_t direction, const Lowering& lowering)
      : hidden_(node.inputs[2]->data.shape()[2]),
        input_{{lowering.stream.simd, op.gates() * hidden_}, node.inputs[1]->data.shape()[2]},
        state_{{lowering.stream.simd, hidden_}, hidden_},
        input_weights_(packed(node.inputs[1], input_, op.directions(), lowering)),
        state_weights_(packed(node.inputs[2], state_, op.directions() * op.gates(), lowering)),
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
    const float* given = constant_floats(node.inputs[3]);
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
  /// All `count` transposed matrices in `weights`, each laid out as `like`.
  static Floats packed(const Value* weights, const PackedMatrix& like, int64_t count,
                       const Lowering& lowering) {
    const auto pack = [&](float* out) {
      for (int64_t i = 0; i < count; ++i) {
        const float* source = constant_floats(weights) + (i * like.panels.columns() * like.depth);
        for (int64_t panel = 0; panel < like.panels.count(); ++panel) {
          pack_panel(lowering.stream.simd, {source, 1, like.depth},
                     {like.panels, like.depth, out + (i * like.size())}, panel);
        }
      }
    };
    return Floats::shared(lowering.packed, weights, format("{} transposed", count),
                          count * like.size(), pack);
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
  simd::Sink c;  ///< An LSTM's cell, or what a GRU's candidate reads.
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
    for (int64_t index = 0; index < 4; ++index) compute_gate(index, at_.h, f_[index == 3 ? 1 : 0]);
    for_rows([&](int64_t row) {
      float* c = in(at_.c, row);
      combine(Function::Mul, gate(0, row), gate(3, row), gate(3, row));
      combine(Function::Mul, gate(2, row), c, c);
      combine(Function::Add, gate(3, row), c, c);
      simd_.elementwise.apply_epilogue(1, units_, {c}, {f_[2]}, {gate(3, row)});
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

class RecurrentKernel final : public Kernel {
 public:
  RecurrentKernel(const Node& node, std::vector<Activation> functions, const Lowering& lowering)
      : owner_(node.op), op_(*node.as<Recurrent>()), functions_(std::move(functions)) {
    for (int64_t d = 0; d < op_.directions(); ++d) weights_.emplace_back(node, op_, d, lowering);
  }

  std::string_view name() const override { return "recurrent"; }
  bool has_packed(std::size_t input) const override { return input >= 1 && input <= 3; }

  std::optional<AxisOrder> needs_copy(std::size_t /*input*/, const Strided& view) const override {
    return needs_rows(view);
  }

  double flop(const Call& call) const override {
    const int64_t depth = weights_[0].of_input().depth + weights_[0].of_state(0).depth;
    return 2.0 * static_cast<double>(element_count(call.outputs[0].shape)) *
           static_cast<double>(op_.gates() * depth);
  }

 private:
  /// One direction's rows in a state of the node, or null if it has no such operand.
  simd::Sink state_rows(const std::vector<Operand>& operands, std::size_t index, int64_t d) const {
    if (index >= operands.size() || !operands[index]) return {};
    const Operand& state = operands[index];
    return {state.first<float>() + (d * state.strides[op_.batch_first ? 1 : 0]),
            state.strides[op_.batch_first ? 0 : 1]};
  }

  void take_step(Stream& stream, int64_t d, const Blocking& blocking, const StepRows& rows) const {
    const Activation* functions = &functions_[d * std::ssize(functions_) / op_.directions()];
    const auto in_parts = [&](const auto& action) {
      stream.for_each(blocking.tasks(), 0, [&](int64_t index, float* /*scratch*/) {
        action(StepPart(stream.simd, op_, weights_[d], functions, rows, blocking.task(index)));
      });
    };
    const bool in_two_goes = op_.kind == Recurrent::Kind::Gru && !op_.linear_before_reset;
    if (in_two_goes) in_parts([](const StepPart& part) { part.gru_gates(); });
    in_parts([&](const StepPart& part) {
      if (op_.kind == Recurrent::Kind::Rnn) return part.rnn();
      if (op_.kind == Recurrent::Kind::Lstm) return part.lstm();
      if (!in_two_goes) part.gru_gates();
      part.gru_state();
    });
  }

  /// `x` is [step, sequence, input], and `y` [step, direction, sequence, unit]. A sequence that has
  /// ended goes through the steps too, and what comes of that is dropped.
  void run_direction(const Call& call, Stream& stream, int64_t d, const Operand& x,
                     const Operand& y, std::span<const int64_t> lengths) const {
    constexpr int64_t kProjectedRows = 10 * kWholeTiles;
    const int64_t batch = std::ssize(lengths);
    const int64_t steps = std::ranges::max(lengths);
    const int64_t hidden = y.shape[3];
    const int64_t width = skewed(op_.gates() * hidden);
    const int64_t unit_stride = skewed(hidden);
    const int64_t chunk = std::min(ceil_divide(kProjectedRows, batch), steps);
    float* free =
        stream.shared_scratch(checked_multiply(batch, ((chunk + 1) * width) + (3 * unit_stride)));
    const auto take = [&](int64_t stride, int64_t rows) {
      return simd::Sink{std::exchange(free, free + (stride * rows)), stride};
    };
    const simd::Sink projected = take(width, chunk * batch);
    StepRows rows{{},
                  take(width, batch),
                  take(unit_stride, batch),
                  take(unit_stride, batch),
                  take(unit_stride, batch)};
    const auto copy_row = [&](simd::Sink from, simd::Sink to, int64_t b) {
      if (to.data == nullptr) return;
      from.data != nullptr ? std::copy_n(from[b], hidden, to[b]) : std::fill_n(to[b], hidden, 0.0F);
    };
    const auto start = [&](int64_t b) {
      copy_row(state_rows(call.inputs, 5, d), rows.h, b);
      copy_row(state_rows(call.inputs, 6, d), rows.c, b);
    };
    const auto end = [&](int64_t b, simd::Sink h, simd::Sink c) {
      copy_row(h, state_rows(call.outputs, 1, d), b);
      copy_row(c, state_rows(call.outputs, 2, d), b);
    };
    for (int64_t b = 0; b < batch; ++b) {
      start(b);
      if (lengths[b] == 0) end(b, {}, {});
    }

    const bool backwards = op_.runs_backwards(d);
    const Blocking blocking(stream, 1, batch, rows_in_cache(hidden),
                            {weights_[d].of_state(0).panels, hidden});
    for (int64_t step = 0; step < steps; ++step) {
      const int64_t t = backwards ? steps - 1 - step : step;
      if (step % chunk == 0) {
        const int64_t count = std::min(chunk, steps - step);
        const Strided place{{count, batch, op_.gates() * hidden}, {batch * width, width, 1}};
        apply_weights(stream, {x.sliced(0, t, count, backwards ? -1 : 1), x.type, x.buffer},
                      weights_[d].of_input(),
                      {{}, {}, {place, x.type, reinterpret_cast<std::byte*>(projected.data)}});
      }
      rows.from_input = {projected[step % chunk * batch], width};
      take_step(stream, d, blocking, rows);
      std::swap(rows.h, rows.next_h);
      const simd::Sink out{y.first<float>() + (t * y.strides[0]) + (d * y.strides[1]),
                           y.strides[2]};
      for (int64_t b = 0; b < batch; ++b) {
        if (t < lengths[b]) copy_row(rows.h, out, b);
        if (backwards && t == lengths[b]) start(b);
        if (t < lengths[b] && t == (backwards ? 0 : lengths[b] - 1)) end(b, rows.h, rows.c);
      }
    }
  }

  void compute(const Call& call, Stream& stream) const override {
    const DenormalsFlushed flushed;
    Operand x = call.inputs[0];
    Operand y = call.outputs[0];
    if (op_.batch_first) {
      static_cast<Strided&>(x) = x.permuted({1, 0, 2});
      static_cast<Strided&>(y) = y.permuted({1, 2, 0, 3});
    }
    const std::vector<int64_t> lengths =
        Recurrent::lengths(runtime::to_tensor(call.inputs[4]), x.shape[1], x.shape[0]);
    if (std::ranges::min(lengths) < x.shape[0]) {
      std::fill_n(y.first<float>(), element_count(y.shape), 0.0F);
    }
    for (int64_t d = 0; d < op_.directions(); ++d) run_direction(call, stream, d, x, y, lengths);
  }

  OpPtr owner_;
  const Recurrent& op_;
  std::vector<Activation> functions_;
  std::vector<LayerWeights> weights_;
};

}  // namespace

KernelPtr lower_recurrent(const Node& node, const Lowering& lowering) {
  const auto* op = node.as<Recurrent>();
  if (op == nullptr || op->couples_gates || !has_constant_weights(node) ||
      (node.inputs[3] != nullptr && !node.inputs[3]->is_constant()) ||
      (op->kind == Recurrent::Kind::Lstm && node.inputs[7] != nullptr)) {
    return nullptr;
  }
  std::optional<std::vector<Activation>> functions = op->activations();
  if (!functions) return nullptr;
  return std::make_unique<RecurrentKernel>(node, *std::move(functions), lowering);
}

}  // namespace ferrule::cpu
