#include "ops/ml/categories.h"

#include <cstring>
#include <numeric>

#include "base/spans.h"
#include "graph/evaluate.h"
#include "ops/elementwise/cast.h"
#include "ops/ml/lookup.h"
#include "ops/ml/predictor.h"
#include "ops/movement/concat.h"
#include "ops/rules.h"
#include "ops/shared_loops.h"

namespace ferrule::ops {
namespace {

Tensor cast_list(const Tensor& list, DataType type) {
  if (list.type() == type) return list;
  return evaluate(*make_cast({{{"to", static_cast<int64_t>(type)}}}), {list})[0];
}

/// Replaces keys with their values, and anything else with a default.
class Dictionary {
 public:
  Dictionary(const Attributes& attributes, const Tensor& keys, const Tensor& values)
      : keys_(keys),
        values_(evaluate(Concat(0), {values, default_of(attributes, values.type())})[0]) {
    if (keys.size() != values.size()) {
      invalid("expected a value for each of {} keys, got {}", keys.size(), values.size());
    }
  }

  const Lookup& keys() const { return keys_; }
  DataType value_type() const { return values_.type(); }

  void apply(const Tensor& x, Tensor& y, const Workers& workers) const {
    const std::byte* const values = values_.bytes().data();
    std::byte* const results = y.bytes().data();
    const int64_t work = x.type() == DataType::String ? 64 : 8;
    share_chunks(workers, std::ssize(x), work, [&](int64_t start, int64_t count) {
      std::array<int64_t, kChunk> positions;
      keys_.find(x, start, std::span(positions).first(count));
      with_element_size(y.type(), [&](auto size) {
        std::byte* to = results + (start * size);
        for (const int64_t position : std::span(positions).first(count)) {
          std::memcpy(to, values + (position * size), size);
          to += size;
        }
      });
    });
  }

 private:
  static Tensor default_of(const Attributes& attributes, DataType type) {
    if (const Tensor given = find_list(attributes, {"default_tensor"})) {
      expect_list_size("default_tensor", given.size(), 1);
      return cast_list(given, type);
    }
    if (type == DataType::String) {
      return Tensor::from<std::string>({1},
                                       {attributes.get<std::string>("default_string", "_Unused")});
    }
    return cast_list(
        is_float(type) ? Tensor::from<float>({1}, {attributes.get("default_float", -0.0F)})
                       : Tensor::from<int64_t>({1}, {attributes.get<int64_t>("default_int64", -1)}),
        type);
  }

  Lookup keys_;
  Tensor values_;  // The default is the last.
};

/// LabelEncoder and CategoryMapper. Where there are two dictionaries, the input's type chooses.
class Translate final : public Op {
 public:
  Translate(std::string_view name, std::vector<Dictionary> dictionaries)
      : name_(name), dictionaries_(std::move(dictionaries)) {}

  std::string_view name() const override { return name_; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    const Dictionary& chosen = dictionary_for(inputs[0]);
    chosen.keys().expect_comparable(inputs[0]);
    if (!is_float(chosen.keys().type()) && is_float(inputs[0])) {
      invalid("expected integers like the keys, got {}", type_name(inputs[0]));
    }
    return chosen.value_type();
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    outputs[0].shape = inputs[0]->dims();
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    dictionary_for(inputs[0].type()).apply(inputs[0], outputs[0], workers);
  }

 private:
  const Dictionary& dictionary_for(DataType type) const {
    return type == DataType::String ? dictionaries_.front() : dictionaries_.back();
  }

  std::string_view name_;
  std::vector<Dictionary> dictionaries_;
};

OpPtr translate_both_ways(std::string_view name, const Attributes& attributes,
                          const Tensor& strings, const Tensor& integers) {
  return std::make_shared<Translate>(
      name,
      std::vector<Dictionary>{{attributes, strings, integers}, {attributes, integers, strings}});
}

class OneHotEncoder final : public Op {
 public:
  explicit OneHotEncoder(const Attributes& attributes)
      : categories_(require_list(attributes, {"cats_strings", "cats_int64s"})),
        allows_unknown_(flag(attributes, "zeros", true)) {}

