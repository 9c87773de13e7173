#include "ops/selection/ranking.h"

#include <tuple>
#include <utility>

#include "ops/loops.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

/// A strict order in which NaN is the largest.
template <class T>
bool is_below(T a, T b) {
  return !(a >= b) && !is_nan(a);
}

/// Calls `take(index, value)` for the elements of a lane that are `better(value, bar)`. It returns
/// the next bar, and there is none at first. Lanes count as in a tensor without their axis.
template <class T, class Better, class Take>
void sift_lane(const Tensor& x, const Lanes& lanes, int64_t lane, const Better& better,
               const Take& take) {
  const int64_t start = (lane / lanes.inner * lanes.length * lanes.inner) + (lane % lanes.inner);
  const bool is_direct = x.type() == data_type_of<T>() && lanes.inner == 1;
  std::array<T, kChunk> buffer;
  std::optional<T> bar;
  for (int64_t done = 0; done < lanes.length; done += kChunk) {
    const int64_t count = std::min(kChunk, lanes.length - done);
    if (!is_direct)
      load<T>(x, std::span(buffer).first(count), start + (done * lanes.inner), lanes.inner);
    const T* const values = is_direct ? &x.data<T>()[start + done] : buffer.data();
    for (const T* at = values; at != values + count; ++at) {
      if (bar)
        at = std::find_if(at, values + count,
                          [&, least = *bar](T value) { return better(value, least); });
      if (at == values + count) break;
      bar = take(done + (at - values), *at);
    }
  }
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

void ArgExtreme::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  const Tensor& x = inputs[0];
  const Lanes lanes(x.shape(), resolve_axis(axis, x.shape().size()));
  const std::span<int64_t> result = outputs[0].data<int64_t>();
  with_wide_type(x.type(), [&]<class T>(T) {
    const auto beats = [&](T a, T b) { return is_nan(a) ? !is_nan(b) : (largest ? a > b : a < b); };
    workers.share(std::ssize(result), 4 * lanes.length, [&](int64_t begin, int64_t end) {
      for (int64_t lane = begin; lane < end; ++lane) {
        const auto better = [&](T a, T b) { return select_last ? !beats(b, a) : beats(a, b); };
        sift_lane<T>(x, lanes, lane, better, [&](int64_t i, T value) {
          result[lane] = i;
          return value;
        });
      }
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

void TopK::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  const Tensor& x = inputs[0];
  const Lanes lanes(x.shape(), resolve_axis(axis, x.shape().size()));
  const auto k = scalar<int64_t>(inputs[1]);
  with_wide_type(x.type(), [&]<class T>(T) {
    using Entry = std::pair<T, int64_t>;
    const auto beats = [is_largest = largest](T a, T b) {
      return is_largest ? is_below(b, a) : is_below(a, b);
    };
    const auto comes_first = [&](const Entry& a, const Entry& b) {
      return beats(a.first, b.first) || (!beats(b.first, a.first) && a.second < b.second);
    };
    workers.share(lanes.outer * lanes.inner, 8 * lanes.length, [&](int64_t begin, int64_t end) {
      std::vector<Entry> best;
      const auto keep_best = [&] {
        std::nth_element(best.begin(), best.begin() + (k - 1), best.end(), comes_first);
        best.resize(k);
      };
      std::vector<T> values(k);
      std::vector<int64_t> indices(k);
      for (int64_t lane = begin; lane < end; ++lane) {
        // Candidates pile up, and whenever there are 2k the worse half goes, which raises the bar.
        best.clear();
        std::optional<T> bar;
        sift_lane<T>(x, lanes, lane, beats, [&](int64_t i, T value) {
          best.emplace_back(value, i);
          if (std::ssize(best) < 2 * k) return bar;
          keep_best();
          return bar = best.back().first;
        });
        keep_best();
        std::sort(best.begin(), best.end(), comes_first);
        for (int64_t i = 0; i < k; ++i) std::tie(values[i], indices[i]) = best[i];
        const int64_t start = (lane / lanes.inner * k * lanes.inner) + (lane % lanes.inner);
        store<T>(values, outputs[0], start, lanes.inner);
        if (outputs.size() > 1) store<int64_t>(indices, outputs[1], start, lanes.inner);
      }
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
