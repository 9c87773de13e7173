#include "ops/reductions/statistics.h"

#include "graph/evaluate.h"
#include "ops/loops.h"
#include "ops/reductions/reduce.h"
#include "ops/reductions/softmax.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

/// An operator on one tensor of floats.
class FloatOp : public Op {
 public:
  DataType output_type(InputTypes inputs, std::size_t /*index*/) const final {
    return common_type(inputs, Types::Float);
  }
};

class Lrn final : public FloatOp {
 public:
  explicit Lrn(const Attributes& attributes)
      : size_(bounded(attributes, "size", 1)),
        alpha_(attributes.get("alpha", 1e-4F) / static_cast<double>(size_)),
        beta_(attributes.get("beta", 0.75F)),
        bias_(attributes.get("bias", 1.0F)) {}

  std::string_view name() const override { return "LRN"; }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_min_rank(inputs[0], 2, "input");
    outputs[0].shape = inputs[0]->shape;
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    std::vector<double> x;
    Lanes(inputs[0].shape(), 1)
        .transform<double>(inputs[0], outputs[0], [&](std::span<double> lane) {
          x.assign(lane.begin(), lane.end());
          for (int64_t c = 0; c < std::ssize(x); ++c) {
            double sum = 0;
            const int64_t last = std::min<int64_t>(c + (size_ / 2), std::ssize(x) - 1);
            for (int64_t i = std::max<int64_t>(c - ((size_ - 1) / 2), 0); i <= last; ++i)
              sum += x[i] * x[i];
            lane[c] /= std::pow(bias_ + (alpha_ * sum), beta_);
          }
        });
  }

 private:
  int64_t size_;
  double alpha_;
  double beta_;
  double bias_;
};

/// `(x - mean) / (deviation + epsilon)`. The default axes are those of 0, 2 and 3 that x has, and
/// an empty list means all.
class MeanVarianceNormalization final : public FloatOp {
 public:
  explicit MeanVarianceNormalization(const Attributes& attributes)
      : axes_(attributes.find<Shape>("axes")), epsilon_(attributes.get("epsilon", 1e-9F)) {}

  std::string_view name() const override { return "MeanVarianceNormalization"; }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    axes_for(inputs[0]->rank());
    outputs[0].shape = inputs[0]->shape;
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    Shape shape = inputs[0].shape();
    AxisOrder axes = axes_for(shape.size());
    std::sort(axes.begin(), axes.end());
    Tensor centered(DataType::Float64, shape);
    for (const std::size_t axis : axes) shape[axis] = 1;
    Tensor summary(DataType::Float64, shape);
    const double count = static_cast<double>(centered.size()) / static_cast<double>(summary.size());
    reduce(Reduce::Kind::Mean, inputs[0], axes, summary);
    zip<double>(inputs[0], summary, centered, std::minus<>());
    reduce(Reduce::Kind::SumSquare, centered, axes, summary);
    zip<double>(centered, summary, outputs[0], [&](double x, double squares) {
      return x / (std::sqrt(squares / count) + epsilon_);
    });
  }

 private:
  AxisOrder axes_for(std::size_t rank) const {
    if (axes_ && !axes_->empty()) return resolve_axes(*axes_, rank);
    AxisOrder axes = row_major(rank);
    if (!axes_) std::erase_if(axes, [](std::size_t axis) { return axis == 1 || axis > 3; });
    return axes;
  }

  std::optional<Shape> axes_;
  double epsilon_;
};

class GlobalLpPool final : public FloatOp {
 public:
  explicit GlobalLpPool(int64_t p) : p_(static_cast<double>(p)) {}

  std::string_view name() const override { return "GlobalLpPool"; }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_min_rank(inputs[0], 2, "input");
    Dims& shape = outputs[0].shape.emplace(inputs[0]->dims());
    std::fill(shape.begin() + 2, shape.end(), 1);
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    std::vector<double> y(outputs[0].size());
    std::vector<double> plane(inputs[0].size() / y.size());
    for (int64_t i = 0; i < std::ssize(y); ++i) {
      load<double>(inputs[0], plane, i * std::ssize(plane));
      for (const double x : plane) y[i] += std::pow(std::abs(x), p_);
      y[i] = std::pow(y[i], 1 / p_);
    }
    store<double>(y, outputs[0]);
  }

 private:
  double p_;
};

class LogCumSumExp final : public LaneOp {
 public:
  using LaneOp::LaneOp;
  std::string_view name() const override { return "LogCumSumExp"; }

 private:
  void rescale(std::span<double> lane) const override {
    for (std::size_t i = 1; i < lane.size(); ++i) {
      const double top = larger(lane[i - 1], lane[i]);
      lane[i] =
          std::isfinite(top) ? top + std::log1p(std::exp(-std::abs(lane[i] - lane[i - 1]))) : top;
    }
  }
};