  std::string_view name() const override { return "ai.onnx.ml.OneHotEncoder"; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    categories_.expect_comparable(inputs[0]);
    return DataType::Float32;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    outputs[0].shape.emplace(inputs[0]->dims()).emplace_back(categories_.size());
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    const Tensor& x = inputs[0];
    const int64_t width = categories_.size();
    share_chunks(workers, std::ssize(x), 8 + (width / 2), [&](int64_t start, int64_t count) {
      float* const y = &outputs[0].data<float>()[start * width];
      std::memset(y, 0, count * width * sizeof(float));
      std::array<int64_t, kChunk> positions;
      std::array<double, kChunk> reals{};
      categories_.find(x, start, std::span(positions).first(count));
      if (is_float(x.type())) load<double>(x, std::span(reals).first(count), start);
      for (int64_t i = 0; i < count; ++i) {
        if (positions[i] < width && !std::isnan(reals[i])) {
          y[(i * width) + positions[i]] = 1;
        } else if (!allows_unknown_) {
          invalid("element {} is none of the {} categories", start + i, width);
        }
      }
    });
  }

 private:
  Lookup categories_;
  bool allows_unknown_;
};

/// A row of zeros or empty strings, with `values` at those of their `positions` that it has.
Tensor spread_over_row(const Tensor& values, const Shape& positions, int64_t width) {
  Tensor row(values.type(), {1, width});
  const std::size_t size = element_size(values.type());
  for (std::size_t i = 0; i < positions.size(); ++i) {
    if (positions[i] >= width) continue;
    copy_range(values.bytes().subspan(i * size, size), &row.bytes()[positions[i] * size]);
  }
  return values.type() == DataType::String ? row.clone() : row;
}

DataType expect_map(DataType type) {
  if (!is_map(type)) invalid("expected a map, got {}", describe(type));
  return type;
}

/// Keys that the vocabulary lacks are ignored.
class DictVectorizer final : public EagerOp {
 public:
  explicit DictVectorizer(const Attributes& attributes)
      : vocabulary_(require_list(attributes, {"string_vocabulary", "int64_vocabulary"})) {}

  std::string_view name() const override { return "ai.onnx.ml.DictVectorizer"; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    vocabulary_.expect_comparable(key_type(expect_map(inputs[0])));
    return item_type(inputs[0]);
  }

  void infer(InputFacts /*inputs*/, OutputFacts outputs) const override {
    outputs[0].shape = Dims{1, vocabulary_.size()};
  }

  std::vector<Tensor> run(Inputs inputs, std::size_t /*outputs*/,
                          const Workers& /*workers*/) const override {
    const Inputs map = inputs[0].items();
    return {spread_over_row(map[1], vocabulary_.find(map[0]), vocabulary_.size())};
  }

 private:
  Lookup vocabulary_;
};

class CastMap final : public EagerOp {
 public:
  explicit CastMap(const Attributes& attributes)
      : type_(choice<DataType>(attributes, "cast_to",
                               {{"TO_FLOAT", DataType::Float32},
                                {"TO_STRING", DataType::String},
                                {"TO_INT64", DataType::Int64}})) {
    if (choice<bool>(attributes, "map_form", {{"DENSE", false}, {"SPARSE", true}})) {
      sparse_width_ = bounded(attributes, "max_map", 1, 1);
    }
  }

  std::string_view name() const override { return "ai.onnx.ml.CastMap"; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(key_type(expect_map(inputs[0])), Types::Index, "keys");
    return type_;
  }

  void infer(InputFacts /*inputs*/, OutputFacts outputs) const override {
    outputs[0].shape = Dims{1, sparse_width_ ? *sparse_width_ : Dim::unknown()};
  }

