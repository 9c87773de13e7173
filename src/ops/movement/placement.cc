#include "ops/movement/placement.h"

#include <bit>
#include <numeric>

#include "ops/complex_numbers.h"
#include "ops/loops.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

void copy(const Tensor& x, const Strided& from, Tensor& y, const Strided& to) {
  if (element_count(from.shape) == 0) return;
  copy_strided(element_size(x.type()), x.bytes().data(), from, y.bytes().data(), to);
}

/// An operator that takes slices along an axis, or elements of the flattened tensor.
class Slicing : public Op {
 public:
  explicit Slicing(const Attributes& attributes) : axis_(attributes.find<int64_t>("axis")) {}

 protected:
  Dims source(const Fact& x) const { return axis_ ? x.dims() : Dims{product(x.dims())}; }
  Tensor source(const Tensor& x) const { return axis_ ? x : x.reshaped({std::ssize(x)}); }
  std::size_t axis(std::size_t rank) const { return resolve_axis(axis_.value_or(0), rank); }

 private:
  std::optional<int64_t> axis_;
};

/// (x, condition). The condition may be shorter or longer than the axis.
class Compress final : public Slicing {
 public:
  using Slicing::Slicing;

  std::string_view name() const override { return "Compress"; }
  Arity arity() const override { return {2}; }
  bool shape_needs_data(std::size_t input) const override { return input == 1; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[1], Types::Bool, "condition");
    return inputs[0];
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_rank(inputs[1], 1, "condition");
    Dims& shape = outputs[0].shape.emplace(source(*inputs[0]));
    Dim& size = shape[axis(shape.size())];
    const Tensor& condition = inputs[1]->data;
    size = condition && size.is_constant() ? std::ssize(chosen(condition, size.value()))
                                           : Dim::unknown();
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    const Tensor x = source(inputs[0]);
    const std::size_t along = axis(x.shape().size());
    take(x, along, chosen(inputs[1], x.shape()[along]), outputs[0]);
  }

 private:
  static std::vector<int64_t> chosen(const Tensor& condition, int64_t size) {
    const std::span<const std::byte> flags = condition.bytes();
    std::vector<int64_t> indices;
    for (int64_t i = 0; i < std::min<int64_t>(std::ssize(flags), size); ++i) {
      if (flags[i] != std::byte{0}) indices.push_back(i);
    }
    return indices;
  }
};

/// x to (y, indices?, inverse_indices?, counts?). All NaNs are one value, which sorts last.
class Unique final : public Slicing {
 public:
  explicit Unique(const Attributes& attributes)
      : Slicing(attributes), sorted_(flag(attributes, "sorted", true)) {}

  std::string_view name() const override { return "Unique"; }
  Arity arity() const override { return {1, 1, 4}; }
  bool shape_needs_data(std::size_t /*input*/) const override { return true; }
  DataType output_type(InputTypes inputs, std::size_t index) const override {
    return index == 0 ? inputs[0] : DataType::Int64;
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    Dims shape = source(*inputs[0]);
    Dim& size = shape[axis(shape.size())];
    const Tensor& x = inputs[0]->data;
    Dim count = Dim::unknown();
    if (x)
      count =
          x.size() > 0 ? std::ssize(group(source(x)).firsts) : std::min<int64_t>(size.value(), 1);
    for (std::size_t i = 1; i < outputs.size(); ++i) outputs[i].shape = Dims{i == 2 ? size : count};
    size = count;
    outputs[0].shape = shape;
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    const Tensor x = source(inputs[0]);
    if (x.size() == 0) {
      // Empty slices are all equal.
      for (Tensor& output : outputs) std::ranges::fill(output.bytes(), std::byte{0});
      if (outputs.size() > 3) outputs[3].data<int64_t>()[0] = x.shape()[axis(x.shape().size())];
      return;
    }
    const Groups groups = group(x);
    take(x, axis(x.shape().size()), groups.firsts, outputs[0]);
    if (outputs.size() > 1) store<int64_t>(groups.firsts, outputs[1]);
    if (outputs.size() > 2) store<int64_t>(groups.inverse, outputs[2]);
    if (outputs.size() > 3) store<int64_t>(groups.counts, outputs[3]);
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
    std::vector<int64_t> keys;
    for (const double value : widen<double>(x)) {
      const int64_t size = std::isnan(value) ? INT64_MAX : std::bit_cast<int64_t>(std::abs(value));
      keys.push_back(value < 0 ? -size : size);
    }
    return keys;
  }

