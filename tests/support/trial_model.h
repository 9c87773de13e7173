#pragma once

#include <string>
#include <utility>
#include <vector>

#include "base/strided.h"
#include "support/model_builder.h"
#include "support/tensors.h"

namespace ferrule::testing {

/// A small seeded model with its inputs, whose operands lie in odd ways.
class TrialModel : public ModelBuilder {
 public:
  explicit TrialModel(unsigned seed, int64_t opset = 20)
      : ModelBuilder(opset, 9), random(seed), seed(seed) {}

  /// An input of this value, lying densely.
  std::string feed(const Tensor& value) {
    inputs.push_back(value);
    return input("x" + std::to_string(inputs.size()), value);
  }

  /// A random value that lies in a random order, often with gaps.
  std::string scattered(const Shape& shape, float low = -1, float high = 1) {
    return scattered_from(shape,
                          [&](const Shape& stored) { return random.floats(stored, low, high); });
  }

  /// The same, cut from the tensor that `make(shape)` gives.
  template <class Make>
  std::string scattered_from(const Shape& shape, const Make& make) {
    const auto rank = std::ssize(shape);
    if (rank == 0 || random.integer(0, 3) == 0) return feed(make(shape));
    AxisOrder order = random.flip() ? channels_last(rank) : row_major(rank);
    if (random.integer(0, 3) == 0) {
      std::swap(order[random.integer(0, rank - 1)], order[random.integer(0, rank - 1)]);
    }
    const int64_t cut_axis = random.flip() ? std::ssize(shape) - 1 : random.integer(0, rank - 1);
    const int64_t gap = random.pick({0, 1, 5});
    Shape stored(rank);
    Shape back(rank);
    for (int64_t place = 0; place < rank; ++place) {
      stored[place] = shape[order[place]] + (place == cut_axis ? gap : 0);
      back[order[place]] = place;
    }
    const std::string cut = node("Slice", {feed(make(stored)), integers({gap}),
                                           integers({INT64_MAX}), integers({cut_axis})});
    return node("Transpose", {cut}, {{"perm", back}});
  }

  std::string weights(const Shape& shape, float size = 1) {
    return constant(random.floats(shape, -size, size));
  }

  /// A random activation, or none.
  std::string activate(const std::string& x) {
    switch (random.integer(0, 11)) {
      case 0:
        return node("Relu", {x});
      case 1:
        return node("Clip", {x, scalar(-0.25F), scalar(0.5F)});
      case 2:
        return node("Mul", {x, node("Sigmoid", {x})});
      case 3:
        return node(random.pick({"LeakyRelu", "Sigmoid", "HardSigmoid"}), {x});
      case 4:
        return node(random.pick({"Tanh", "HardSwish", "Gelu"}), {x});
      case 5:
        return node("Gelu", {x}, {{"approximate", std::string("tanh")}});
      default:
        return x;
    }
  }

  /// Makes `value` an output, often as a part of a Concat along `axis`.
  void result(const std::string& value, int64_t axis) {
    output(random.flip() ? value : node("Concat", {node("Neg", {value}), value}, {{"axis", axis}}));
  }

  Random random;
  const unsigned seed;
  std::vector<Tensor> inputs;
};

}  // namespace ferrule::testing
