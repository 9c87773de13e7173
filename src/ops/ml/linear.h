#pragma once

#include <optional>
#include <span>

#include "graph/op.h"
#include "ops/attributes.h"

// The linear models and support vector machines of ai.onnx.ml.
namespace ferrule::ops {

/// The terms of the scores `x weights' + intercepts`. They belong to an operator.
struct LinearTerms {
  std::span<const double> weights;  ///< [scores, features].
  std::span<const double> intercepts;
};

/// None unless it is a Predictor whose scores are just those, and that picks the highest.
std::optional<LinearTerms> linear_terms(const Op& op);

OpPtr make_linear_classifier(const Attributes& attributes);
OpPtr make_linear_regressor(const Attributes& attributes);
OpPtr make_svm_classifier(const Attributes& attributes);
OpPtr make_svm_regressor(const Attributes& attributes);

}  // namespace ferrule::ops
