#include "ops/reductions/weightless_normalization.h"

#include "ops/reductions/reduce.h"
#include "ops/rules.h"
#include "ops/shared_loops.h"

namespace ferrule::ops {

LpNormalization::LpNormalization(int64_t axis, int64_t p) : LaneOp(axis), p(p) {
  if (p != 1 && p != 2) invalid("attribute \"p\": expected 1 or 2, got {}", p);
}

void LpNormalization::rescale(std::span<double> lane) const {
  // The elements are brought near 1 first, so that no square overflows or vanishes.
  double most = 0;
  for (const double value : lane) most = std::max(most, std::abs(value));
  if (most > 0 && std::isfinite(most)) {
    for (double& value : lane) value = std::scalbn(value, -std::ilogb(most));
  }
  double sum = 0;
  for (const double value : lane) sum += p == 1 ? std::abs(value) : value * value;
  if (sum == 0) return;
  const double norm = p == 1 ? sum : std::sqrt(sum);
  for (double& value : lane) value /= norm;
}

Lrn::Lrn(const Attributes& attributes)
    : size(bounded(attributes, "size", 1)),
      alpha(attributes.get("alpha", 1e-4F) / static_cast<double>(size)),
      beta(attributes.get("beta", 0.75F)),
      bias(attributes.get("bias", 1.0F)) {}

DataType Lrn::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return common_type(inputs, Types::Float);
}

void Lrn::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_min_rank(inputs[0], 2, "input");
  outputs[0].shape = inputs[0]->shape;
}

void Lrn::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  const Lanes lanes(inputs[0].shape(), 1);
  map_lanes<double>(workers, lanes, inputs[0], lanes.length, outputs[0], 64,
                    [&](std::span<const double> x, std::span<double> y) {
                      for (int64_t c = 0; c < lanes.length; ++c) {
                        double sum = 0;
                        const int64_t last = std::min(c + (size / 2), lanes.length - 1);
                        for (int64_t i = std::max<int64_t>(c - ((size - 1) / 2), 0); i <= last; ++i)
                          sum += x[i] * x[i];
                        y[c] = x[c] / std::pow(bias + (alpha * sum), beta);
                      }
                    });
}

MeanVarianceNormalization::MeanVarianceNormalization(const Attributes& attributes)
    : epsilon(attributes.get("epsilon", 1e-9F)), axes_(attributes.find<Shape>("axes")) {}

DataType MeanVarianceNormalization::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return common_type(inputs, Types::Float);
}

void MeanVarianceNormalization::infer(InputFacts inputs, OutputFacts outputs) const {
  axes_for(inputs[0]->rank());
  outputs[0].shape = inputs[0]->shape;
}

void MeanVarianceNormalization::compute(Inputs inputs, Outputs outputs,
                                        const Workers& workers) const {
  Shape shape = inputs[0].shape();
  const AxisOrder axes = axes_for(shape.size());
  Tensor centered(DataType::Float64, shape);
  for (const std::size_t axis : axes) shape[axis] = 1;
  Tensor summary(DataType::Float64, shape);
  const double count = static_cast<double>(centered.size()) / static_cast<double>(summary.size());
  reduce(Reduce::Kind::Mean, inputs[0], axes, summary, workers);
  zip<double>(inputs[0], summary, centered, std::minus<>());
  reduce(Reduce::Kind::SumSquare, centered, axes, summary, workers);
  zip<double>(centered, summary, outputs[0],
              [&](double x, double squares) { return x / (std::sqrt(squares / count) + epsilon); });
}

AxisOrder MeanVarianceNormalization::axes_for(std::size_t rank) const {
  AxisOrder axes = axes_ && !axes_->empty() ? resolve_axes(*axes_, rank) : row_major(rank);
  if (!axes_) std::erase_if(axes, [](std::size_t axis) { return axis == 1 || axis > 3; });
  std::sort(axes.begin(), axes.end());
  return axes;
}

OpPtr make_lp_normalization(const Attributes& attributes) {
  return std::make_shared<LpNormalization>(attributes.get<int64_t>("axis", -1),
                                           attributes.get<int64_t>("p", 2));
}

OpPtr make_lrn(const Attributes& attributes) { return std::make_shared<Lrn>(attributes); }

OpPtr make_mean_variance_normalization(const Attributes& attributes) {
  return std::make_shared<MeanVarianceNormalization>(attributes);
}

}  // namespace ferrule::ops