  /// For a tensor that is not empty.
  Groups group(const Tensor& x) const {
    const Tensor real = is_complex(x.type()) ? complex_parts(x) : x;
    const Lanes lanes(real.shape(), axis(x.shape().size()));
    const std::vector<int64_t> keys = keys_of(arrange(
        real, Strided::dense({lanes.outer, lanes.length, lanes.inner}).permuted({1, 0, 2})));
    const int64_t width = lanes.outer * lanes.inner;
    const auto is_less = [&](int64_t a, int64_t b) {
      const int64_t* first = &keys[a * width];
      const int64_t* second = &keys[b * width];
      return std::lexicographical_compare(first, first + width, second, second + width);
    };
    std::vector<int64_t> order(lanes.length);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), is_less);
    std::vector<int64_t> first_of(lanes.length);
    for (int64_t i = 0; i < lanes.length; ++i) {
      first_of[order[i]] =
          i == 0 || is_less(order[i - 1], order[i]) ? order[i] : first_of[order[i - 1]];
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

  bool sorted_;
};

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

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    Tensor& y = outputs[0];
    const Lanes lanes(y.shape(), resolve_axis(axis_, y.shape().size()));
    const std::size_t size = element_size(y.type());
    const std::span<const std::byte> on = inputs[2].bytes().last(size);
    fill(y, Tensor::view(y.type(), {}, inputs[2].bytes().data()));
    const std::vector<double> indices = widen<double>(inputs[0]);
    const auto depth = static_cast<double>(lanes.length);
    lanes.for_each(1, [&](int64_t start, int64_t at) {
      double index = std::trunc(indices[at]);
      if (index < 0) index += depth;
      if (!(index >= 0 && index < depth)) return;
      std::ranges::copy(on,
                        &y.bytes()[(start + (static_cast<int64_t>(index) * lanes.inner)) * size]);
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

/// (x, lengths): reverses the start of each sequence.
class ReverseSequence final : public Op {
 public:
  explicit ReverseSequence(const Attributes& attributes)
      : time_(bounded(attributes, "time_axis", 0, 0)) {
    const int64_t batch = bounded(attributes, "batch_axis", 0, 1);
    if (batch + time_ != 1)
      invalid("batch_axis and time_axis: expected 0 and 1 in either order, got {} and {}", batch,
              time_);
  }

  std::string_view name() const override { return "ReverseSequence"; }
  Arity arity() const override { return {2}; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[1], Types::Index, "sequence_lens");
    return inputs[0];
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_min_rank(inputs[0], 2, "input");
    expect_shape(inputs[1], {inputs[0]->dims()[1 - time_]}, "sequence_lens");
    outputs[0].shape = inputs[0]->shape;
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    convert(inputs[0], outputs[0]);
    const Strided whole = Strided::dense(inputs[0].shape());
    int64_t batch = 0;
    for (const int64_t length : to_integers(inputs[1])) {
      if (length < 0 || length > whole.shape[time_]) {
        invalid("sequence_lens: expected 0 to {}, got {}", whole.shape[time_], length);
      }
      const Strided sequence = whole.sliced(1 - time_, batch++, 1);
      if (length < 2) continue;
      copy(inputs[0], sequence.sliced(time_, length - 1, length, -1), outputs[0],
           sequence.sliced(time_, 0, length));
    }
  }

 private:
  int64_t time_;
};

/// (cache, update, starts?): the cache, with each batch's update written along an axis.
class TensorScatter final : public Op {
 public:
  explicit TensorScatter(const Attributes& attributes)
      : axis_(attributes.get<int64_t>("axis", -2)),
        circular_(choice<bool>(attributes, "mode", {{"linear", false}, {"circular", true}})) {}

  std::string_view name() const override { return "TensorScatter"; }
  Arity arity() const override { return {2, 3}; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[2], Types::Index, "write_indices");
    return common_type(inputs.first(2), Types::Any);
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    Dims shape = outputs[0].shape.emplace(inputs[0]->dims());
    const std::size_t axis = resolve_axis(axis_, shape.size());
    if (axis == 0) invalid("attribute \"axis\": {} is the axis of the batch", axis_);
    shape[axis] = Dim::unknown();
    expect_shape(inputs[1], shape, "update");
    expect_shape(inputs[2], {shape[0]}, "write_indices");
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    convert(inputs[0], outputs[0]);
    const Strided cache = Strided::dense(inputs[0].shape());
    const Strided update = Strided::dense(inputs[1].shape());
    const std::size_t axis = resolve_axis(axis_, cache.rank());
    const int64_t room = cache.shape[axis];
    const int64_t length = update.shape[axis];
    const std::vector<int64_t> starts = widen<int64_t>(inputs[2]);
    for (int64_t batch = 0; batch < cache.shape[0]; ++batch) {
      int64_t start = inputs[2] ? starts[batch] : 0;
      if (circular_) start = ((start % room) + room) % room;
      if (start < 0 || length > room - (circular_ ? 0 : start)) {
        invalid("an update of length {} at {} does not fit in a cache of length {}", length, start,
                room);
      }
      const auto write = [&](int64_t from, int64_t to, int64_t count) {
        copy(inputs[1], update.sliced(0, batch, 1).sliced(axis, from, count), outputs[0],
             cache.sliced(0, batch, 1).sliced(axis, to, count));
      };
      const int64_t head = std::min(length, room - start);
      write(0, start, head);
      write(head, 0, length - head);
    }
  }

 private:
  int64_t axis_;
  bool circular_;
};

}  // namespace

OpPtr make_compress(const Attributes& attributes) { return std::make_shared<Compress>(attributes); }

OpPtr make_eye_like(const Attributes& attributes) { return std::make_shared<EyeLike>(attributes); }

OpPtr make_one_hot(const Attributes& attributes) { return std::make_shared<OneHot>(attributes); }

OpPtr make_reverse_sequence(const Attributes& attributes) {
  return std::make_shared<ReverseSequence>(attributes);
}

OpPtr make_tensor_scatter(const Attributes& attributes) {
  return std::make_shared<TensorScatter>(attributes);
}

OpPtr make_unique(const Attributes& attributes) { return std::make_shared<Unique>(attributes); }

}  // namespace ferrule::ops
