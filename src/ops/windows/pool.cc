#include "ops/windows/pool.h"

#include <algorithm>
#include <limits>
#include <optional>

#include "ops/loops.h"
#include "ops/reductions/reduce.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

/// Sets each element of y to `summarize(channel, footprint, offset)`, where `channel` points at the
/// channel of x and `offset` is that of the element in y.
template <class Summarize>
void pool(const Pool& op, const Tensor& x, Tensor& y, const Summarize& summarize) {
  const std::vector<double> values = widen<double>(x);
  const Lanes from(x.shape(), 0, 2);
  const Lanes to(y.shape(), 0, 2);
  std::vector<double> result(y.size());
  for_each_footprint(op.axes(x.shape()), [&](const Footprint& at) {
    for (int64_t channel = 0; channel < from.length; ++channel) {
      const int64_t offset = (channel * to.inner) + at.output;
      result[offset] = summarize(values.data() + (channel * from.inner), at, offset);
    }
  });
  store<double>(result, y);
}

/// The offset of an element in column-major order, from its offset in row-major order.
int64_t transposed_offset(int64_t offset, std::span<const int64_t> shape) {
  int64_t result = 0;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    result = (result * shape[axis]) + (offset % shape[axis]);
    offset /= shape[axis];
  }
  return result;
}

class LpPool final : public Pool {
 public:
  LpPool(Window window, int64_t p) : Pool(std::move(window)), p_(static_cast<double>(p)) {}

  std::string_view name() const override { return "LpPool"; }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    pool(*this, inputs[0], outputs[0],
         [&](const double* channel, const Footprint& at, int64_t /*offset*/) {
           double sum = 0;
           for (const Footprint::Tap& tap : at.taps)
             sum += std::pow(std::abs(channel[tap.input]), p_);
           return std::pow(sum, 1 / p_);
         });
  }

 private:
  double p_;
};

void reduce_channels(Reduce::Kind kind, const Tensor& x, Tensor& y) {
  const AxisOrder axes = row_major(x.shape().size());
  reduce(kind, x, std::span(axes).subspan(2), y);
}

/// By how much a window is larger than an input of this size with its padding.
int64_t overhang(const Window& window, std::size_t axis, int64_t size) {
  using enum Window::AutoPad;
  if (window.auto_pad == SameUpper || window.auto_pad == SameLower) return 0;
  const int64_t extent = ((window.kernel_shape[axis] - 1) * window.dilation(axis)) + 1;
  return std::max<int64_t>(extent - window.pad_begin(axis) - window.pad_end(axis) - size, 0);
}

/// A window that overhangs by less than a stride has one place, where it pools what is there, and
/// by less than two it has none. Otherwise the usual rule holds, as for a convolution.
std::optional<int64_t> overhanging_places(const Window& window, std::size_t axis, int64_t size) {
  const int64_t excess = overhang(window, axis, size);
  if (excess == 0 || excess >= 2 * window.stride(axis)) return std::nullopt;
  return size > 0 && excess < window.stride(axis) ? 1 : 0;
}

Window pool_window(const Attributes& attributes) {
  attributes.require<Shape>("kernel_shape");
  return Window::from(attributes);
}

}  // namespace

DataType Pool::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return common_type(inputs, Types::Float);
}

void Pool::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_min_rank(inputs[0], 3, "input");
  const Dims& x = inputs[0]->dims();
  const Dims kernel = to_dims(window.kernel_shape);
  expect_rank(inputs[0], kernel.size() + 2, "input");
  window.check(kernel);
  Dims sizes(x.begin() + 2, x.end());
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    const bool may_round_up = !window.ceil_mode && window.stride(axis) > 1;
    // A symbolic size follows the usual rule only if that holds for any size.
    const bool is_unusual = sizes[axis].is_constant()
                                ? overhanging_places(window, axis, sizes[axis].value()).has_value()
                                : may_round_up && overhang(window, axis, 1) > 0;
    if (is_unusual) sizes[axis] = Dim::unknown();
  }
  Dims shape = window.output_dims(sizes, kernel);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (!x[2 + axis].is_constant()) continue;
    if (const auto places = overhanging_places(window, axis, x[2 + axis].value()))
      shape[axis] = *places;
  }
  shape.insert(shape.begin(), {x[0], x[1]});
  for (Fact& output : outputs) output.shape = shape;
}

