#include "ops/selection/ranking.h"

#include <numeric>
#include <utility>

#include "ops/loops.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

/// A strict order in which NaN is the largest.
template <class T>
bool is_below(T a, T b) {
  return a < b || (is_nan(b) && !is_nan(a));
}

}  // namespace

ArgExtreme::ArgExtreme(bool largest, const Attributes& attributes)
    : largest(largest),
      axis(attributes.get<int64_t>("axis", 0)),
      keep_dims(flag(attributes, "keepdims", true)),
      select_last(flag(attributes, "select_last_index")) {}

DataType ArgExtreme::output_type(InputTypes inputs, std::size_t /*index*/) const {
  common_type(inputs, Types::Number);
  return DataType::Int64;
}

void ArgExtreme::infer(InputFacts inputs, OutputFacts outputs) const {
  Dims& shape = outputs[0].shape.emplace(inputs[0]->dims());
  const std::size_t along = resolve_axis(axis, shape.size());
  const Dim length = std::exchange(shape[along], 1);
  if (length == 0 && differs(product(shape), 0))
    invalid("axis {} of {} is empty", along, to_string(inputs[0]->dims()));
  if (!keep_dims) shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(along));
}

void ArgExtreme::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  const Tensor& x = inputs[0];
  const Lanes lanes(x.shape(), resolve_axis(axis, x.shape().size()));
  const std::span<int64_t> result = outputs[0].data<int64_t>();
  with_wide_type(x.type(), [&]<class T>(T) {
    const auto beats = [&](T a, T b) { return is_nan(a) ? !is_nan(b) : (largest ? a > b : a < b); };
    std::vector<T> lane(lanes.length);
    lanes.for_each(1, [&](int64_t start, int64_t result_start) {
      load<T>(x, lane, start, lanes.inner);
      int64_t best = 0;
      for (int64_t i = 1; i < lanes.length; ++i) {
        if (select_last ? !beats(lane[best], lane[i]) : beats(lane[i], lane[best])) best = i;
      }
      result[result_start] = best;
    });
  });
}

DataType TopK::output_type(InputTypes inputs, std::size_t index) const {
  expect_type(inputs[0], Types::Number, "input");
  expect_type(inputs[1], Types::Index, "k");
  return index == 0 ? inputs[0] : DataType::Int64;
}

void TopK::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_scalar(inputs[1], "k");
  Dims shape = inputs[0]->dims();
  Dim& size = shape[resolve_axis(axis, shape.size())];
  const Dim k = inputs[1]->elements().value_or(unknown_dims(1))[0];
  if (k.is_constant() && (k.value() < 0 || (size.is_constant() && k.value() > size.value()))) {
    invalid("k: expected 0 to {}, got {}", to_string(size), k.value());
  }
  size = k;
  for (Fact& output : outputs) output.shape = shape;
}

void TopK::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  const Tensor& x = inputs[0];
  const Lanes lanes(x.shape(), resolve_axis(axis, x.shape().size()));
  const auto k = scalar<int64_t>(inputs[1]);
  with_wide_type(x.type(), [&]<class T>(T) {
    std::vector<T> lane(lanes.length);
    std::vector<int64_t> order(lanes.length);
    std::vector<T> best(k);
    const auto comes_first = [&](int64_t a, int64_t b) {
      if (is_below(lane[a], lane[b])) return !largest;
      return is_below(lane[b], lane[a]) ? largest : a < b;
    };
    lanes.for_each(k, [&](int64_t start, int64_t result_start) {
      load<T>(x, lane, start, lanes.inner);
      std::iota(order.begin(), order.end(), 0);
      std::partial_sort(order.begin(), order.begin() + k, order.end(), comes_first);
      for (int64_t i = 0; i < k; ++i) best[i] = lane[order[i]];
      store<T>(best, outputs[0], result_start, lanes.inner);
      if (outputs.size() > 1)
        store<int64_t>(std::span(order).first(k), outputs[1], result_start, lanes.inner);
    });
  });
}

OpPtr make_arg_max(const Attributes& attributes) {
  return std::make_shared<ArgExtreme>(true, attributes);
}

OpPtr make_arg_min(const Attributes& attributes) {
  return std::make_shared<ArgExtreme>(false, attributes);
}

OpPtr make_top_k(const Attributes& attributes) {
  return std::make_shared<TopK>(attributes.get<int64_t>("axis", -1),
                                flag(attributes, "largest", true));
}

}  // namespace ferrule::ops
