#include "ops/ml/linear.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/ml/lookup.h"
#include "ops/ml/predictor.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

using Reals = std::span<const double>;

/// The sum of `term(a[i], b[i])`, in four chains that the processor can overlap.
template <class Term>
double sum_over_pairs(Reals a, const double* b, const Term& term) {
  std::array<double, 4> sums{};
  std::size_t i = 0;
  for (; i + 4 <= a.size(); i += 4) {
    sums = {sums[0] + term(a[i], b[i]), sums[1] + term(a[i + 1], b[i + 1]),
            sums[2] + term(a[i + 2], b[i + 2]), sums[3] + term(a[i + 3], b[i + 3])};
  }
  for (; i < a.size(); ++i) sums[0] += term(a[i], b[i]);
  return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

double inner_product(Reals a, const double* b) {
  return sum_over_pairs(a, b, [](double x, double y) { return x * y; });
}

/// The rows of an attribute that is a matrix. Each is as long as a row of the input.
class FeatureRows {
 public:
  FeatureRows(const Attributes& attributes, std::string_view name, int64_t count)
      : values_(real_list(attributes, name)), count_(count) {
    if (values_.empty() || std::ssize(values_) % count != 0) {
      invalid("attribute \"{}\": expected {} rows of one length, got {} elements", name, count,
              values_.size());
    }
    length_ = std::ssize(values_) / count;
  }

  int64_t count() const { return count_; }
  Reals values() const { return values_; }
  const double* operator[](int64_t row) const { return &values_[row * length_]; }

  void check_features(int64_t features) const {
    if (features != length_) invalid("expected {} features, got {}", length_, features);
  }

 private:
  std::vector<double> values_;
  int64_t count_;
  int64_t length_;
};

Tensor linear_labels(const Attributes& attributes) {
  return require_list(attributes, {"classlabels_strings", "classlabels_ints"});
}

/// Both linear operators, and a support vector machine that has no support vectors.
class LinearModel final : public Predictor {
 public:
  struct Form {
    std::string_view name;
    Tensor labels;
    int64_t scores;
    std::string_view intercepts;
  };

  LinearModel(const Attributes& attributes, const Form& form)
      : Predictor(named_post_transform(attributes), form.labels),
        name_(form.name),
        scores_(form.scores),
        is_transformed_(named_post_transform(attributes) != PostTransform::None),
        intercepts_(real_list(attributes, form.intercepts)),
        weights_(attributes, "coefficients", has_one_margin(form) ? 1 : scores_) {
    // One `rho` serves every class.
    if (intercepts_.empty() || (form.intercepts == "rho" && intercepts_.size() == 1)) {
      intercepts_ = std::vector(weights_.count(), intercepts_.empty() ? 0 : intercepts_[0]);
    }
    expect_list_size(form.intercepts, intercepts_.size(), weights_.count());
  }

  std::string_view name() const override { return name_; }

  std::optional<LinearTerms> terms() const {
    if (weights_.count() != scores_) return std::nullopt;
    return LinearTerms{weights_.values(), intercepts_};
  }

 private:
  /// Whether two classes share one row of coefficients, which speaks for the second.
  bool has_one_margin(const Form& form) const {
    return class_count() == 2 && form.intercepts != "rho" && intercepts_.size() == 1;
  }

  void check_features(int64_t features) const override { weights_.check_features(features); }
  int64_t scores_per_row() const override { return scores_; }

  void predict(const Batch& batch) const override {
    for (int64_t row = 0; row < batch.rows; ++row) {
      const Reals x = batch.x.subspan(row * batch.features, batch.features);
      double* scores = &batch.scores[row * scores_];
      for (int64_t i = 0; i < weights_.count(); ++i)
        scores[i] = inner_product(x, weights_[i]) + intercepts_[i];
      if (weights_.count() < scores_) {
        scores[1] = scores[0];
        scores[0] = -scores[1];
      }
    }
    if (class_count() > 0) choose_highest(batch);
    if (weights_.count() == scores_ || is_transformed_) return;
    // Without a transform, the first of two scores is what the second leaves of 1.
    for (int64_t row = 0; row < batch.rows; ++row) batch.scores[row * scores_] += 1;
  }

  std::string_view name_;
  int64_t scores_;
  bool is_transformed_;
  std::vector<double> intercepts_;
  FeatureRows weights_;
};

/// Support vectors, and the kernel that compares a row with them.
class SupportVectors : public FeatureRows {
 public:
  enum class Kind : std::uint8_t { Linear, Polynomial, Radial, Sigmoid };

  static Kind named_kind(const Attributes& attributes) {
    return choice<Kind>(attributes, "kernel_type",
                        {{"LINEAR", Kind::Linear},
                         {"POLY", Kind::Polynomial},
                         {"RBF", Kind::Radial},
                         {"SIGMOID", Kind::Sigmoid}});
  }

  SupportVectors(const Attributes& attributes, std::string_view name, int64_t count, Kind kind)
      : FeatureRows(attributes, name, count), kind_(kind) {
    const std::vector<double> parameters = real_list(attributes, "kernel_params");
    if (parameters.empty()) return;
    expect_list_size("kernel_params", parameters.size(), 3);
    gamma_ = parameters[0];
    offset_ = parameters[1];
    degree_ = parameters[2];
  }

  void compare(Reals x, std::span<double> results) const {
    for (int64_t i = 0; i < count(); ++i) results[i] = kernel(x, (*this)[i]);
  }

 private:
  double kernel(Reals x, const double* vector) const {
    if (kind_ == Kind::Radial) {
      const auto squared_distance = [](double a, double b) { return (a - b) * (a - b); };
      return std::exp(-gamma_ * sum_over_pairs(x, vector, squared_distance));
    }
    const double product = inner_product(x, vector);
    if (kind_ == Kind::Linear) return product;
    const double scaled = (gamma_ * product) + offset_;
    return kind_ == Kind::Sigmoid ? std::tanh(scaled) : std::pow(scaled, degree_);
  }

  Kind kind_;
  double gamma_ = 0;
  double offset_ = 0;
  double degree_ = 0;
};

class SvmRegressor final : public Predictor {
 public:
  /// Without support vectors, the coefficients are those of the features.
  SvmRegressor(const Attributes& attributes, int64_t count)
      : Predictor(named_post_transform(attributes), {}),
        vectors_(count > 0
                     ? SupportVectors(attributes, "support_vectors", count,
                                      SupportVectors::named_kind(attributes))
                     : SupportVectors(attributes, "coefficients", 1, SupportVectors::Kind::Linear)),
        coefficients_(count > 0 ? real_list(attributes, "coefficients") : std::vector{1.0}),
        rho_(real_list(attributes, "rho")),
        is_one_class_(flag(attributes, "one_class")) {
    expect_list_size("coefficients", coefficients_.size(), vectors_.count());
    expect_list_size("rho", rho_.size(), 1);
  }

  std::string_view name() const override { return "ai.onnx.ml.SVMRegressor"; }

 private:
  void check_features(int64_t features) const override { vectors_.check_features(features); }
  int64_t scores_per_row() const override { return 1; }

  void predict(const Batch& batch) const override {
    std::vector<double> kernels(vectors_.count());
    for (int64_t row = 0; row < batch.rows; ++row) {
      vectors_.compare(batch.x.subspan(row * batch.features, batch.features), kernels);
      const double score = inner_product(kernels, coefficients_.data()) + rho_[0];
      batch.scores[row] = !is_one_class_ ? score : score > 0 ? 1 : -1;
    }
  }

  SupportVectors vectors_;
  std::vector<double> coefficients_;
  std::vector<double> rho_;
  bool is_one_class_;
};

/// The probabilities of the classes, from `wins[i * n + j]`, the chance of class i against class
/// j, which is 0 for i = j. This is the second method of Wu, Lin and Weng: it minimises p'Qp by
/// coordinates. It stops where LIBSVM does, so that it gives what the trained model gave.
void couple_pairs(Reals wins, std::span<double> p) {
  const std::size_t n = p.size();
  std::vector<double> q(n * n);
  for (std::size_t i = 0; i < n; ++i) {
    for (std::size_t j = 0; j < n; ++j) {
      const double loss = wins[(j * n) + i];
      q[(i * n) + i] += loss * loss;
      q[(i * n) + j] -= loss * wins[(i * n) + j];
    }
  }
  std::ranges::fill(p, 1 / static_cast<double>(n));
  const double tolerance = 0.005 / static_cast<double>(n);
  std::vector<double> qp(n);
  for (std::size_t round = 0; round < std::max<std::size_t>(100, n); ++round) {
    for (std::size_t i = 0; i < n; ++i) qp[i] = inner_product(p, &q[i * n]);
    const double level = inner_product(p, qp.data());
    if (std::ranges::all_of(qp, [&](double x) { return std::abs(x - level) < tolerance; })) return;
    for (std::size_t i = 0; i < n; ++i) {
      const double change = (inner_product(p, qp.data()) - qp[i]) / q[(i * n) + i];
      p[i] += change;
      for (std::size_t j = 0; j < n; ++j) {
        p[j] /= 1 + change;
        qp[j] = (qp[j] + (change * q[(i * n) + j])) / (1 + change);
      }
    }
    if (std::isnan(level)) return;
  }
}

/// Each pair of classes has a margin, whose sign is a vote. The scores are the margins, or the
/// probabilities that follow from them.
class SvmClassifier final : public Predictor {
 public:
  /// `starts` has the first support vector of each class, and then their number.
  SvmClassifier(const Attributes& attributes, Shape starts)
      : Predictor(named_post_transform(attributes), linear_labels(attributes)),
        starts_(std::move(starts)),
        vectors_(attributes, "support_vectors", starts_.back(),
                 SupportVectors::named_kind(attributes)),
        coefficients_(real_list(attributes, "coefficients")),
        rho_(real_list(attributes, "rho")),
        slopes_(real_list(attributes, "prob_a")),
        offsets_(real_list(attributes, "prob_b")) {
    const int64_t classes = class_count();
    if (classes < 2) invalid("expected at least two classes, got {}", classes);
    expect_list_size("vectors_per_class", starts_.size() - 1, classes);
    expect_list_size("coefficients", coefficients_.size(),
                     checked_multiply(classes - 1, vectors_.count()));
    expect_list_size("rho", rho_.size(), checked_multiply(classes, classes - 1) / 2);
    if (!slopes_.empty()) expect_list_size("prob_a", slopes_.size(), rho_.size());
    expect_list_size("prob_b", offsets_.size(), slopes_.size());
  }

  std::string_view name() const override { return "ai.onnx.ml.SVMClassifier"; }

 private:
  void check_features(int64_t features) const override { vectors_.check_features(features); }

  int64_t scores_per_row() const override {
    return slopes_.empty() ? std::max<int64_t>(class_count(), std::ssize(rho_)) : class_count();
  }

  /// What the support vectors of class `own` add to the margin between it and `other`.
  double share(Reals kernels, int64_t own, int64_t other) const {
    const int64_t row = other < own ? other : other - 1;
    return inner_product(kernels.subspan(starts_[own], starts_[own + 1] - starts_[own]),
                         coefficients_.data() + (row * vectors_.count()) + starts_[own]);
  }

  void predict(const Batch& batch) const override {
    const int64_t n = class_count();
    std::vector<double> kernels(vectors_.count());
    std::vector<double> wins(slopes_.empty() ? 0 : n * n);
    std::vector<int64_t> votes;
    for (int64_t row = 0; row < batch.rows; ++row) {
      const std::span<double> scores =
          batch.scores.subspan(row * scores_per_row(), scores_per_row());
      vectors_.compare(batch.x.subspan(row * batch.features, batch.features), kernels);
      votes.assign(n, 0);
      for (int64_t i = 0, pair = 0; i < n; ++i) {
        for (int64_t j = i + 1; j < n; ++j, ++pair) {
          const double margin = share(kernels, i, j) + share(kernels, j, i) + rho_[pair];
          ++votes[margin > 0 ? i : j];
          if (!wins.empty()) {
            const double chance = 1 / (1 + std::exp((margin * slopes_[pair]) + offsets_[pair]));
            wins[(i * n) + j] = std::clamp(chance, 1e-7, 1 - 1e-7);
            wins[(j * n) + i] = 1 - wins[(i * n) + j];
          } else if (n == 2) {
            scores[0] = -margin;
            scores[1] = margin;
          } else {
            scores[pair] = margin;
          }
        }
      }
      if (!wins.empty()) couple_pairs(wins, scores);
      batch.classes[row] = std::ranges::max_element(votes) - votes.begin();
    }
  }

  Shape starts_;
  SupportVectors vectors_;
  std::vector<double> coefficients_;
  std::vector<double> rho_;
  std::vector<double> slopes_;
  std::vector<double> offsets_;
};

OpPtr linear_classifier(std::string_view name, const Attributes& attributes,
                        std::string_view intercepts) {
  const Tensor labels = linear_labels(attributes);
  return std::make_shared<LinearModel>(
      attributes, LinearModel::Form{name, labels, std::ssize(labels), intercepts});
}

}  // namespace

