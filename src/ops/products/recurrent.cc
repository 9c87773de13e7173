#include "ops/products/recurrent.h"

#include <limits>

#include "ops/loops.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

/// An activation that a layer may name, with the defaults of the parameters that it takes.
struct GateFunction {
  double operator()(double x) const { return apply(x, alpha, beta); }

  std::string_view name;
  double (*apply)(double x, double alpha, double beta);
  int parameters = 0;
  double alpha = 1;
  double beta = 0;
};

constexpr auto kGateFunctions = std::to_array<GateFunction>({
    {"Affine", [](double x, double a, double b) { return (a * x) + b; }, 2},
    {"Elu", [](double x, double a, double) { return x < 0 ? a * std::expm1(x) : x; }, 1},
    {"HardSigmoid", [](double x, double a, double b) { return std::clamp((a * x) + b, 0.0, 1.0); },
     2, 0.2, 0.5},
    {"LeakyRelu", [](double x, double a, double) { return x < 0 ? a * x : x; }, 1, 0.01},
    {"Relu", [](double x, double, double) { return x < 0 ? 0 : x; }},
    {"ScaledTanh", [](double x, double a, double b) { return a * std::tanh(b * x); }, 2, 1, 1},
    {"Sigmoid", [](double x, double, double) { return 1 / (1 + std::exp(-x)); }},
    {"Softplus", [](double x, double,
                    double) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }},
    {"Softsign", [](double x, double, double) { return x / (1 + std::abs(x)); }},
    {"Tanh", [](double x, double, double) { return std::tanh(x); }},
    {"ThresholdedRelu", [](double x, double a, double) { return x <= a ? 0 : x; }, 1},
});

/// Exporters differ in how they capitalise the names.
GateFunction find_function(std::string_view name) {
  const auto same_letter = [](char a, char b) { return (a | ' ') == (b | ' '); };
  for (const GateFunction& function : kGateFunctions) {
    if (std::ranges::equal(name, function.name, same_letter)) return function;
  }
  invalid("attribute \"activations\": expected names such as Sigmoid, Tanh or Relu, got \"{}\"",
          name);
}

/// `y = matrix x + bias`, for a matrix with a row for each element of y.
void project(const double* matrix, std::span<const double> x, const double* bias,
             std::span<double> y) {
  for (double& result : y) {
    result = *bias++ + dot(matrix, x);
    matrix += x.size();
  }
}

/// `count` elements, which are zeros for an omitted input.
std::vector<double> widened_part(const Tensor& tensor, int64_t index, int64_t count) {
  std::vector<double> values(count);
  if (tensor) load<double>(tensor, values, index * count);
  return values;
}

class RecurrentLayer final : public Recurrent {
 public:
  RecurrentLayer(Kind kind, const Attributes& attributes, const std::vector<std::string>& usual)
      : Recurrent(kind, attributes), hidden_(bounded(attributes, "hidden_size", 0, 0)) {
    read_functions(attributes, usual);
  }

  std::optional<std::vector<Activation>> activations() const override {
    std::vector<Activation> all;
    for (const GateFunction& function : functions_) {
      const auto alpha = static_cast<float>(function.alpha);
      const auto beta = static_cast<float>(function.beta);
      if (function.name == "Sigmoid") all.push_back({Function::Sigmoid});
      if (function.name == "Tanh") all.push_back({Function::Tanh});
      if (function.name == "Relu") all.push_back({Function::Clamp, 0, INFINITY});
      if (function.name == "LeakyRelu") all.push_back({Function::LeakyRelu, alpha});
      if (function.name == "HardSigmoid") all.push_back({Function::HardSigmoid, alpha, beta});
    }
    return all.size() == functions_.size() ? std::optional(all) : std::nullopt;
  }

  std::string_view name() const override {
    if (kind == Kind::Lstm) return "LSTM";
    return kind == Kind::Gru ? "GRU" : "RNN";
  }

