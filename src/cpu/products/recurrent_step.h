#pragma once

#include <algorithm>

#include "cpu/products/matrix.h"
#include "cpu/products/recurrent_weights.h"
#include "cpu/simd/elementwise.h"

// The arithmetic of one step of an LSTM, a GRU or an RNN.
namespace ferrule::cpu {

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
  StepPart(const simd::Routines& simd, const ops::Recurrent& op, const LayerWeights& weights,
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
  const ops::Recurrent& op_;
  const LayerWeights& weights_;
  const Activation* f_;
  const StepRows& at_;
  const Blocking::Task task_;
  const Panels panels_;
  const int64_t hidden_;
  const int64_t first_;
  const int64_t units_;
};

}  // namespace ferrule::cpu