std::optional<LinearTerms> linear_terms(const Op& op) {
  const auto* model = dynamic_cast<const LinearModel*>(&op);
  return model != nullptr ? model->terms() : std::nullopt;
}

OpPtr make_linear_classifier(const Attributes& attributes) {
  return linear_classifier("ai.onnx.ml.LinearClassifier", attributes, "intercepts");
}

OpPtr make_linear_regressor(const Attributes& attributes) {
  const int64_t targets = bounded(attributes, "targets", 1, 1);
  return std::make_shared<LinearModel>(
      attributes, LinearModel::Form{"ai.onnx.ml.LinearRegressor", {}, targets, "intercepts"});
}

OpPtr make_svm_classifier(const Attributes& attributes) {
  Shape starts{0};
  for (const int64_t count : bounded_list(attributes, "vectors_per_class", 0)) {
    starts.push_back(checked_add(starts.back(), count));
  }
  if (starts.back() == 0) return linear_classifier("ai.onnx.ml.SVMClassifier", attributes, "rho");
  return std::make_shared<SvmClassifier>(attributes, std::move(starts));
}

OpPtr make_svm_regressor(const Attributes& attributes) {
  return std::make_shared<SvmRegressor>(attributes, bounded(attributes, "n_supports", 0, 0));
}

}  // namespace ferrule::ops
