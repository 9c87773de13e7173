#include "ops/reductions/normalization.h"

#include "ops/loops.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

struct Moments {
  double mean = 0;
  double variance = 0;

  /// In two passes, so that a large mean does not swamp the variance. Unless `centered`, the mean
  /// counts as zero.
  static Moments of(std::span<const double> row, bool centered = true) {
    const auto count = static_cast<double>(row.size());
    double sum = 0;
    for (const double value : row) sum += value;
    const double mean = centered ? sum / count : 0;
    double squares = 0;
    for (const double value : row) squares += (value - mean) * (value - mean);
    return {mean, squares / count};
  }

  double inverse_deviation(float epsilon) const { return 1 / std::sqrt(variance + epsilon); }
};

/// A tensor with zero mean and unit variance in each of its equal rows.
struct Standardized {
  Standardized(const Workers& workers, const Tensor& x, int64_t rows, float epsilon,
               bool centered = true)
      : values(Tensor::uninitialized(DataType::Float64, x.shape())),
        means(rows),
        inverse_deviations(rows) {
    const int64_t length = std::ssize(x) / rows;
    workers.share(rows, 8 * length, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const std::span<double> row = values.data<double>().subspan(i * length, length);
        load<double>(x, row, i * length);
        const Moments moments = Moments::of(row, centered);
        const double factor = moments.inverse_deviation(epsilon);
        for (double& value : row) value = (value - moments.mean) * factor;
        means[i] = moments.mean;
        inverse_deviations[i] = factor;
      }
    });
  }

  /// `y = values * scale + bias`, where those broadcast and the bias may be omitted.
  void finish(const Tensor& scale, const Tensor& bias, Tensor& y) {
    zip<double>(values, scale, bias ? values : y, std::multiplies<>());
    if (bias) zip<double>(values, bias, y, std::plus<>());
  }

  Tensor values;
  std::vector<double> means;
  std::vector<double> inverse_deviations;
};

DataType float_inputs(InputTypes inputs) {
  for (const DataType type : inputs) expect_type(type, Types::Float, "input");
  return inputs[0];
}

/// Standardizes each of `groups` runs of channels in each item of the batch. The scale and the bias
/// divide the channels evenly among their elements.
void normalize_groups(Inputs inputs, int64_t groups, float epsilon, Tensor& y,
                      const Workers& workers) {
  const Tensor& x = inputs[0];
  const int64_t batch = x.shape()[0];
  const int64_t parameters = std::ssize(inputs[1]);
  const Shape shape{batch, parameters, std::ssize(x) / (batch * parameters)};
  Tensor result = y.reshaped(shape);
  Standardized(workers, x.reshaped(shape), batch * groups, epsilon)
      .finish(inputs[1].reshaped({parameters, 1}), inputs[2].reshaped({parameters, 1}), result);
}

void check_batch_operands(InputFacts inputs) {
  expect_min_rank(inputs[0], 1, "input");
  const Dims channels{inputs[0]->rank() > 1 ? inputs[0]->dims()[1] : 1};
  expect_shape(inputs[1], channels, "scale");
  expect_shape(inputs[2], channels, "bias");
  expect_shape(inputs[3], channels, "mean");
  expect_shape(inputs[4], channels, "variance");
}

/// x as [N, C, the rest].
Lanes channels_of(const Tensor& x) {
  return {x.shape(), 1, std::min<std::size_t>(x.shape().size(), 2)};
}

/// BatchNormalization with these moments for each channel.
void normalize_channels(Inputs inputs, std::span<const Moments> moments, float epsilon, Tensor& y) {
  if (y.size() == 0) return;
  const std::vector<double> scale = widen<double>(inputs[1]);
  const std::vector<double> bias = widen<double>(inputs[2]);
  const Lanes lanes = channels_of(y);
  std::vector<double> plane(lanes.inner);
  for (int64_t i = 0; i < lanes.outer * lanes.length; ++i) {
    const int64_t c = i % lanes.length;
    const double factor = scale[c] * moments[c].inverse_deviation(epsilon);
    load<double>(inputs[0], plane, i * lanes.inner);
    for (double& value : plane) value = ((value - moments[c].mean) * factor) + bias[c];
    store<double>(plane, y, i * lanes.inner);
  }
}

/// BatchNormalization by the batch's own moments, to (y, running mean?, running variance?). It is a
/// class apart, so that no pass takes it for a fixed scale and shift.
class TrainingBatchNormalization final : public Op {
 public:
  TrainingBatchNormalization(float epsilon, float momentum)
      : epsilon_(epsilon), momentum_(momentum) {}

  std::string_view name() const override { return "BatchNormalization"; }
  Arity arity() const override { return {5, 5, 3}; }

  DataType output_type(InputTypes inputs, std::size_t index) const override {
    float_inputs(inputs);
    return inputs[index == 0 ? 0 : 2 + index];
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    check_batch_operands(inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i)
      outputs[i].shape = inputs[i == 0 ? 0 : 2 + i]->shape;
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    const Lanes lanes = channels_of(inputs[0]);
    const Strided by_channel =
        Strided::dense({lanes.outer, lanes.length, lanes.inner}).permuted({1, 0, 2});
    const std::vector<double> values = widen<double>(arrange(inputs[0], by_channel));
    const int64_t count = lanes.outer * lanes.inner;
    std::vector<Moments> moments;
    for (int64_t c = 0; c < lanes.length; ++c)
      moments.push_back(Moments::of(std::span(values).subspan(c * count, count)));
    normalize_channels(inputs, moments, epsilon_, outputs[0]);
    for (std::size_t i = 1; i < outputs.size(); ++i) {
      auto current = moments.begin();
      map<double>(inputs[2 + i], outputs[i], [&](double running) {
        const Moments& batch = *current++;
        return (running * momentum_) + ((i == 1 ? batch.mean : batch.variance) * (1.0 - momentum_));
      });
    }
  }

