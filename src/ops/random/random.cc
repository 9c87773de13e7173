#include "ops/random/random.h"

#include <algorithm>
#include <array>
#include <bit>

#include "ops/loops.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

std::optional<std::uint64_t> float_seed(const Attributes& attributes) {
  const std::optional<float> seed = attributes.find<float>("seed");
  if (!seed) return std::nullopt;
  return std::bit_cast<std::uint32_t>(*seed);
}

/// An operator with the attributes `seed` and `dtype`.
class Distribution : public RandomOp {
 public:
  explicit Distribution(const Attributes& attributes) : RandomOp(float_seed(attributes)) {
    if (const auto number = attributes.find<int64_t>("dtype")) type_ = to_data_type(*number);
  }

 protected:
  DataType type_or(DataType fallback) const { return type_.value_or(fallback); }

 private:
  std::optional<DataType> type_;
};

DataType expect_probabilities(DataType type) {
  if (!is_float(type)) invalid("expected a floating-point type, got {}", describe(type));
  return type;
}

/// RandomNormal and RandomUniform, whose shape is an attribute, and their Like forms.
class RandomFill final : public Distribution {
 public:
  RandomFill(std::string_view name, const Attributes& attributes)
      : Distribution(attributes), name_(name), is_normal_(name.starts_with("RandomNormal")) {
    offset_ = attributes.get<float>(is_normal_ ? "mean" : "low", 0);
    scale_ =
        is_normal_ ? attributes.get<float>("scale", 1) : attributes.get<float>("high", 1) - offset_;
    if (!name.ends_with("Like")) element_count(shape_.emplace(attributes.require<Shape>("shape")));
  }

  std::string_view name() const override { return name_; }
  Arity arity() const override { return {shape_ ? 0U : 1U}; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    if (!shape_ && is_container(inputs[0]))
      invalid("expected a tensor, got {}", describe(inputs[0]));
    return expect_type(type_or(shape_ ? DataType::Float32 : inputs[0]), Types::Float, "dtype");
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    outputs[0].shape = shape_ ? to_dims(*shape_) : inputs[0]->dims();
  }

  std::vector<Tensor> draw(Inputs inputs, std::size_t /*outputs*/, Generator& random,
                           const Workers& /*workers*/) const override {
    Tensor y = shape_ ? Tensor::uninitialized(type_or(DataType::Float32), *shape_)
                      : Tensor::uninitialized(type_or(inputs[0].type()), inputs[0].shape());
    const int digits = digits_of(y.type());
    std::array<double, kChunk> buffer;
    for (int64_t done = 0; done < std::ssize(y); done += kChunk) {
      const std::span<double> values(buffer.data(), std::min(kChunk, std::ssize(y) - done));
      if (is_normal_) {
        random.fill_normal(values);
      } else {
        for (double& value : values) value = random.uniform(digits);
      }
      for (double& value : values) value = offset_ + (scale_ * value);
      store<double>(values, y, done);
    }
    return {y};
  }

 private:
  /// A uniform number with no more digits than its type is not rounded up to 1.
  static int digits_of(DataType type) {
    if (type == DataType::Float64) return 53;
    if (type == DataType::Float32) return 24;
    return type == DataType::Float16 ? 11 : 8;
  }

  std::string_view name_;
  bool is_normal_;
  double offset_;
  double scale_;
  std::optional<Shape> shape_;
};

class Bernoulli final : public Distribution {
 public:
  using Distribution::Distribution;

  std::string_view name() const override { return "Bernoulli"; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    return type_or(expect_probabilities(inputs[0]));
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    outputs[0].shape = inputs[0]->dims();
  }

  std::vector<Tensor> draw(Inputs inputs, std::size_t /*outputs*/, Generator& random,
                           const Workers& /*workers*/) const override {
    Tensor y = Tensor::uninitialized(type_or(inputs[0].type()), inputs[0].shape());
    map<double>(inputs[0], y, [&](double probability) {
      if (!(probability >= 0 && probability <= 1)) {
        invalid("expected probabilities from 0 to 1, got {}", probability);
      }
      return random.uniform() < probability;
    });
    return {y};
  }
};

class Multinomial final : public Distribution {
 public:
  explicit Multinomial(const Attributes& attributes)
      : Distribution(attributes), samples_(bounded(attributes, "sample_size", 0, 1)) {}

