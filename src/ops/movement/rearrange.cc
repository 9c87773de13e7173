#include "ops/movement/rearrange.h"

#include "ops/loops.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

/// (x, repeats).
class Tile final : public Op {
 public:
  std::string_view name() const override { return "Tile"; }
  Arity arity() const override { return {2}; }
  bool shape_needs_data(std::size_t input) const override { return input == 1; }
  bool moves(std::size_t input) const override { return input == 0; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[1], Types::Index, "repeats");
    return inputs[0];
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    Dims& shape = outputs[0].shape.emplace(inputs[0]->dims());
    expect_shape(inputs[1], {std::ssize(shape)}, "repeats");
    const Dims repeats = listed_shape(*inputs[1], "repeats").value_or(unknown_dims(shape.size()));
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      shape[axis] = shape[axis] * repeats[axis];
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    const std::vector<int64_t> repeats = to_integers(inputs[1]);
    Tensor result = inputs[0];
    for (std::size_t axis = repeats.size(); axis-- > 0;) {
      const int64_t outer = Lanes(inputs[0].shape(), axis).outer;
      const int64_t run = std::ssize(result) / outer;
      result = arrange(result, {{outer, repeats[axis], run}, {run, 0, 1}});
    }
    convert(result, outputs[0]);
  }
};

}  // namespace

Blocks::Blocks(bool to_space, const Attributes& attributes)
    : to_space(to_space),
      block(bounded(attributes, "blocksize", 1)),
      channel_first(choice<bool>(attributes, "mode", {{"DCR", false}, {"CRD", true}})) {}

void Blocks::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_rank(inputs[0], 4, "input");
  const Dims& x = inputs[0]->dims();
  const auto divided = [&](std::size_t axis, int64_t divisor) {
    if (differs(product(x), 0) && x[axis].is_constant() && x[axis].value() % divisor != 0) {
      invalid("axis {} of {} is not a multiple of {}", axis, to_string(x), divisor);
    }
    return floor_divide(x[axis], divisor);
  };
  if (to_space) {
    outputs[0].shape = {x[0], divided(1, block * block), x[2] * block, x[3] * block};
  } else {
    outputs[0].shape = {x[0], x[1] * (block * block), divided(2, block), divided(3, block)};
  }
}

void Blocks::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  const Shape& shape = (to_space ? inputs[0] : outputs[0]).shape();
  const int64_t batch = shape[0];
  const int64_t channels = shape[1] / (block * block);
  const Strided wide = Strided::dense({batch, channels, shape[2], block, shape[3], block});
  const Strided deep = channel_first
                           ? Strided::dense({batch, channels, block, block, shape[2], shape[3]})
                                 .permuted({0, 1, 4, 2, 5, 3})
                           : Strided::dense({batch, block, block, channels, shape[2], shape[3]})
                                 .permuted({0, 3, 4, 1, 5, 2});
  copy_strided(element_size(inputs[0].type()), inputs[0].bytes().data(), to_space ? deep : wide,
               outputs[0].bytes().data(), to_space ? wide : deep);
}

OpPtr make_depth_to_space(const Attributes& attributes) {
  return std::make_shared<Blocks>(true, attributes);
}

OpPtr make_space_to_depth(const Attributes& attributes) {
  return std::make_shared<Blocks>(false, attributes);
}

OpPtr make_tile(const Attributes& /*attributes*/) { return std::make_shared<Tile>(); }

}  // namespace ferrule::ops
