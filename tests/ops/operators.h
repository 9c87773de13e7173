#pragma once

#include <limits>
#include <numeric>

#include "graph/evaluate.h"
#include "ops/table.h"
#include "support/tensors.h"

namespace ferrule::testing {

using ::testing::ElementsAre;

inline constexpr float kInf = std::numeric_limits<float>::infinity();
inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

/// An operator from the table.
struct Operator {
  Operator(std::string_view type, decltype(ops::Attributes::values) attributes = {},
           int64_t opset = 21)
      : op(ops::find_operator(type)({std::move(attributes), opset})) {}

  /// The first output of the plain kernel.
  Tensor operator()(std::vector<Tensor> inputs) const {
    return evaluate(*op, std::move(inputs))[0];
  }

  /// What the shape rule says of the first output. An Undefined input is omitted.
  Fact infer(const std::vector<Fact>& inputs, std::size_t outputs = 1) const {
    std::vector<const Fact*> pointers;
    for (const Fact& input : inputs)
      pointers.push_back(input.type == DataType::Undefined ? nullptr : &input);
    if (op->arity().max_inputs != Arity::kVariadic) pointers.resize(op->arity().max_inputs);
    return infer_outputs(*op, pointers, outputs)[0];
  }

  std::string shape(const std::vector<Fact>& inputs, std::size_t outputs = 1) const {
    const Fact output = infer(inputs, outputs);
    return output.shape ? to_string(*output.shape) : "open";
  }

  /// The message with which it refuses these inputs as invalid.
  std::string refusal(std::vector<Tensor> inputs, std::size_t outputs = 1) const {
    try {
      evaluate(*op, std::move(inputs), outputs);
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::InvalidArgument);
      return error.what();
    }
    return "accepted";
  }

  OpPtr op;
};

template <class T>
Tensor list(const std::vector<T>& values) {
  return Tensor::from({std::ssize(values)}, values);
}
inline Tensor floats(const std::vector<float>& values) { return list(values); }
inline Tensor ints(const std::vector<int64_t>& values) { return list(values); }
inline Tensor zeros(Shape shape) { return {DataType::Float32, std::move(shape)}; }

/// 1, 2, 3 and so on.
inline Tensor counting(Shape shape) {
  Tensor tensor = zeros(std::move(shape));
  std::iota(tensor.data<float>().begin(), tensor.data<float>().end(), 1.0F);
  return tensor;
}

inline Tensor cast(const Tensor& tensor, DataType type) {
  return Operator("Cast", {{"to", static_cast<int64_t>(type)}})({tensor});
}

}  // namespace ferrule::testing
