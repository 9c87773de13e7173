#include "ops/ml/features.h"

#include "ops/ml/lookup.h"
#include "ops/ml/predictor.h"
#include "ops/movement/copies.h"
#include "ops/rules.h"
#include "ops/shared_loops.h"

namespace ferrule::ops {
namespace {

/// Throws unless a list has one element, or one for each position along the last axis.
void expect_one_per_feature(const Fact& x, std::string_view name, int64_t size) {
  const Dim features = x.rank() > 0 ? x.dims().back() : 1;
  if (size != 1 && differs(features, size)) {
    invalid("expected {} features as \"{}\" has, got {}", size, name, to_string(x.dims()));
  }
}

/// A list with an element for each feature or one for all, repeated so that any chunk of the input
/// finds its elements in a row.
template <class T>
class PerFeature {
 public:
  explicit PerFeature(std::vector<T> values)
      : period_(std::ssize(values)), values_(std::move(values)) {
    values_.resize(period_ + kChunk);
    for (int64_t i = 0; i < kChunk; ++i) values_[period_ + i] = values_[i];
  }

  const T* from(int64_t start) const { return &values_[start % period_]; }

 private:
  int64_t period_;
  std::vector<T> values_;
};

class Scaler final : public Op {
 public:
  explicit Scaler(const Attributes& attributes)
      : offsets_(real_list(attributes, "offset")), scales_(real_list(attributes, "scale")) {
    if (offsets_.empty()) offsets_ = {0};
    if (scales_.empty()) scales_ = {1};
  }

  std::string_view name() const override { return "ai.onnx.ml.Scaler"; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_numbers(inputs[0]);
    return DataType::Float32;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_one_per_feature(*inputs[0], "offset", std::ssize(offsets_));
    expect_one_per_feature(*inputs[0], "scale", std::ssize(scales_));
    outputs[0].shape = inputs[0]->dims();
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    const PerFeature all_offsets(offsets_);
    const PerFeature all_scales(scales_);
    transform_chunks<double>(workers, inputs[0], outputs[0], 3,
                             [&](std::span<double> x, int64_t start) {
                               const double* offset = all_offsets.from(start);
                               const double* scale = all_scales.from(start);
                               for (double& value : x) value = (value - *offset++) * *scale++;
                             });
  }

 private:
  std::vector<double> offsets_;
  std::vector<double> scales_;
};

class Imputer final : public Op {
 public:
  explicit Imputer(const Attributes& attributes)
      : imputed_(require_list(attributes, {"imputed_value_floats", "imputed_value_int64s"})),
        replaced_float_(attributes.get<float>("replaced_value_float", 0)),
        replaced_integer_(attributes.get<int64_t>("replaced_value_int64", 0)) {}

  std::string_view name() const override { return "ai.onnx.ml.Imputer"; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_numbers(imputed_.type());
    return expect_type(expect_numbers(inputs[0]),
                       is_float(imputed_.type()) ? Types::Float : Types::Integer, "input");
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_one_per_feature(*inputs[0], "imputed_value", std::ssize(imputed_));
    outputs[0].shape = inputs[0]->dims();
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    if (inputs[0].type() == DataType::Float32 && is_float(imputed_.type())) {
      impute_floats(inputs[0].data<float>(), outputs[0].data<float>(), workers);
    } else if (is_float(imputed_.type())) {
      impute(inputs[0], replaced_float_, outputs[0], workers);
    } else {
      impute(inputs[0], replaced_integer_, outputs[0], workers);
    }
  }

 private:
  template <class T>
  static T either(T value, T replaced, T other) {
    const int is_missing = static_cast<int>(value == replaced) |
                           (static_cast<int>(is_nan(value)) & static_cast<int>(is_nan(replaced)));
    return is_missing != 0 ? other : value;
  }

  /// Which values are missing cannot be foreseen, so it takes whole chunks, which are vectorised.
  void impute_floats(std::span<const float> x, std::span<float> y, const Workers& workers) const {
    const std::vector<double> wide = widen<double>(imputed_);
    const PerFeature imputed(std::vector<float>(wide.begin(), wide.end()));
    const auto replaced = static_cast<float>(replaced_float_);
    share_chunks(workers, std::ssize(x), 1, [&](int64_t start, int64_t count) {
      std::array<float, kChunk> values{};
      std::copy_n(&x[start], count, values.begin());
      const float* const others = imputed.from(start);
      for (int64_t i = 0; i < kChunk; ++i) values[i] = either(values[i], replaced, others[i]);
      std::copy_n(values.begin(), count, &y[start]);
    });
  }

  template <class T>
  void impute(const Tensor& x, T replaced, Tensor& y, const Workers& workers) const {
    const PerFeature imputed(widen<T>(imputed_));
    transform_chunks<T>(workers, x, y, 3, [&](std::span<T> values, int64_t start) {
      const T* other = imputed.from(start);
      for (T& value : values) value = either(value, replaced, *other++);
    });
  }

  Tensor imputed_;
  double replaced_float_;
  int64_t replaced_integer_;
};

class Binarizer final : public Op {
 public:
  explicit Binarizer(const Attributes& attributes)
      : threshold_(attributes.get<float>("threshold", 0)) {}

