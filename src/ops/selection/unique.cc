#include "ops/selection/unique.h"

#include <bit>
#include <numeric>

#include "ops/complex_numbers.h"
#include "ops/loops.h"
#include "ops/movement/copies.h"
#include "ops/rules.h"
#include "ops/selection/radix_sort.h"
#include "ops/selection/slicing.h"

namespace ferrule::ops {
namespace {

/// x to (y, indices?, inverse_indices?, counts?). All NaNs are one value, which sorts last.
class Unique final : public EagerOp {
 public:
  explicit Unique(const Attributes& attributes)
      : slicing_(attributes), sorted_(flag(attributes, "sorted", true)) {}

  std::string_view name() const override { return "Unique"; }
  Arity arity() const override { return {1, 1, 4}; }
  DataType output_type(InputTypes inputs, std::size_t index) const override {
    if (is_container(inputs[0])) invalid("input 0: expected a tensor, got {}", describe(inputs[0]));
    return index == 0 ? inputs[0] : DataType::Int64;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    Dims shape = slicing_.source(*inputs[0]);
    const Dim size = std::exchange(shape[slicing_.axis(shape.size())], Dim::unknown());
    outputs[0].shape = shape;
    for (std::size_t i = 1; i < outputs.size(); ++i) {
      outputs[i].shape = Dims{i == 2 ? size : Dim::unknown()};
    }
  }

  std::vector<Tensor> run(Inputs inputs, std::size_t outputs,
                          const Workers& /*workers*/) const override {
    const Tensor x = slicing_.source(inputs[0]);
    const std::size_t axis = slicing_.axis(x.shape().size());
    const int64_t length = x.shape()[axis];
    Groups groups;
    if (x.size() > 0) {
      groups = group(x, axis);
    } else if (length > 0) {  // Empty slices are all equal, and there may be any number of them.
      groups = {.firsts = {0}, .counts = {length}};
    }
    const auto list = [](const std::vector<int64_t>& values) {
      return Tensor::from({std::ssize(values)}, values);
    };
    const Tensor y = take(x, axis, groups.firsts);
    std::vector<Tensor> results{x.type() == DataType::String ? y.clone() : y};
    if (outputs > 1) results.push_back(list(groups.firsts));
    if (outputs > 2) {
      results.push_back(x.size() > 0 ? list(groups.inverse) : Tensor(DataType::Int64, {length}));
    }
    if (outputs > 3) results.push_back(list(groups.counts));
    return results;
  }

 private:
  struct Groups {
    std::vector<int64_t> firsts;
    std::vector<int64_t> inverse;
    std::vector<int64_t> counts;
  };

  /// Integers that compare as the elements do.
  static std::vector<int64_t> keys_of(const Tensor& x) {
    if (x.type() == DataType::String) {
      const std::span<const std::string_view> strings = x.data<std::string_view>();
      std::vector<std::string_view> sorted(strings.begin(), strings.end());
      std::ranges::sort(sorted);
      std::vector<int64_t> keys;
      for (const std::string_view string : strings)
        keys.push_back(std::ranges::lower_bound(sorted, string) - sorted.begin());
      return keys;
    }
    if (!is_float(x.type()) && !is_small_float(x.type())) {
      std::vector<int64_t> keys = widen<int64_t>(x);
      if (x.type() != DataType::UInt64) return keys;
      for (int64_t& key : keys) key ^= INT64_MIN;
      return keys;
    }
    std::vector<int64_t> keys(x.size());
    std::ranges::transform(widen<double>(x), keys.begin(), [](double value) {
      const int64_t size = std::isnan(value) ? INT64_MAX : std::bit_cast<int64_t>(std::abs(value));
      return size * (1 - (2 * int64_t{value < 0}));
    });
    return keys;
  }

  /// The rows of a matrix in rising order. Of equal ones the first comes first.
  static std::vector<int64_t> sorted_rows(const std::vector<int64_t>& keys, int64_t width) {
    std::vector<int64_t> order(keys.size() / width);
    std::iota(order.begin(), order.end(), 0);
    constexpr int64_t kNarrow = 4;
    if (width > kNarrow) {
      std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
        const int64_t* first = &keys[a * width];
        const int64_t* second = &keys[b * width];
        return std::lexicographical_compare(first, first + width, second, second + width);
      });
      return order;
    }
    std::vector<int64_t> spare(order.size());
    for (int64_t column = width; column-- > 0;) {
      radix_sort(std::span(order), spare.data(), [first = &keys[column], width](int64_t row) {
        return static_cast<std::uint64_t>(first[row * width] ^ INT64_MIN);
      });
    }
    return order;
  }

  /// For a tensor that is not empty.
  Groups group(const Tensor& x, std::size_t axis) const {
    const Tensor real = is_complex(x.type()) ? complex_parts(x) : x;
    const Lanes lanes(real.shape(), axis);
    const std::vector<int64_t> keys = keys_of(arrange(
        real, Strided::dense({lanes.outer, lanes.length, lanes.inner}).permuted({1, 0, 2})));
    const int64_t width = lanes.outer * lanes.inner;
    const std::vector<int64_t> order = sorted_rows(keys, width);
    std::vector<int64_t> first_of(lanes.length);
    int64_t first = order[0];
    for (const int64_t slice : order) {
      bool differs = false;
      for (int64_t i = 0; i < width; ++i)
        differs |= keys[(slice * width) + i] != keys[(first * width) + i];
      first = differs ? slice : first;
      first_of[slice] = first;
    }
    Groups groups{.inverse = std::vector<int64_t>(lanes.length)};
    for (int64_t i = 0; i < lanes.length; ++i) {
      const int64_t slice = sorted_ ? order[i] : i;
      if (first_of[slice] == slice) {
        groups.inverse[slice] = std::ssize(groups.firsts);
        groups.firsts.push_back(slice);
        groups.counts.push_back(0);
      }
      groups.inverse[slice] = groups.inverse[first_of[slice]];
      ++groups.counts[groups.inverse[slice]];
    }
    return groups;
  }

  Slicing slicing_;
  bool sorted_;
};

}  // namespace

OpPtr make_unique(const Attributes& attributes) { return std::make_shared<Unique>(attributes); }

}  // namespace ferrule::ops