std::vector<WindowAxis> Pool::axes(const Shape& input) const {
  std::vector<WindowAxis> axes = window.resolve(std::span(input).subspan(2), window.kernel_shape);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    axes[i].output = overhanging_places(window, i, axes[i].input).value_or(axes[i].output);
    if (pads_overhang) axes[i].pad_end += overhang(window, i, axes[i].input);
  }
  return axes;
}

DataType MaxPool::output_type(InputTypes inputs, std::size_t index) const {
  if (inputs[0] != DataType::Int8 && inputs[0] != DataType::UInt8) Pool::output_type(inputs, index);
  return index == 0 ? inputs[0] : DataType::Int64;
}

void MaxPool::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  const auto sizes = std::span(inputs[0].shape()).subspan(2);
  const int64_t input_size = element_count(sizes);
  const int64_t output_size = Lanes(outputs[0].shape(), 0, 2).inner;
  const std::span<int64_t> indices =
      outputs.size() > 1 ? outputs[1].data<int64_t>() : std::span<int64_t>();
  std::ranges::fill(indices, -1);
  pool(*this, inputs[0], outputs[0],
       [&](const double* channel, const Footprint& at, int64_t offset) {
         if (at.taps.empty()) return -std::numeric_limits<double>::infinity();
         int64_t best = at.taps[0].input;
         for (const Footprint::Tap& tap : at.taps) {
           if (channel[tap.input] > channel[best] || std::isnan(channel[tap.input]))
             best = tap.input;
         }
         if (!indices.empty()) {
           indices[offset] = (offset / output_size * input_size) +
                             (column_major ? transposed_offset(best, sizes) : best);
         }
         return channel[best];
       });
}

void AveragePool::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  pool(*this, inputs[0], outputs[0],
       [&](const double* channel, const Footprint& at, int64_t /*offset*/) {
         const int64_t count = count_include_pad ? at.padded_taps : std::ssize(at.taps);
         // The mean of equal values is that value, however their sum rounds.
         bool are_equal = count > 0 && count == std::ssize(at.taps);
         double sum = 0;
         for (const Footprint::Tap& tap : at.taps) {
           sum += channel[tap.input];
           are_equal = are_equal && channel[tap.input] == channel[at.taps[0].input];
         }
         return are_equal ? channel[at.taps[0].input] : sum / static_cast<double>(count);
       });
}

DataType GlobalPool::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return common_type(inputs, Types::Float);
}

void GlobalPool::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_min_rank(inputs[0], 2, "input");
  Dims& shape = outputs[0].shape.emplace(inputs[0]->dims());
  std::fill(shape.begin() + 2, shape.end(), 1);
}

void GlobalAveragePool::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  reduce_channels(Reduce::Kind::Mean, inputs[0], outputs[0]);
}

void GlobalMaxPool::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  reduce_channels(Reduce::Kind::Max, inputs[0], outputs[0]);
}

OpPtr make_average_pool(const Attributes& attributes) {
  // As in ONNX Runtime, the old operator that counts the padding divides by its whole window.
  const bool pads_overhang = attributes.opset < 19 && !flag(attributes, "ceil_mode");
  return std::make_shared<AveragePool>(pool_window(attributes),
                                       flag(attributes, "count_include_pad"), pads_overhang);
}

OpPtr make_lp_pool(const Attributes& attributes) {
  return std::make_shared<LpPool>(pool_window(attributes), bounded(attributes, "p", 1, 2));
}

OpPtr make_max_pool(const Attributes& attributes) {
  return std::make_shared<MaxPool>(pool_window(attributes), flag(attributes, "storage_order"));
}

}  // namespace ferrule::ops
