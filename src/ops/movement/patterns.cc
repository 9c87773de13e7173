#include "ops/movement/patterns.h"

#include <cstring>

#include "ops/loops.h"
#include "ops/movement/copies.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

/// (indices, depth, [off, on]). An index that is out of range turns nothing on.
class OneHot final : public Op {
 public:
  explicit OneHot(const Attributes& attributes) : axis_(attributes.get<int64_t>("axis", -1)) {}

  std::string_view name() const override { return "OneHot"; }
  Arity arity() const override { return {3}; }
  bool shape_needs_data(std::size_t input) const override { return input == 1; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[0], Types::Number, "indices");
    expect_type(inputs[1], Types::Number, "depth");
    return inputs[2];
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_scalar(inputs[1], "depth");
    expect_shape(inputs[2], {2}, "values");
    const Dim depth = inputs[1]->data ? scalar<int64_t>(inputs[1]->data) : Dim::unknown();
    if (depth.is_constant() && depth.value() < 0)
      invalid("depth: expected 0 or more, got {}", depth.value());
    Dims& shape = outputs[0].shape.emplace(inputs[0]->dims());
    shape.insert(shape.begin() + static_cast<int64_t>(resolve_axis(axis_, shape.size() + 1)),
                 depth);
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    Tensor& y = outputs[0];
    const Lanes lanes(y.shape(), resolve_axis(axis_, y.shape().size()));
    fill(y, inputs[2], workers);
    const std::vector<double> indices = widen<double>(inputs[0]);
    const auto depth = static_cast<double>(lanes.length);
    std::byte* const elements = y.bytes().data();
    with_element_size(y.type(), [&](auto size) {
      const std::byte* const on = inputs[2].bytes().data() + size;
      lanes.for_each(1, [&](int64_t start, int64_t at) {
        if (!(indices[at] > -depth - 1 && indices[at] < depth)) return;
        const auto index = static_cast<int64_t>(indices[at]);
        const int64_t place = index < 0 ? index + lanes.length : index;
        std::memcpy(elements + ((start + (place * lanes.inner)) * size), on, size);
      });
    });
  }

 private:
  int64_t axis_;
};

class EyeLike final : public Op {
 public:
  explicit EyeLike(const Attributes& attributes) : diagonal_(attributes.get<int64_t>("k", 0)) {
    if (const auto number = attributes.find<int64_t>("dtype")) type_ = to_data_type(*number);
  }

  std::string_view name() const override { return "EyeLike"; }
  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    return expect_type(type_.value_or(inputs[0]), Types::NumberOrBool, "output");
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_rank(inputs[0], 2, "input");
    outputs[0].shape = inputs[0]->shape;
  }

  void compute(Inputs /*inputs*/, Outputs outputs, const Workers& /*workers*/) const override {
    Tensor& y = outputs[0];
    std::ranges::fill(y.bytes(), std::byte{0});
    const int64_t columns = y.shape()[1];
    const int64_t k = std::clamp(diagonal_, -y.shape()[0], columns);
    const int64_t top = std::max<int64_t>(-k, 0);
    const std::vector<int64_t> ones(std::min(y.shape()[0], columns - k) - top, 1);
    store<int64_t>(ones, y, (top * (columns + 1)) + k, columns + 1);
  }

 private:
  int64_t diagonal_;
  std::optional<DataType> type_;
};

/// (x, diagonal?).
class Trilu final : public Op {
 public:
  explicit Trilu(bool upper) : upper_(upper) {}

  std::string_view name() const override { return "Trilu"; }
  Arity arity() const override { return {1, 2}; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[1], Types::Index, "k");
    return inputs[0];
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_min_rank(inputs[0], 2, "input");
    expect_scalar(inputs[1], "k");
    outputs[0].shape = inputs[0]->shape;
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& workers) const override {
    const Shape& shape = inputs[0].shape();
    const Lanes matrices(shape, shape.size() - 2);
    const int64_t columns = matrices.inner;
    const int64_t diagonal = std::clamp(scalar<int64_t>(inputs[1]), -matrices.length, columns);
    const auto size = static_cast<int64_t>(element_size(inputs[0].type()));
    const int64_t row_bytes = columns * size;
    const std::byte* const x = inputs[0].bytes().data();
    std::byte* const y = outputs[0].bytes().data();
    constexpr int64_t kCachedBytes =
        16384;  // So many are copied at a time, and then partly cleared.
    const int64_t band = ceil_divide(kCachedBytes, row_bytes);
    workers.share(matrices.outer * matrices.length, row_bytes / 4, [&](int64_t begin, int64_t end) {
      for (int64_t top = begin, i = begin % matrices.length; top < end; top += band) {
        const int64_t bottom = std::min(top + band, end);
        std::memcpy(y + (top * row_bytes), x + (top * row_bytes), (bottom - top) * row_bytes);
        for (int64_t row = top; row < bottom; ++row, i = i + 1 < matrices.length ? i + 1 : 0) {
          const int64_t left =
              std::clamp<int64_t>(i + diagonal + (upper_ ? 0 : 1), 0, columns) * size;
          std::memset(y + (row * row_bytes) + (upper_ ? 0 : left), 0,
                      upper_ ? left : row_bytes - left);
        }
      }
    });
  }

 private:
  bool upper_;
};

}  // namespace

OpPtr make_eye_like(const Attributes& attributes) { return std::make_shared<EyeLike>(attributes); }

OpPtr make_one_hot(const Attributes& attributes) { return std::make_shared<OneHot>(attributes); }

OpPtr make_trilu(const Attributes& attributes) {
  return std::make_shared<Trilu>(flag(attributes, "upper", true));
}

}  // namespace ferrule::ops
