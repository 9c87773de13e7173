#include "ops/containers/optional.h"

#include "ops/rules.h"

namespace ferrule::ops {
namespace {

/// (item?).
class Optional final : public EagerOp {
 public:
  explicit Optional(const Attributes& attributes)
      : declared_(static_cast<DataType>(bounded(attributes, "type", 0, 0))) {}

  std::string_view name() const override { return "Optional"; }
  Arity arity() const override { return {0, 1}; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    if (inputs[0] == DataType::Undefined && declared_ == DataType::Undefined) {
      invalid("expected an input or the attribute \"type\", got neither");
    }
    return Tensor::optional(held_type(inputs[0]), {}).type();
  }

  std::vector<Tensor> run(Inputs inputs, std::size_t /*outputs*/,
                          const Workers& /*workers*/) const override {
    return {Tensor::optional(held_type(inputs[0].type()), inputs[0])};
  }

 private:
  DataType held_type(DataType input) const {
    return input != DataType::Undefined ? input : declared_;
  }

  DataType declared_;
};

class OptionalHasElement final : public EagerOp {
 public:
  std::string_view name() const override { return "OptionalHasElement"; }
  Arity arity() const override { return {0, 1}; }

  DataType output_type(InputTypes /*inputs*/, std::size_t /*index*/) const override {
    return DataType::Bool;
  }

  void infer(InputFacts /*inputs*/, OutputFacts outputs) const override {
    outputs[0].shape = Dims{};
  }

  std::vector<Tensor> run(Inputs inputs, std::size_t /*outputs*/,
                          const Workers& /*workers*/) const override {
    const Tensor& x = inputs[0];
    Tensor answer(DataType::Bool, {});
    answer.data<bool>()[0] = x && (!is_optional(x.type()) || !x.items().empty());
    return {answer};
  }
};

class OptionalGetElement final : public EagerOp {
 public:
  std::string_view name() const override { return "OptionalGetElement"; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    return is_optional(inputs[0]) ? item_type(inputs[0]) : inputs[0];
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    if (!is_container(inputs[0]->type)) outputs[0].shape = inputs[0]->dims();
  }

  std::vector<Tensor> run(Inputs inputs, std::size_t /*outputs*/,
                          const Workers& /*workers*/) const override {
    const Tensor& x = inputs[0];
    if (!is_optional(x.type())) return {x};
    if (x.items().empty()) invalid("expected an optional that holds a value, got an empty one");
    return {x.items()[0]};
  }
};

}  // namespace

OpPtr make_optional(const Attributes& attributes) { return std::make_shared<Optional>(attributes); }

OpPtr make_optional_get_element(const Attributes& /*attributes*/) {
  return std::make_shared<OptionalGetElement>();
}

OpPtr make_optional_has_element(const Attributes& /*attributes*/) {
  return std::make_shared<OptionalHasElement>();
}

}  // namespace ferrule::ops
