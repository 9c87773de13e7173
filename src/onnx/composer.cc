#include "onnx/composer.h"

#include "ops/elements.h"
#include "ops/rules.h"
#include "ops/table.h"

namespace ferrule::onnx {

Value* Composer::input(std::size_t index) const {
  if (optional(index) == nullptr) invalid("input {} is missing", index);
  return optional(index);
}

Value* Composer::optional(std::size_t index) const {
  return index < input_count() ? node_.inputs[index] : nullptr;
}

Value* Composer::operator()(std::string_view type, Values inputs, Settings settings) {
  ops::Attributes attributes;
  for (const auto& [name, value] : settings) attributes.values[name] = value;
  return add(type, std::move(inputs), std::move(attributes))[0];
}

Values Composer::add(std::string_view type, Values inputs, ops::Attributes attributes,
                     std::size_t outputs) {
  attributes.opset = kNewestOpset;
  return add(ops::find_operator(type)(attributes), std::move(inputs), outputs);
}

Values Composer::add(OpPtr op, Values inputs, std::size_t outputs) {
  return graph_.add_node(node_.name, std::move(op), std::move(inputs), outputs).outputs;
}

Value* Composer::integers(const Shape& values) {
  return graph_.add_constant(Tensor::from({std::ssize(values)}, values));
}

Value* Composer::number(double value, DataType type) {
  Tensor tensor(type, {});
  ops::store<double>({&value, 1}, tensor);
  return graph_.add_constant(std::move(tensor));
}

Value* Composer::size(Value* x, int64_t axis) {
  const Dim known = dim_of(x, axis);
  return known.is_constant() ? integers({known.value()})
                             : (*this)("Gather", {(*this)("Shape", {x}), integers({axis})});
}

Value* Composer::sizes(Value* x, int64_t begin, int64_t end) {
  return (*this)("Shape", {x}, {{"start", begin}, {"end", end}});
}

Value* Composer::join(Values parts, int64_t axis) {
  if (parts.empty()) return integers({});
  return parts.size() == 1 ? parts[0] : (*this)("Concat", std::move(parts), {{"axis", axis}});
}

Value* Composer::reshape(Value* x, Values parts) {
  return (*this)("Reshape", {x, join(std::move(parts))}, {{"allowzero", 1}});
}

Value* Composer::transpose(Value* x, Shape permutation) {
  ops::Attributes attributes;
  attributes.values["perm"] = std::move(permutation);
  return add("Transpose", {x}, std::move(attributes))[0];
}

Value* Composer::unsqueeze(Value* x, const Shape& axes) {
  return (*this)("Unsqueeze", {x, integers(axes)});
}

Value* Composer::slice(Value* x, int64_t axis, Value* start, Value* end, int64_t step) {
  return (*this)("Slice", {x, start, end, integers({axis}), integers({step})});
}

Value* Composer::cast(Value* x, DataType type) {
  return x->type == type ? x : (*this)("Cast", {x}, {{"to", static_cast<int64_t>(type)}});
}

Value* Composer::plus(Value* x, Value* addend) {
  return addend != nullptr ? (*this)("Add", {x, addend}) : x;
}

Value* Composer::widened(Value* x) {
  if (x == nullptr) return nullptr;
  ops::expect_type(x->type, ops::Types::Float, "input");
  return x->type == DataType::Float64 ? x : cast(x, DataType::Float32);
}

std::size_t known_rank(const Value* x) {
  if (!x->shape) throw LeftOpen();
  return x->rank();
}

Dim dim_of(const Value* x, int64_t axis) {
  const int64_t rank = x->shape ? std::ssize(x->dims()) : 0;
  return axis >= -rank && axis < rank ? x->dims()[resolve_axis(axis, rank)] : Dim::unknown();
}

}  // namespace ferrule::onnx
