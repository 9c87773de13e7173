#pragma once

#include <span>
#include <vector>

#include "graph/op.h"
#include "ops/attributes.h"

// What the classifiers and regressors of ai.onnx.ml share.
namespace ferrule::ops {

/// What becomes of a row's scores. The values are those of TreeEnsemble's attribute.
enum class PostTransform : std::uint8_t { None, Softmax, Logistic, SoftmaxZero, Probit };

PostTransform named_post_transform(const Attributes& attributes);

/// A list of numbers that may also come as the tensor `name_as_tensor`. Empty if it is not there.
std::vector<double> real_list(const Attributes& attributes, std::string_view name);

/// Throws unless a list of an attribute has the size that the others call for.
void expect_list_size(std::string_view name, std::size_t size, std::size_t expected);

/// Returns `type`. Throws unless it is a tensor of numbers.
DataType expect_numbers(DataType type);

/// Takes [rows, features] or one row, and gives [rows, scores]. A classifier gives each row's label
/// ahead of that.
class Predictor : public Op {
 public:
  Arity arity() const final { return {1, 1, labels_ ? 2U : 1U}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override;
  void infer(InputFacts inputs, OutputFacts outputs) const final;
  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const final;

  PostTransform transform() const { return transform_; }
  const Tensor& labels() const { return labels_; }

 protected:
  /// Some rows of the input, and where their results go.
  struct Batch {
    int64_t rows;
    int64_t features;
    std::span<const double> x;
    std::span<double> scores;    ///< Before the transform.
    std::span<int64_t> classes;  ///< A classifier's choices, as indices of the labels.
  };

  /// A regressor has no labels.
  Predictor(PostTransform transform, Tensor labels);

  /// Throws unless the model can take rows of so many features.
  virtual void check_features(int64_t features) const = 0;

  virtual int64_t scores_per_row() const = 0;
  virtual void predict(const Batch& batch) const = 0;

  int64_t class_count() const { return std::ssize(labels_); }

  /// Gives each row the first of the classes with its highest score, as float32 holds it.
  static void choose_highest(const Batch& batch);

 private:
  PostTransform transform_;
  Tensor labels_;
};

}  // namespace ferrule::ops