 private:
  float epsilon_;
  float momentum_;
};

int64_t rows_before(const Tensor& x, int64_t axis) {
  return Lanes(x.shape(), resolve_axis(axis, x.shape().size())).outer;
}

float epsilon_of(const Attributes& attributes) { return attributes.get("epsilon", 1e-5F); }

}  // namespace

DataType BatchNormalization::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return float_inputs(inputs);
}

void BatchNormalization::infer(InputFacts inputs, OutputFacts outputs) const {
  check_batch_operands(inputs);
  outputs[0].shape = inputs[0]->shape;
}

void BatchNormalization::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  const std::vector<double> means = widen<double>(inputs[3]);
  const std::vector<double> variances = widen<double>(inputs[4]);
  std::vector<Moments> moments(means.size());
  for (std::size_t c = 0; c < moments.size(); ++c) moments[c] = {means[c], variances[c]};
  normalize_channels(inputs, moments, epsilon, outputs[0]);
}

DataType LayerNormalization::output_type(InputTypes inputs, std::size_t index) const {
  const DataType type = common_type(inputs, Types::Float);
  return index == 0 ? type : stash_type;
}

void LayerNormalization::infer(InputFacts inputs, OutputFacts outputs) const {
  const Dims& x = inputs[0]->dims();
  const auto first = static_cast<std::ptrdiff_t>(resolve_axis(axis, x.size()));
  expect_broadcasts_to(inputs[1], x, "scale");
  expect_broadcasts_to(inputs[2], x, "bias");
  outputs[0].shape = x;
  for (Fact& statistic : outputs.subspan(1)) {
    Dims& shape = statistic.shape.emplace(x);
    std::fill(shape.begin() + first, shape.end(), 1);
  }
}

void LayerNormalization::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  Standardized rows(workers, inputs[0], rows_before(inputs[0], axis), epsilon);
  rows.finish(inputs[1], inputs[2], outputs[0]);
  if (outputs.size() > 1) store<double>(rows.means, outputs[1]);
  if (outputs.size() > 2) store<double>(rows.inverse_deviations, outputs[2]);
}

DataType RMSNormalization::output_type(InputTypes inputs, std::size_t /*index*/) const {
  float_inputs(inputs);
  return inputs[1];
}

void RMSNormalization::infer(InputFacts inputs, OutputFacts outputs) const {
  resolve_axis(axis, inputs[0]->rank());
  expect_broadcasts_to(inputs[1], inputs[0]->dims(), "scale");
  outputs[0].shape = inputs[0]->shape;
}

void RMSNormalization::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  Standardized(workers, inputs[0], rows_before(inputs[0], axis), epsilon, false)
      .finish(inputs[1], {}, outputs[0]);
}

DataType InstanceNormalization::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return common_type(inputs, Types::Float);
}

void InstanceNormalization::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_min_rank(inputs[0], 2, "input");
  expect_shape(inputs[1], {inputs[0]->dims()[1]}, "scale");
  expect_shape(inputs[2], {inputs[0]->dims()[1]}, "bias");
  outputs[0].shape = inputs[0]->shape;
}

void InstanceNormalization::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  normalize_groups(inputs, inputs[0].shape()[1], epsilon, outputs[0], workers);
}

DataType GroupNormalization::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return common_type(inputs, Types::Float);
}

void GroupNormalization::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_min_rank(inputs[0], 2, "input");
  const Dim& channels = inputs[0]->dims()[1];
  if (channels.is_constant() && channels.value() % groups != 0)
    invalid("{} channels do not divide into {} groups", channels.value(), groups);
  expect_shape(inputs[1], {per_group ? groups : channels}, "scale");
  expect_shape(inputs[2], {per_group ? groups : channels}, "bias");
  outputs[0].shape = inputs[0]->shape;
}

void GroupNormalization::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  normalize_groups(inputs, groups, epsilon, outputs[0], workers);
}

OpPtr make_batch_normalization(const Attributes& attributes) {
  if (!flag(attributes, "training_mode"))
    return std::make_shared<BatchNormalization>(epsilon_of(attributes));
  return std::make_shared<TrainingBatchNormalization>(epsilon_of(attributes),
                                                      attributes.get("momentum", 0.9F));
}

OpPtr make_group_normalization(const Attributes& attributes) {
  return std::make_shared<GroupNormalization>(bounded(attributes, "num_groups", 1),
                                              epsilon_of(attributes), attributes.opset < 21);
}

OpPtr make_instance_normalization(const Attributes& attributes) {
  return std::make_shared<InstanceNormalization>(epsilon_of(attributes));
}

OpPtr make_layer_normalization(const Attributes& attributes) {
  const DataType stash_type = to_data_type(attributes.get<int64_t>("stash_type", 1));
  return std::make_shared<LayerNormalization>(attributes.get<int64_t>("axis", -1),
                                              epsilon_of(attributes),
                                              expect_type(stash_type, Types::Float, "stash_type"));
}

OpPtr make_rms_normalization(const Attributes& attributes) {
  return std::make_shared<RMSNormalization>(attributes.get<int64_t>("axis", -1),
                                            epsilon_of(attributes));
}

}  // namespace ferrule::ops
