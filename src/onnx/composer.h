#pragma once

#include <exception>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "onnx/opsets.h"

namespace ferrule::onnx {

using Values = std::vector<Value*>;

/// Adds the nodes that one node of a model stands for. They all carry its name. A size is an int64
/// value of one element, so that what is composed holds for dynamic shapes.
class Composer {
 public:
  using Settings = std::initializer_list<std::pair<const char*, int64_t>>;

  Composer(const Draft& node, Graph& graph) : node_(node), graph_(graph) {}

  const ops::Attributes& attributes() const { return node_.attributes; }
  std::size_t input_count() const { return node_.inputs.size(); }

  /// Throws if it is missing.
  Value* input(std::size_t index) const;

  /// Null if it is missing.
  Value* optional(std::size_t index) const;

  /// The first output of an operator from the table, as the newest opset has it.
  Value* operator()(std::string_view type, Values inputs, Settings settings = {});
  Values add(std::string_view type, Values inputs, ops::Attributes attributes,
             std::size_t outputs = 1);
  Values add(OpPtr op, Values inputs, std::size_t outputs);

  Value* apply_body(std::string_view attribute, Value* x) { return node_.apply_body(attribute, x); }

  Value* constant(Tensor tensor) { return graph_.add_constant(std::move(tensor)); }
  Value* integers(const Shape& values);
  Value* number(double value, DataType type);
  Value* size(Value* x, int64_t axis);
  Value* sizes(Value* x, int64_t begin, int64_t end);
  Value* join(Values parts, int64_t axis = 0);

  /// To the sizes in `parts`, one after the other. A zero is a zero.
  Value* reshape(Value* x, Values parts);
  Value* transpose(Value* x, Shape permutation);
  Value* unsqueeze(Value* x, const Shape& axes);
  Value* slice(Value* x, int64_t axis, Value* start, Value* end, int64_t step = 1);
  Value* cast(Value* x, DataType type);

  /// `x + addend`, or x if there is none.
  Value* plus(Value* x, Value* addend);

  /// The 16-bit floats as float32, in which sums do not overflow and the tuned kernels work.
  /// Throws unless x is null or holds floats.
  Value* widened(Value* x);

 private:
  const Draft& node_;
  Graph& graph_;
};

/// For the checks in ops/rules.h, which pass null: x, if its rank is known.
inline const Fact* ranked(const Value* x) { return x != nullptr && x->shape ? x : nullptr; }

/// What a lowering throws if it needs a rank or a size that only a run will show.
struct LeftOpen : std::exception {};

/// The rank of x. Throws LeftOpen if it is not known.
std::size_t known_rank(const Value* x);

/// The size of an axis, which may count from the end. Unknown if x has no such axis for sure.
Dim dim_of(const Value* x, int64_t axis);

}  // namespace ferrule::onnx
