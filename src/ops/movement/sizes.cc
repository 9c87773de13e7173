#include "ops/movement/sizes.h"

#include "base/limits.h"
#include "ops/complex_numbers.h"
#include "ops/loops.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

class ShapeOf final : public Op {
 public:
  ShapeOf(int64_t start, int64_t end) : start_(start), end_(end) {}

  std::string_view name() const override { return "Shape"; }
  bool reads_only_shapes() const override { return true; }
  DataType output_type(InputTypes /*inputs*/, std::size_t /*index*/) const override {
    return DataType::Int64;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    const auto sizes = part<Dim>(inputs[0]->dims());
    outputs[0].shape = Dims{std::ssize(sizes)};
    outputs[0].contents.emplace(sizes.begin(), sizes.end());
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    store(part<int64_t>(inputs[0].shape()), outputs[0]);
  }

 private:
  template <class T>
  std::span<const T> part(std::span<const T> sizes) const {
    const int64_t rank = std::ssize(sizes);
    const int64_t first = std::clamp<int64_t>(start_ < 0 ? start_ + rank : start_, 0, rank);
    return sizes.subspan(first, std::clamp(end_ < 0 ? end_ + rank : end_, first, rank) - first);
  }

  int64_t start_;
  int64_t end_;
};

class Size final : public Op {
 public:
  std::string_view name() const override { return "Size"; }
  bool reads_only_shapes() const override { return true; }
  DataType output_type(InputTypes /*inputs*/, std::size_t /*index*/) const override {
    return DataType::Int64;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    outputs[0].shape.emplace();
    outputs[0].contents = Dims{product(inputs[0]->dims())};
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    outputs[0].data<int64_t>()[0] = std::ssize(inputs[0]);
  }
};

class ConstantOfShape final : public Op {
 public:
  explicit ConstantOfShape(Tensor value) : value_(std::move(value)) {
    if (value_.size() != 1)
      invalid("attribute \"value\": expected one element, got {}", describe(value_));
  }

  std::string_view name() const override { return "ConstantOfShape"; }
  bool shape_needs_data(std::size_t /*input*/) const override { return true; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[0], Types::Index, "shape");
    return value_.type();
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    outputs[0].shape = listed_shape(*inputs[0], "shape");
  }

  void compute(Inputs /*inputs*/, Outputs outputs, const Workers& /*workers*/) const override {
    fill(outputs[0], value_);
  }

 private:
  Tensor value_;
};

/// (start, limit, delta).
class Range final : public Op {
 public:
  std::string_view name() const override { return "Range"; }
  Arity arity() const override { return {3}; }
  bool shape_needs_data(std::size_t /*input*/) const override { return true; }
  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    return common_type(inputs, Types::Number);
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    for (const Fact* input : inputs) expect_scalar(input, "start, limit and delta");
    if (inputs[2]->data && scalar<double>(inputs[2]->data) == 0) invalid("delta is zero");
    outputs[0].shape =
        Dims{is_float(outputs[0].type) ? count_floats(inputs) : count_integers(inputs)};
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    with_wide_type(outputs[0].type(), [&]<class T>(T) {
      const T start = scalar<T>(inputs[0]);
      const T delta = scalar<T>(inputs[2]);
      std::vector<T> values(outputs[0].size());
      for (std::size_t i = 0; i < values.size(); ++i)
        values[i] = add(start, multiply(static_cast<T>(i), delta));
      store<T>(values, outputs[0]);
    });
  }

 private:
  static Dim count_floats(InputFacts inputs) {
    if (!inputs[0]->data || !inputs[1]->data || !inputs[2]->data) return Dim::unknown();
    const auto value = [&](std::size_t input) { return scalar<double>(inputs[input]->data); };
    const double count = std::ceil((value(1) - value(0)) / value(2));
    if (std::isnan(count) || count > kMaxElements) {
      invalid("the range from {} to {} by {} is past the limit of {} elements", value(0), value(1),
              value(2), kMaxElements);
    }
    return static_cast<int64_t>(std::max(count, 0.0));
  }

  static Dim count_integers(InputFacts inputs) {
    const auto value = [&](std::size_t input) -> Dim {
      const Fact& fact = *inputs[input];
      if (fact.data) return scalar<int64_t>(fact.data);
      return fact.contents ? fact.contents->front() : Dim::unknown();
    };
    const Dim delta = value(2);
    if (!delta.is_constant() || delta == 0) return Dim::unknown();
    const int64_t step = delta.value() > 0 ? delta.value() : checked_subtract(0, delta.value());
    const Dim distance = delta.value() > 0 ? value(1) - value(0) : value(0) - value(1);
    if (distance.is_constant()) return std::max<int64_t>(ceil_divide(distance.value(), step), 0);
    return distance.is_size() ? floor_divide(distance + (step - 1), step) : Dim::unknown();
  }
};

/// A scalar counts as a list of one.
class NonZero final : public Op {
 public:
  std::string_view name() const override { return "NonZero"; }
  bool shape_needs_data(std::size_t /*input*/) const override { return true; }
  DataType output_type(InputTypes /*inputs*/, std::size_t /*index*/) const override {
    return DataType::Int64;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    const Tensor& data = inputs[0]->data;
    outputs[0].shape = {std::max<int64_t>(std::ssize(inputs[0]->dims()), 1),
                        data ? Dim(std::ssize(offsets(data))) : Dim::unknown()};
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    const Strided layout = Strided::dense(inputs[0].shape().empty() ? Shape{1} : inputs[0].shape());
    const std::vector<int64_t> found = offsets(inputs[0]);
    auto position = outputs[0].data<int64_t>().begin();
    for (std::size_t axis = 0; axis < layout.rank(); ++axis) {
      for (const int64_t offset : found)
        *position++ = offset / layout.strides[axis] % layout.shape[axis];
    }
  }

 private:
  static std::vector<int64_t> offsets(const Tensor& x) {
    const bool has_parts = is_complex(x.type());
    const Tensor source = has_parts ? complex_parts(x) : x;
    Tensor mask = Tensor::uninitialized(DataType::Bool, source.shape());
    const std::span<bool> flags = mask.data<bool>();
    if (x.type() == DataType::String) {
      std::ranges::transform(x.data<std::string_view>(), flags.begin(),
                             [](std::string_view string) { return !string.empty(); });
    } else {
      convert(source, mask);
    }
    std::vector<int64_t> found;
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      if (has_parts ? flags[2 * i] || flags[(2 * i) + 1] : flags[i]) found.push_back(i);
    }
    return found;
  }
};

}  // namespace

OpPtr make_constant_of_shape(const Attributes& attributes) {
  return std::make_shared<ConstantOfShape>(attributes.get("value", Tensor(DataType::Float32, {})));
}

OpPtr make_non_zero(const Attributes& /*attributes*/) { return std::make_shared<NonZero>(); }

OpPtr make_range(const Attributes& /*attributes*/) { return std::make_shared<Range>(); }

OpPtr make_shape(const Attributes& attributes) {
  return std::make_shared<ShapeOf>(attributes.get<int64_t>("start", 0),
                                   attributes.get<int64_t>("end", INT64_MAX));
}

OpPtr make_size(const Attributes& /*attributes*/) { return std::make_shared<Size>(); }

}  // namespace ferrule::ops