  std::string_view name() const override { return "Multinomial"; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_probabilities(inputs[0]);
    return expect_type(type_or(DataType::Int32), Types::Index, "dtype");
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_rank(inputs[0], 2, "input");
    if (inputs[0]->dims()[1] == 0) invalid("expected at least one class, got none");
    outputs[0].shape = Dims{inputs[0]->dims()[0], samples_};
  }

  std::vector<Tensor> draw(Inputs inputs, std::size_t /*outputs*/, Generator& random,
                           const Workers& /*workers*/) const override {
    const Shape& shape = inputs[0].shape();
    Tensor y = Tensor::uninitialized(type_or(DataType::Int32), {shape[0], samples_});
    if (y.size() == 0) return {y};
    std::vector<double> logits(shape[1]);
    std::vector<int64_t> indices(samples_);
    for (int64_t row = 0; row < shape[0]; ++row) {
      load<double>(inputs[0], logits, row * shape[1]);
      random.fill_categorical(logits, indices);
      store<int64_t>(indices, y, row * samples_);
    }
    return {y};
  }

 private:
  int64_t samples_;
};

}  // namespace

std::vector<Tensor> RandomOp::run(Inputs inputs, std::size_t outputs,
                                  const Workers& workers) const {
  Generator random(seed);
  return draw(inputs, outputs, random, workers);
}

Generator Draws::next(const RandomOp& op) {
  // Unseeded turns count down, so that they repeat no operator whose seed is the session's.
  return op.seed ? Generator(op.seed, run_, turns_[&op]++)
                 : Generator(seed_, run_, --unseeded_turns_);
}

DataType Dropout::output_type(InputTypes inputs, std::size_t index) const {
  expect_type(inputs[0], Types::FloatOrFloat8, "input");
  expect_type(inputs[1], Types::FloatOrFloat8, "ratio");
  expect_type(inputs[2], Types::Bool, "training_mode");
  return index == 0 ? inputs[0] : DataType::Bool;
}

void Dropout::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_scalar(inputs[1], "ratio");
  expect_scalar(inputs[2], "training_mode");
  for (Fact& output : outputs) output.shape = inputs[0]->shape;
}

std::vector<Tensor> Dropout::draw(Inputs inputs, std::size_t outputs, Generator& random,
                                  const Workers& /*workers*/) const {
  const double ratio = scalar<int64_t>(inputs[2]) != 0 ? scalar<double>(inputs[1], 0.5) : 0;
  if (!(ratio >= 0 && ratio < 1)) invalid("ratio: expected 0 or more and below 1, got {}", ratio);
  std::vector<Tensor> results{inputs[0], Tensor::uninitialized(DataType::Bool, inputs[0].shape())};
  const std::span<bool> mask = results[1].data<bool>();
  std::ranges::generate(mask, [&] { return ratio == 0 || random.uniform() >= ratio; });
  if (ratio != 0) {
    std::vector<double> values = widen<double>(inputs[0]);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] *= mask[i] ? 1 / (1 - ratio) : 0;
    results[0] = Tensor::uninitialized(inputs[0].type(), inputs[0].shape());
    store<double>(values, results[0]);
  }
  results.resize(outputs);
  return results;
}

OpPtr make_dropout(const Attributes& attributes) {
  return std::make_shared<Dropout>(attributes.find<int64_t>("seed"));
}

OpPtr make_random_normal(const Attributes& attributes) {
  return std::make_shared<RandomFill>("RandomNormal", attributes);
}

OpPtr make_random_normal_like(const Attributes& attributes) {
  return std::make_shared<RandomFill>("RandomNormalLike", attributes);
}

OpPtr make_random_uniform(const Attributes& attributes) {
  return std::make_shared<RandomFill>("RandomUniform", attributes);
}

OpPtr make_random_uniform_like(const Attributes& attributes) {
  return std::make_shared<RandomFill>("RandomUniformLike", attributes);
}

OpPtr make_bernoulli(const Attributes& attributes) {
  return std::make_shared<Bernoulli>(attributes);
}

OpPtr make_multinomial(const Attributes& attributes) {
  return std::make_shared<Multinomial>(attributes);
}

}  // namespace ferrule::ops
