#include "ops/training/optimizers.h"

#include "ops/rules.h"
#include "ops/shared_loops.h"

namespace ferrule::ops {
namespace {

/// (rate, step, n tensors, their n gradients, n of each state) to (n tensors, n of each state).
class Optimizer : public Op {
 public:
  Optimizer(const Attributes& attributes, std::size_t states)
      : states_(states), norm_coefficient_(attributes.get<float>("norm_coefficient", 0)) {}

  Arity arity() const final { return {4 + states_, Arity::kVariadic, Arity::kVariadic}; }

  DataType output_type(InputTypes inputs, std::size_t index) const final {
    expect_type(inputs[0], Types::Float, "R");
    expect_type(inputs[1], Types::Index, "T");
    const std::size_t count = tensor_count(inputs.size());
    if (index >= count * (1 + states_))
      invalid("expected {} outputs, got more", count * (1 + states_));
    expect_type(inputs[2 + count + (index % count)], Types::Float, "gradient");
    return expect_type(inputs[source(index, count)], Types::Float, "input");
  }

  void infer(InputFacts inputs, OutputFacts outputs) const final {
    expect_scalar(inputs[0], "R");
    expect_scalar(inputs[1], "T");
    const std::size_t count = tensor_count(inputs.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      Dims& shape = outputs[i].shape.emplace();
      for (std::size_t k = 2 + (i % count); k < inputs.size(); k += count) {
        shape = broadcast(shape, inputs[k]->dims());
      }
    }
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const final {
    const std::size_t count = tensor_count(inputs.size());
    for (std::size_t i = 0; i < std::min(count, outputs.size()); ++i) {
      std::vector<Tensor> tensors;
      for (std::size_t k = 2 + i; k < inputs.size(); k += count) {
        const Strided place = Strided::dense(inputs[k].shape()).broadcast(outputs[i].shape());
        tensors.push_back(arrange(inputs[k], place));
      }
      share_chunks(workers, std::ssize(outputs[i]), 16, [&](int64_t start, int64_t size) {
        std::array<std::array<double, kChunk>, kMostOperands> buffers;
        std::array<Values, kMostOperands> operands;
        for (std::size_t k = 0; k < tensors.size(); ++k) {
          operands[k] = std::span(buffers[k]).first(size);
          load<double>(tensors[k], operands[k], start);
        }
        const Values x = operands[0];
        const Values gradient = operands[1];
        for (std::size_t e = 0; e < x.size(); ++e) gradient[e] += norm_coefficient_ * x[e];
        update(scalar<double>(inputs[0]), scalar<double>(inputs[1]), x, gradient,
               std::span(operands).subspan(2));
        for (std::size_t k = i; k < outputs.size(); k += count) {
          store<double>(operands[(source(k, count) - 2) / count], outputs[k], start);
        }
      });
    }
  }

 protected:
  using Values = std::span<double>;

  /// The gradient includes the regularisation.
  virtual void update(double rate, double step, Values x, Values gradient,
                      std::span<Values> states) const = 0;

 private:
  static constexpr std::size_t kMostOperands = 4;  // A tensor, its gradient and two states.

  std::size_t tensor_count(std::size_t inputs) const {
    if ((inputs - 2) % (2 + states_) != 0) {
      invalid("expected R, T and {} inputs for each tensor, got {} inputs", 2 + states_, inputs);
    }
    return (inputs - 2) / (2 + states_);
  }

  /// The input of which an output is the new value.
  static std::size_t source(std::size_t output, std::size_t count) {
    return 2 + output + (output < count ? 0 : count);
  }

  std::size_t states_;
  double norm_coefficient_;
};

class Adagrad final : public Optimizer {
 public:
  explicit Adagrad(const Attributes& attributes)
      : Optimizer(attributes, 1),
        decay_(attributes.get<float>("decay_factor", 0)),
        epsilon_(attributes.get("epsilon", 1e-6F)) {}

  std::string_view name() const override { return "ai.onnx.preview.training.Adagrad"; }

 private:
  void update(double rate, double step, Values x, Values gradient,
              std::span<Values> states) const override {
    rate /= 1 + (step * decay_);
    for (std::size_t i = 0; i < x.size(); ++i) {
      const double squares = states[0][i] += gradient[i] * gradient[i];
      x[i] -= rate * gradient[i] / (std::sqrt(squares) + epsilon_);
    }
  }

  double decay_;
  double epsilon_;
};

class Adam final : public Optimizer {
 public:
  explicit Adam(const Attributes& attributes)
      : Optimizer(attributes, 2),
        alpha_(attributes.get("alpha", 0.9F)),
        beta_(attributes.get("beta", 0.999F)),
        epsilon_(attributes.get("epsilon", 1e-6F)),
        decay_(attributes.get<float>("norm_coefficient_post", 0)) {}

  std::string_view name() const override { return "ai.onnx.preview.training.Adam"; }

 private:
  void update(double rate, double step, Values x, Values gradient,
              std::span<Values> states) const override {
    if (step > 0) rate *= std::sqrt(1 - std::pow(beta_, step)) / (1 - std::pow(alpha_, step));
    for (std::size_t i = 0; i < x.size(); ++i) {
      double& mean = states[0][i];
      double& square = states[1][i];
      mean = (alpha_ * mean) + ((1 - alpha_) * gradient[i]);
      square = (beta_ * square) + ((1 - beta_) * gradient[i] * gradient[i]);
      x[i] = (1 - decay_) * (x[i] - (rate * mean / (std::sqrt(square) + epsilon_)));
    }
  }

  double alpha_;
  double beta_;
  double epsilon_;
  double decay_;
};

class Momentum final : public Optimizer {
 public:
  explicit Momentum(const Attributes& attributes)
      : Optimizer(attributes, 1),
        alpha_(attributes.require<float>("alpha")),
        beta_(attributes.require<float>("beta")),
        is_nesterov_(choice<bool>(attributes, "mode", {{"standard", false}, {"nesterov", true}})) {}

  std::string_view name() const override { return "ai.onnx.preview.training.Momentum"; }

 private:
  void update(double rate, double step, Values x, Values gradient,
              std::span<Values> states) const override {
    for (std::size_t i = 0; i < x.size(); ++i) {
      double& velocity = states[0][i];
      velocity = (alpha_ * velocity) + ((step > 0 ? beta_ : 1) * gradient[i]);
      x[i] -= rate * (is_nesterov_ ? gradient[i] + (alpha_ * velocity) : velocity);
    }
  }

  double alpha_;
  double beta_;
  bool is_nesterov_;
};

}  // namespace

OpPtr make_adagrad(const Attributes& attributes) { return std::make_shared<Adagrad>(attributes); }

OpPtr make_adam(const Attributes& attributes) { return std::make_shared<Adam>(attributes); }

OpPtr make_momentum(const Attributes& attributes) { return std::make_shared<Momentum>(attributes); }

}  // namespace ferrule::ops