  std::vector<Tensor> run(Inputs inputs, std::size_t /*outputs*/,
                          const Workers& /*workers*/) const override {
    const Inputs map = inputs[0].items();
    Shape keys = to_integers(map[0]);
    if (sparse_width_) {
      for (const int64_t key : keys) {
        if (key < 0 || key >= *sparse_width_)
          invalid("expected keys from 0 to {}, got {}", *sparse_width_ - 1, key);
      }
    } else {
      std::ranges::sort(keys);
      keys = Lookup(Tensor::from({std::ssize(keys)}, keys)).find(map[0]);
    }
    return {
        spread_over_row(cast_list(map[1], type_), keys, sparse_width_.value_or(std::ssize(keys)))};
  }

 private:
  DataType type_;
  std::optional<int64_t> sparse_width_;
};

class ZipMap final : public EagerOp {
 public:
  explicit ZipMap(const Attributes& attributes)
      : keys_(require_list(attributes, {"classlabels_strings", "classlabels_int64s"})) {}

  std::string_view name() const override { return "ai.onnx.ml.ZipMap"; }
  bool shares_memory() const override { return false; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    if (inputs[0] != DataType::Float32) invalid("expected float32, got {}", describe(inputs[0]));
    return sequence_of(map_of(keys_.type(), DataType::Float32));
  }

  void infer(InputFacts inputs, OutputFacts /*outputs*/) const override {
    const Dim width = std::ssize(keys_);
    expect_shape(inputs[0], inputs[0]->rank() == 1 ? Dims{width} : Dims{Dim::unknown(), width},
                 "input");
  }

  std::vector<Tensor> run(Inputs inputs, std::size_t /*outputs*/,
                          const Workers& /*workers*/) const override {
    const auto owner = std::make_shared<const Tensor>(inputs[0].clone());
    const Tensor keys = keys_.clone();
    const std::span<const float> x = owner->data<float>();
    std::vector<Tensor> maps;
    maps.reserve(x.size() / keys_.size());
    for (std::size_t start = 0; start < x.size(); start += keys_.size()) {
      maps.push_back(
          Tensor::map(keys, Tensor::view(DataType::Float32, keys_.shape(), &x[start], owner)));
    }
    return {Tensor::sequence(map_of(keys_.type(), DataType::Float32), std::move(maps))};
  }

 private:
  Tensor keys_;
};

}  // namespace

OpPtr make_category_mapper(const Attributes& attributes) {
  return translate_both_ways("ai.onnx.ml.CategoryMapper", attributes,
                             require_list(attributes, {"cats_strings"}),
                             require_list(attributes, {"cats_int64s"}));
}

OpPtr make_label_encoder(const Attributes& attributes) {
  constexpr std::string_view kName = "ai.onnx.ml.LabelEncoder";
  // Version 1 translates between strings and their positions.
  if (const Tensor classes = find_list(attributes, {"classes_strings"})) {
    Tensor positions(DataType::Int64, classes.shape());
    std::iota(positions.data<int64_t>().begin(), positions.data<int64_t>().end(), 0);
    return translate_both_ways(kName, attributes, classes, positions);
  }
  const Tensor keys =
      require_list(attributes, {"keys_strings", "keys_int64s", "keys_floats", "keys_tensor"});
  const Tensor values = require_list(
      attributes, {"values_strings", "values_int64s", "values_floats", "values_tensor"});
  return std::make_shared<Translate>(kName, std::vector<Dictionary>{{attributes, keys, values}});
}

OpPtr make_cast_map(const Attributes& attributes) { return std::make_shared<CastMap>(attributes); }

OpPtr make_dict_vectorizer(const Attributes& attributes) {
  return std::make_shared<DictVectorizer>(attributes);
}

OpPtr make_one_hot_encoder(const Attributes& attributes) {
  return std::make_shared<OneHotEncoder>(attributes);
}

OpPtr make_zip_map(const Attributes& attributes) { return std::make_shared<ZipMap>(attributes); }

}  // namespace ferrule::ops
