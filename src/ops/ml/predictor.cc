#include "ops/ml/predictor.h"

#include <limits>
#include <numbers>

#include "ops/loops.h"
#include "ops/ml/lookup.h"
#include "ops/movement/copies.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

/// How many numbers a batch holds: few enough to stay in the second cache.
constexpr int64_t kBatchElements = 32768;

/// Of a small model. Past a few dozen rows the true figure no longer changes how they are shared.
constexpr int64_t kLeastWorkPerRow = 512;

/// The normal distribution's quantile, by Newton's method on the logarithm of its lower tail.
double probit(double p) {
  const double tail = std::min(p, 1 - p);
  if (tail == 0.5) return 0;
  const double target = std::log(tail);
  double z = -std::sqrt(-2 * target);
  for (int step = 0; step < 6 && std::isfinite(z); ++step) {
    const double below = std::erfc(-z / std::numbers::sqrt2) / 2;
    const double density = std::exp(-z * z / 2) * std::numbers::inv_sqrtpi / std::numbers::sqrt2;
    z -= (std::log(below) - target) * below / density;
  }
  return p < 0.5 ? z : -z;
}

void softmax_of_scores(std::span<double> scores, bool keeps_zeros) {
  const auto counts = [&](double score) { return !(keeps_zeros && std::abs(score) <= 1e-7); };
  double largest = -std::numeric_limits<double>::infinity();
  for (const double score : scores) {
    if (counts(score)) largest = larger(largest, score);
  }
  double sum = 0;
  for (double& score : scores) sum += score = counts(score) ? std::exp(score - largest) : 0;
  if (sum == 0) return;
  for (double& score : scores) score /= sum;
}

void transform_scores(PostTransform transform, std::span<double> scores, std::size_t per_row) {
  switch (transform) {
    case PostTransform::None:
      return;
    case PostTransform::Logistic:
      for (double& score : scores) score = 1 / (1 + std::exp(-score));
      return;
    case PostTransform::Probit:
      for (double& score : scores) score = probit(score);
      return;
    case PostTransform::Softmax:
    case PostTransform::SoftmaxZero:
      for (std::size_t start = 0; start < scores.size(); start += per_row) {
        softmax_of_scores(scores.subspan(start, per_row), transform == PostTransform::SoftmaxZero);
      }
  }
}

}  // namespace

PostTransform named_post_transform(const Attributes& attributes) {
  return choice<PostTransform>(attributes, "post_transform",
                               {{"NONE", PostTransform::None},
                                {"SOFTMAX", PostTransform::Softmax},
                                {"LOGISTIC", PostTransform::Logistic},
                                {"SOFTMAX_ZERO", PostTransform::SoftmaxZero},
                                {"PROBIT", PostTransform::Probit}});
}

std::vector<double> real_list(const Attributes& attributes, std::string_view name) {
  const Tensor list = find_list(attributes, {format("{}_as_tensor", name), name});
  if (list.type() == DataType::String)
    invalid("attribute \"{}\": expected numbers, got strings", name);
  return widen<double>(list);
}

void expect_list_size(std::string_view name, std::size_t size, std::size_t expected) {
  if (size != expected)
    invalid("attribute \"{}\": expected {} elements, got {}", name, expected, size);
}

DataType expect_numbers(DataType type) {
  if (type == DataType::String) invalid("input: expected a numeric type, got string");
  return expect_type(type, Types::Number, "input");
}

Predictor::Predictor(PostTransform transform, Tensor labels)
    : transform_(transform), labels_(std::move(labels)) {}

DataType Predictor::output_type(InputTypes inputs, std::size_t index) const {
  expect_numbers(inputs[0]);
  return labels_ && index == 0 ? labels_.type() : DataType::Float32;
}

void Predictor::infer(InputFacts inputs, OutputFacts outputs) const {
  if (inputs[0]->rank() != 1) expect_rank(inputs[0], 2, "input");
  const Dims& x = inputs[0]->dims();
  if (x.back().is_constant()) check_features(x.back().value());
  const Dim rows = x.size() == 2 ? x[0] : 1;
  outputs.back().shape = Dims{rows, scores_per_row()};
  if (labels_) outputs[0].shape = Dims{rows};
}

void Predictor::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  constexpr int64_t kGroup = 16;  // Trees take their steps for so many rows side by side.
  const int64_t rows = outputs[0].shape()[0];
  const int64_t features = inputs[0].shape().back();
  const int64_t width = scores_per_row();
  const int64_t batch_rows = round_up(ceil_divide(kBatchElements, features + width), kGroup);
  std::vector<int64_t> classes(rows);
  const auto predict_groups = [&](int64_t begin, int64_t end) {
    const int64_t last = std::min(end * kGroup, rows);
    std::vector<double> x;
    std::vector<double> scores;
    for (int64_t row = begin * kGroup; row < last; row += batch_rows) {
      const int64_t count = std::min(batch_rows, last - row);
      x.resize(count * features);
      scores.assign(count * width, 0);
      load<double>(inputs[0], x, row * features);
      predict({count, features, x, scores, std::span(classes).subspan(row, count)});
      if (labels_ && outputs.size() == 1) continue;
      transform_scores(transform_, scores, width);
      store<double>(scores, outputs.back(), row * width);
    }
  };
  workers.share(ceil_divide(rows, kGroup), kGroup * kLeastWorkPerRow, predict_groups);
  if (labels_) take(labels_, 0, classes, outputs[0]);
}

void Predictor::choose_highest(const Batch& batch) {
  const int64_t width = std::ssize(batch.scores) / batch.rows;
  const auto rounded = [](double score) { return static_cast<float>(score); };
  for (int64_t row = 0; row < batch.rows; ++row) {
    const std::span<const double> scores = batch.scores.subspan(row * width, width);
    batch.classes[row] = std::ranges::max_element(scores, {}, rounded) - scores.begin();
  }
}

}  // namespace ferrule::ops
