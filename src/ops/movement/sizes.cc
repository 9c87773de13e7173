#include "ops/movement/sizes.h"

#include "base/limits.h"
#include "ops/loops.h"
#include "ops/movement/copies.h"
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

  void compute(Inputs /*inputs*/, Outputs outputs, const Workers& workers) const override {
    fill(outputs[0], value_, workers);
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

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    Tensor& y = outputs[0];
    with_wide_type(y.type(), [&]<class T>(T) {
      const T start = scalar<T>(inputs[0]);
      const T delta = scalar<T>(inputs[2]);
      workers.share(std::ssize(y), 2, [&](int64_t begin, int64_t end) {
        using Usual = std::conditional_t<std::is_integral_v<T>, T, float>;
        if (y.type() == data_type_of<Usual>()) {
          return count_from(start, delta, begin, y.data<Usual>().subspan(begin, end - begin));
        }
        std::array<T, kChunk> values;
        for (int64_t done = begin; done < end; done += kChunk) {
          const std::span<T> some(values.data(), std::min(kChunk, end - done));
          count_from(start, delta, done, some);
          store<T>(some, y, done);
        }
      });
    });
  }

 private:
  /// The elements from number `first` on.
  template <class T, class Stored>
  static void count_from(T start, T delta, int64_t first, std::span<Stored> y) {
    constexpr int kBlock = 64;  // A loop of known length is vectorised.
    const auto fill_block = [&](int64_t done, auto count) {
      Stored* const block = y.data() + done;
      if (std::is_integral_v<T> && done > 0) {  // Only integers may be summed up so.
        const auto leap = static_cast<Stored>(multiply(static_cast<T>(kBlock), delta));
        for (int i = 0; i < count; ++i) block[i] = add(block[i - kBlock], leap);
        return;
      }
      const auto number = static_cast<T>(first + done);
      for (int i = 0; i < count; ++i)
        block[i] = static_cast<Stored>(add(start, multiply(number + i, delta)));
    };
    int64_t done = 0;
    for (; done + kBlock <= std::ssize(y); done += kBlock)
      fill_block(done, std::integral_constant<int, kBlock>());
    fill_block(done, std::ssize(y) - done);
  }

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

}  // namespace

OpPtr make_constant_of_shape(const Attributes& attributes) {
  return std::make_shared<ConstantOfShape>(attributes.get("value", Tensor(DataType::Float32, {})));
}

OpPtr make_range(const Attributes& /*attributes*/) { return std::make_shared<Range>(); }

OpPtr make_shape(const Attributes& attributes) {
  return std::make_shared<ShapeOf>(attributes.get<int64_t>("start", 0),
                                   attributes.get<int64_t>("end", INT64_MAX));
}

OpPtr make_size(const Attributes& /*attributes*/) { return std::make_shared<Size>(); }

}  // namespace ferrule::ops
