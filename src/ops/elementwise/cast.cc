#include "ops/elementwise/cast.h"

#include "ops/rules.h"
#include "ops/text/number_text.h"

namespace ferrule::ops {
namespace {

DataType cast_type(DataType from, DataType to) {
  if (is_complex(from) || is_complex(to)) {
    invalid("expected real numbers, bools or strings, got {} to {}", type_name(from),
            type_name(to));
  }
  return to;
}

/// Sizes stay what they are through a cast to int32 or int64.
void infer_cast(const Fact& input, Fact& output) {
  output.shape = input.shape;
  if (!input.contents || (output.type != DataType::Int64 && output.type != DataType::Int32)) return;
  for (Dim& size : output.contents.emplace(*input.contents)) {
    if (size.is_constant() && output.type == DataType::Int32)
      size = static_cast<std::int32_t>(size.value());
  }
}

void compute_cast(const Tensor& x, Tensor& y, Narrowing narrowing = {}) {
  // ONNX leaves open what a float out of range becomes in 4 or 2 bits. In ml_dtypes it is zero.
  if (is_small_integer(y.type())) narrowing.saturate = false;
  if (x.type() != y.type() && x.type() == DataType::String) {
    text_to_numbers(x, y, narrowing);
  } else if (x.type() != y.type() && y.type() == DataType::String) {
    y = numbers_to_text(x);
  } else {
    convert(x, y, narrowing);
  }
}

/// A Cast or a CastLike that narrows in another way than the default.
class NarrowingCast final : public Op {
 public:
  NarrowingCast(OpPtr cast, Narrowing narrowing) : cast_(std::move(cast)), narrowing_(narrowing) {}

  std::string_view name() const override { return cast_->name(); }
  Arity arity() const override { return cast_->arity(); }
  DataType output_type(InputTypes inputs, std::size_t index) const override {
    return cast_->output_type(inputs, index);
  }
  void infer(InputFacts inputs, OutputFacts outputs) const override {
    cast_->infer(inputs, outputs);
  }
  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    compute_cast(inputs[0], outputs[0], narrowing_);
  }

 private:
  OpPtr cast_;
  Narrowing narrowing_;
};

OpPtr with_narrowing(OpPtr cast, const Attributes& attributes) {
  using enum Narrowing::Direction;
  const Narrowing narrowing{
      flag(attributes, "saturate", true),
      choice<Narrowing::Direction>(attributes, "round_mode",
                                   {{"up", Up}, {"down", Down}, {"nearest", Nearest}})};
  if (narrowing.saturate && narrowing.direction == Up) return cast;
  return std::make_shared<NarrowingCast>(std::move(cast), narrowing);
}

}  // namespace

DataType Cast::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return cast_type(inputs[0], to);
}

void Cast::infer(InputFacts inputs, OutputFacts outputs) const {
  infer_cast(*inputs[0], outputs[0]);
}

void Cast::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  compute_cast(inputs[0], outputs[0]);
}

DataType CastLike::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return cast_type(inputs[0], inputs[1]);
}

void CastLike::infer(InputFacts inputs, OutputFacts outputs) const {
  infer_cast(*inputs[0], outputs[0]);
}

void CastLike::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  compute_cast(inputs[0], outputs[0]);
}

OpPtr make_cast(const Attributes& attributes) {
  const DataType to = to_data_type(attributes.require<int64_t>("to"));
  OpPtr cast = std::make_shared<Cast>(to);
  return is_small_float(to) ? with_narrowing(std::move(cast), attributes) : cast;
}

OpPtr make_cast_like(const Attributes& attributes) {
  return with_narrowing(std::make_shared<CastLike>(), attributes);
}

}  // namespace ferrule::ops