  Arity arity() const override { return kind == Kind::Lstm ? Arity{3, 8, 3} : Arity{3, 6, 2}; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[4], Types::Index, "sequence_lens");
    for (const DataType type : inputs.subspan(5))
      common_type(std::array{inputs[0], type}, Types::Float);
    return common_type(inputs.first(4), Types::Float);
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_rank(inputs[0], 3, "input");
    expect_rank(inputs[2], 3, "R");
    const Dims& x = inputs[0]->dims();
    const Dim steps = x[batch_first ? 1 : 0];
    const Dim batch = x[batch_first ? 0 : 1];
    const Dim hidden = hidden_ > 0 ? hidden_ : inputs[2]->dims()[2];
    const Dim rows = hidden * gates();
    const Dims state =
        batch_first ? Dims{batch, directions(), hidden} : Dims{directions(), batch, hidden};
    expect_shape(inputs[1], {directions(), rows, x[2]}, "W");
    expect_shape(inputs[2], {directions(), rows, hidden}, "R");
    expect_shape(inputs[3], {directions(), rows * 2}, "B");
    expect_shape(inputs[4], {batch}, "sequence_lens");
    expect_shape(inputs[5], state, "initial_h");
    if (kind == Kind::Lstm) {
      expect_shape(inputs[6], state, "initial_c");
      expect_shape(inputs[7], {directions(), hidden * 3}, "P");
    }
    for (Fact& output : outputs) output.shape = state;
    outputs[0].shape = batch_first ? Dims{batch, steps, directions(), hidden}
                                   : Dims{steps, directions(), batch, hidden};
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    const int64_t steps = inputs[0].shape()[batch_first ? 1 : 0];
    const int64_t batch = inputs[0].shape()[batch_first ? 0 : 1];
    const std::vector<int64_t> lengths = Recurrent::lengths(inputs[4], batch, steps);
    for (Tensor& output : outputs) std::ranges::fill(output.bytes(), std::byte{0});
    for (int64_t d = 0; d < directions(); ++d) run(d, steps, lengths, inputs, outputs);
  }

 private:
  /// One direction's weights, and the state of one sequence.
  struct Cell {
    std::span<const GateFunction> functions;
    std::vector<double> r;
    std::vector<double> bias;
    std::vector<double> peepholes;
    std::vector<double> from_input;  ///< Per gate, the input's share with its bias.
    std::vector<double> from_state;
    std::vector<double> h;
    std::vector<double> c;
  };

  double clipped(double x) const { return std::clamp(x, -clip, clip); }

  void read_functions(const Attributes& attributes, const std::vector<std::string>& usual) {
    const auto names = attributes.get("activations", std::vector<std::string>{});
    const auto alphas = attributes.get("activation_alpha", std::vector<float>{});
    const auto betas = attributes.get("activation_beta", std::vector<float>{});
    const std::size_t count = usual.size() * directions();
    // An RNN may list those of both directions whichever it has.
    if (!names.empty() && names.size() != count && !(kind == Kind::Rnn && names.size() == 2)) {
      invalid("attribute \"activations\": expected {} names, got {}", count, names.size());
    }
    auto alpha = alphas.begin();
    auto beta = betas.begin();
    for (std::size_t i = 0; i < count; ++i) {
      GateFunction& function = functions_.emplace_back(
          find_function(names.empty() ? usual[i % usual.size()] : names[i]));
      if (function.parameters > 0 && alpha != alphas.end()) function.alpha = *alpha++;
      if (function.parameters > 1 && beta != betas.end()) function.beta = *beta++;
    }
  }

  void run(int64_t d, int64_t steps, std::span<const int64_t> lengths, Inputs inputs,
           Outputs outputs) const {
    const int64_t batch = std::ssize(lengths);
    const int64_t hidden = inputs[2].shape()[2];
    const int64_t rows = gates() * hidden;
    const bool is_lstm = kind == Kind::Lstm;
    const std::size_t count = functions_.size() / directions();
    std::vector<double> x(inputs[0].shape()[2]);
    const std::vector<double> w = widened_part(inputs[1], d, rows * std::ssize(x));
    Cell cell{std::span(functions_).subspan(d * count, count),
              widened_part(inputs[2], d, rows * hidden),
              widened_part(inputs[3], d, 2 * rows),
              widened_part(is_lstm ? inputs[7] : Tensor(), d, 3 * hidden),
              std::vector<double>(rows),
              std::vector<double>(rows)};
    for (int64_t b = 0; b < batch; ++b) {
      if (lengths[b] == 0) continue;
      const int64_t state = batch_first ? (b * directions()) + d : (d * batch) + b;
      cell.h = widened_part(inputs[5], state, hidden);
      cell.c = widened_part(is_lstm ? inputs[6] : Tensor(), state, hidden);
      for (int64_t step = 0; step < lengths[b]; ++step) {
        const int64_t t = runs_backwards(d) ? lengths[b] - 1 - step : step;
        const int64_t source = batch_first ? (b * steps) + t : (t * batch) + b;
        load<double>(inputs[0], x, source * std::ssize(x));
        project(w.data(), x, cell.bias.data(), cell.from_input);
        advance(cell);
        const int64_t target =
            batch_first ? (source * directions()) + d : (t * directions() * batch) + state;
        store<double>(cell.h, outputs[0], target * hidden);
      }
      if (outputs.size() > 1) store<double>(cell.h, outputs[1], state * hidden);
      if (outputs.size() > 2) store<double>(cell.c, outputs[2], state * hidden);
    }
  }

  void advance(Cell& cell) const {
    const std::size_t n = cell.h.size();
    const std::span<const GateFunction> f = cell.functions;
    const auto recur = [&](std::span<const double> h, std::size_t first, std::size_t count) {
      project(&cell.r[first * n * n], h, &cell.bias[(gates() + first) * n],
              std::span(cell.from_state).subspan(first * n, count * n));
    };
    const auto gate = [&](std::size_t index, std::size_t i, double peephole = 0) {
      return clipped(cell.from_input[(index * n) + i] + cell.from_state[(index * n) + i] +
                     peephole);
    };
    if (kind == Kind::Rnn) {
      recur(cell.h, 0, 1);
      for (std::size_t i = 0; i < n; ++i) cell.h[i] = f[0](gate(0, i));
    } else if (kind == Kind::Gru) {
      // The gates are update, reset and candidate. `c` holds what the last one reads.
      recur(cell.h, 0, 2);
      for (std::size_t i = 0; i < n; ++i)
        cell.c[i] = cell.h[i] * (linear_before_reset ? 1 : f[0](gate(1, i)));
      recur(cell.c, 2, 1);
      for (std::size_t i = 0; i < n; ++i) {
        if (linear_before_reset) cell.from_state[(2 * n) + i] *= f[0](gate(1, i));
        const double update = f[0](gate(0, i));
        cell.h[i] = ((1 - update) * f[1](gate(2, i))) + (update * cell.h[i]);
      }
    } else {
      // The gates are input, output, forget and candidate.
      recur(cell.h, 0, 4);
      for (std::size_t i = 0; i < n; ++i) {
        double& c = cell.c[i];
        const auto peeping = [&](std::size_t index) {
          return f[0](gate(index, i, cell.peepholes[(index * n) + i] * c));
        };
        const double input = peeping(0);
        c = ((couples_gates ? 1 - input : peeping(2)) * c) + (input * f[1](gate(3, i)));
        cell.h[i] = peeping(1) * f[2](c);
      }
    }
  }

  int64_t hidden_;
  std::vector<GateFunction> functions_;
};