class Det final : public FloatOp {
 public:
  std::string_view name() const override { return "Det"; }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_min_rank(inputs[0], 2, "input");
    const Dims& x = inputs[0]->dims();
    if (differs(x.end()[-2], x.back()))
      invalid("input: expected square matrices, got {}", to_string(x));
    outputs[0].shape.emplace(x.begin(), x.end() - 2);
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    const int64_t n = inputs[0].shape().back();
    std::vector<double> x = widen<double>(inputs[0]);
    std::vector<double> y(outputs[0].size());
    for (int64_t i = 0; i < std::ssize(y); ++i) y[i] = eliminate(x.data() + (i * n * n), n);
    store<double>(y, outputs[0]);
  }

 private:
  /// The product of the pivots, each the largest that its column has left.
  static double eliminate(double* matrix, int64_t n) {
    double result = 1;
    for (int64_t k = 0; k < n; ++k) {
      double* top = matrix + (k * n);
      double* best = top;
      for (double* row = top; row != matrix + (n * n); row += n) {
        if (std::abs(row[k]) > std::abs(best[k]) || std::isnan(row[k])) best = row;
      }
      if (best != top) std::swap_ranges(top, top + n, best);
      result *= best != top ? -top[k] : top[k];
      if (top[k] == 0) continue;
      for (double* row = top + n; row != matrix + (n * n); row += n) {
        const double factor = row[k] / top[k];
        for (int64_t j = k + 1; j < n; ++j) row[j] -= factor * top[j];
      }
    }
    return result;
  }
};

/// (scores [N, C, ...], labels [N, ...], weights [C]?) to (loss, log_probabilities?).
class Loss final : public Op {
 public:
  Loss(bool takes_softmax, const Attributes& attributes)
      : takes_softmax_(takes_softmax),
        ignored_(attributes.find<int64_t>("ignore_index")),
        reduction_(choice<Reduction>(
            attributes, "reduction",
            {{"mean", Reduction::Mean}, {"sum", Reduction::Sum}, {"none", Reduction::None}})) {}

  std::string_view name() const override {
    return takes_softmax_ ? "SoftmaxCrossEntropyLoss" : "NegativeLogLikelihoodLoss";
  }

  Arity arity() const override { return {2, 3, takes_softmax_ ? 2U : 1U}; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[1], Types::Index, "labels");
    return common_type(std::array{inputs[0], inputs[2]}, Types::Float);
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_min_rank(inputs[0], 2, "input");
    Dims shape = inputs[0]->dims();
    outputs.back().shape = shape;
    expect_shape(inputs[2], {shape[1]}, "weights");
    shape.erase(shape.begin() + 1);
    expect_shape(inputs[1], shape, "labels");
    outputs[0].shape = reduction_ == Reduction::None ? shape : Dims{};
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    Tensor logs(DataType::Float64, inputs[0].shape());
    convert(inputs[0], logs);
    if (takes_softmax_) logs = evaluate(LogSoftmax(1), {logs})[0];
    if (outputs.size() > 1) convert(logs, outputs[1]);
    const Lanes lanes(logs.shape(), 1);
    const std::vector<int64_t> labels = to_integers(inputs[1]);
    const std::vector<double> weights = widen<double>(inputs[2]);
    std::vector<double> losses(labels.size());
    double sum = 0;
    double total_weight = 0;
    for (int64_t at = 0; at < std::ssize(labels); ++at) {
      const int64_t label = labels[at];
      if (label == ignored_) continue;
      if (label < 0 || label >= lanes.length) {
        invalid("label {} is out of range for {} classes", label, lanes.length);
      }
      const double weight = inputs[2] ? weights[label] : 1;
      const int64_t plane = (at / lanes.inner * lanes.length) + label;
      losses[at] = -weight * logs.data<double>()[(plane * lanes.inner) + (at % lanes.inner)];
      sum += losses[at];
      total_weight += weight;
    }
    if (reduction_ != Reduction::None)
      losses.assign(1, reduction_ == Reduction::Mean && !labels.empty() ? sum / total_weight : sum);
    store<double>(losses, outputs[0]);
  }

 private:
  enum class Reduction : std::uint8_t { Mean, Sum, None };

  bool takes_softmax_;
  std::optional<int64_t> ignored_;
  Reduction reduction_;
};

}  // namespace

OpPtr make_det(const Attributes& /*attributes*/) { return std::make_shared<Det>(); }

OpPtr make_global_lp_pool(const Attributes& attributes) {
  return std::make_shared<GlobalLpPool>(bounded(attributes, "p", 1, 2));
}

OpPtr make_log_cum_sum_exp(const Attributes& attributes) {
  return std::make_shared<LogCumSumExp>(attributes.get<int64_t>("axis", 0));
}

OpPtr make_lrn(const Attributes& attributes) { return std::make_shared<Lrn>(attributes); }

OpPtr make_mean_variance_normalization(const Attributes& attributes) {
  return std::make_shared<MeanVarianceNormalization>(attributes);
}

OpPtr make_negative_log_likelihood_loss(const Attributes& attributes) {
  return std::make_shared<Loss>(false, attributes);
}

OpPtr make_softmax_cross_entropy_loss(const Attributes& attributes) {
  return std::make_shared<Loss>(true, attributes);
}

}  // namespace ferrule::ops
