#include "ops/random/random.h"

#include <algorithm>
#include <array>
#include <bit>

#include "ops/rules.h"
#include "ops/shared_loops.h"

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
                           const Workers& workers) const override {
    Tensor y = shape_ ? Tensor::uninitialized(type_or(DataType::Float32), *shape_)
                      : Tensor::uninitialized(type_or(inputs[0].type()), inputs[0].shape());
    const int digits = digits_of(y.type());
    // A normal number takes more or fewer draws, so where a later chunk starts cannot be told.
    share_chunks(is_normal_ ? Workers() : workers, std::ssize(y), 8,
                 [&](int64_t start, int64_t count) {
                   std::array<double, kChunk> buffer;
                   const std::span<double> values(buffer.data(), count);
                   if (is_normal_) {
                     random.fill_normal(values);
                   } else {
                     Generator own = random.after(start);
                     for (double& value : values) value = own.uniform(digits);
                   }
                   for (double& value : values) value = offset_ + (scale_ * value);
                   store<double>(values, y, start);
                 });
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
                           const Workers& workers) const override {
    Tensor y = Tensor::uninitialized(type_or(inputs[0].type()), inputs[0].shape());
    transform_chunks<double>(workers, inputs[0], y, 8,
                             [&](std::span<double> values, int64_t start) {
                               Generator own = random.after(start);
                               for (double& value : values) {
                                 if (!(value >= 0 && value <= 1))
                                   invalid("expected probabilities from 0 to 1, got {}", value);
                                 value = static_cast<int>(own.uniform() < value);
                               }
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
                           const Workers& workers) const override {
    const Shape& shape = inputs[0].shape();
    Tensor y = Tensor::uninitialized(type_or(DataType::Int32), {shape[0], samples_});
    if (y.size() == 0) return {y};
    workers.share(shape[0], 32 * (shape[1] + samples_), [&](int64_t begin, int64_t end) {
      Generator own = random.after(begin * samples_);
      std::vector<double> logits(shape[1]);
      std::vector<int64_t> indices(samples_);
      for (int64_t row = begin; row < end; ++row) {
        load<double>(inputs[0], logits, row * shape[1]);
        own.fill_categorical(logits, indices);
        store<int64_t>(indices, y, row * samples_);
      }
    });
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
                                  const Workers& workers) const {
  const double ratio = scalar<int64_t>(inputs[2]) != 0 ? scalar<double>(inputs[1], 0.5) : 0;
  if (!(ratio >= 0 && ratio < 1)) invalid("ratio: expected 0 or more and below 1, got {}", ratio);
  std::vector<Tensor> results{inputs[0], Tensor::uninitialized(DataType::Bool, inputs[0].shape())};
  const std::span<bool> mask = results[1].data<bool>();
  if (ratio == 0) {
    std::ranges::fill(mask, true);
  } else {
    const std::array factors{0.0, 1 / (1 - ratio)};
    results[0] = Tensor::uninitialized(inputs[0].type(), inputs[0].shape());
    transform_chunks<double>(workers, inputs[0], results[0], 8,
                             [&](std::span<double> values, int64_t start) {
                               Generator own = random.after(start);
                               bool* keeps = &mask[start];
                               for (double& value : values) {
                                 *keeps = own.uniform() >= ratio;
                                 value *= factors[static_cast<std::size_t>(*keeps++)];
                               }
                             });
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