OpPtr make_layer(Recurrent::Kind kind, const Attributes& attributes,
                 const std::vector<std::string>& usual) {
  return std::make_shared<RecurrentLayer>(kind, attributes, usual);
}

}  // namespace

Recurrent::Recurrent(Kind kind, const Attributes& attributes)
    : kind(kind),
      direction(choice<Direction>(attributes, "direction",
                                  {{"forward", Direction::Forward},
                                   {"reverse", Direction::Reverse},
                                   {"bidirectional", Direction::Both}})),
      clip(attributes.get("clip", std::numeric_limits<float>::infinity())),
      batch_first(flag(attributes, "layout")),
      couples_gates(flag(attributes, "input_forget")),
      linear_before_reset(flag(attributes, "linear_before_reset")) {
  if (!(clip > 0)) invalid("attribute \"clip\": expected a positive number, got {}", clip);
}

std::vector<int64_t> Recurrent::lengths(const Tensor& given, int64_t batch, int64_t steps) {
  std::vector<int64_t> lengths = given ? to_integers(given) : std::vector<int64_t>(batch, steps);
  for (const int64_t length : lengths) {
    if (length < 0 || length > steps)
      invalid("sequence_lens: expected 0 to {}, got {}", steps, length);
  }
  return lengths;
}

OpPtr make_gru(const Attributes& attributes) {
  return make_layer(Recurrent::Kind::Gru, attributes, {"Sigmoid", "Tanh"});
}

OpPtr make_lstm(const Attributes& attributes) {
  return make_layer(Recurrent::Kind::Lstm, attributes, {"Sigmoid", "Tanh", "Tanh"});
}

OpPtr make_rnn(const Attributes& attributes) {
  return make_layer(Recurrent::Kind::Rnn, attributes, {"Tanh"});
}

}  // namespace ferrule::ops