  std::string_view name() const override { return "ai.onnx.ml.Binarizer"; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    return expect_numbers(inputs[0]);
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    outputs[0].shape = inputs[0]->dims();
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    transform_chunks<double>(workers, inputs[0], outputs[0], 3,
                             [&](std::span<double> x, int64_t /*start*/) {
                               for (double& value : x) value = static_cast<int>(value > threshold_);
                             });
  }

 private:
  double threshold_;
};

class Normalizer final : public Op {
 public:
  explicit Normalizer(const Attributes& attributes)
      : norm_(choice<Norm>(attributes, "norm",
                           {{"MAX", Norm::Max}, {"L1", Norm::L1}, {"L2", Norm::L2}})) {}

  std::string_view name() const override { return "ai.onnx.ml.Normalizer"; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_numbers(inputs[0]);
    return DataType::Float32;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    if (inputs[0]->rank() != 1) expect_rank(inputs[0], 2, "input");
    outputs[0].shape = inputs[0]->dims();
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    const Shape& shape = inputs[0].shape();
    transform_lanes<double>(workers, {shape, shape.size() - 1}, inputs[0], outputs[0], 8,
                            [&](std::span<double> row) {
                              const double divisor = norm_of(row);
                              if (divisor == 0) return;
                              for (double& value : row) value /= divisor;
                            });
  }

 private:
  enum class Norm : std::uint8_t { Max, L1, L2 };

  double norm_of(std::span<const double> row) const {
    double total = norm_ == Norm::Max ? row[0] : 0;
    for (const double x : row) {
      total =
          norm_ == Norm::Max ? larger(total, x) : total + (norm_ == Norm::L1 ? std::abs(x) : x * x);
    }
    return norm_ == Norm::L2 ? std::sqrt(total) : total;
  }

  Norm norm_;
};

/// (x, indices). One row comes out as a matrix, which is what converters expect.
class ArrayFeatureExtractor final : public Op {
 public:
  std::string_view name() const override { return "ai.onnx.ml.ArrayFeatureExtractor"; }
  Arity arity() const override { return {2}; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[1], Types::Index, "indices");
    return inputs[0];
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_min_rank(inputs[0], 1, "input");
    Dims& shape = outputs[0].shape.emplace(inputs[0]->rank() > 1 ? inputs[0]->dims() : Dims{1, 1});
    shape.back() = product(inputs[1]->dims());
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    const Shape indices = to_integers(inputs[1]);
    const int64_t features = inputs[0].shape().back();
    for (const int64_t index : indices) {
      if (index < 0 || index >= features)
        invalid("index {} is out of range for {} features", index, features);
    }
    const Tensor x = inputs[0].shape().size() > 1 ? inputs[0] : inputs[0].reshaped({1, features});
    take(x, x.shape().size() - 1, indices, outputs[0], workers);
  }
};

/// Each input is cut, or padded with zeros, to the width that is listed for it.
class FeatureVectorizer final : public Op {
 public:
  explicit FeatureVectorizer(const Attributes& attributes)
      : widths_(bounded_list(attributes, "inputdimensions", 0)) {}

  std::string_view name() const override { return "ai.onnx.ml.FeatureVectorizer"; }
  Arity arity() const override { return {1, Arity::kVariadic}; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    if (!widths_.empty()) expect_list_size("inputdimensions", widths_.size(), inputs.size());
    for (const DataType type : inputs) expect_numbers(type);
    return DataType::Float32;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    Dim rows = Dim::unknown();
    Dim width = 0;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      expect_min_rank(inputs[i], 1, "input");
      const std::span<const Dim> dims = inputs[i]->dims();
      const Dim own_rows = dims.size() > 1 ? dims[0] : 1;
      if (differs(rows, own_rows))
        invalid("input {}: expected {} rows, got {}", i, to_string(rows), to_string(dims));
      rows = merge(own_rows, rows);
      width =
          width + (widths_.empty() ? product(dims.subspan(dims.size() > 1 ? 1 : 0)) : widths_[i]);
    }
    outputs[0].shape = Dims{rows, width};
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    const Shape& shape = outputs[0].shape();
    workers.share(shape[0], 2 * shape[1], [&](int64_t begin, int64_t end) {
      int64_t start = 0;
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        const int64_t given = std::ssize(inputs[i]) / shape[0];
        std::vector<double> values(widths_.empty() ? given : widths_[i]);
        const auto taken = std::span(values).first(std::min<int64_t>(given, std::ssize(values)));
        for (int64_t row = begin; row < end; ++row) {
          load<double>(inputs[i], taken, row * given);
          store<double>(values, outputs[0], (row * shape[1]) + start);
        }
        start += std::ssize(values);
      }
    });
  }

 private:
  Shape widths_;
};

}  // namespace

OpPtr make_array_feature_extractor(const Attributes& /*attributes*/) {
  return std::make_shared<ArrayFeatureExtractor>();
}

OpPtr make_binarizer(const Attributes& attributes) {
  return std::make_shared<Binarizer>(attributes);
}

OpPtr make_feature_vectorizer(const Attributes& attributes) {
  return std::make_shared<FeatureVectorizer>(attributes);
}

OpPtr make_imputer(const Attributes& attributes) { return std::make_shared<Imputer>(attributes); }

OpPtr make_normalizer(const Attributes& attributes) {
  return std::make_shared<Normalizer>(attributes);
}

OpPtr make_scaler(const Attributes& attributes) { return std::make_shared<Scaler>(attributes); }

}  // namespace ferrule::ops
