#include "ops/windows/pool.h"

#include <algorithm>
#include <limits>
#include <optional>

#include "ops/loops.h"
#include "ops/reductions/reduce.h"
#include "ops/rules.h"

namespace ferrule::ops {
namespace {

/// One place of a window on one channel: the same columns of some rows.
struct PooledPatch {
  int64_t size() const { return std::ssize(rows.taps) * columns.inside; }
  int64_t padded_size() const { return rows.padded_taps * columns.padded; }

  /// The offset of the first element, if there is one.
  int64_t first() const { return (rows.taps[0].input * across.input) + columns.first; }

  /// Calls `visit(offset)` for each element, in row-major order.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (const Footprint::Tap& row : rows.taps) {
      const int64_t start = (row.input * across.input) + columns.first;
      for (int64_t k = 0; k < columns.inside; ++k) visit(start + (k * across.dilation));
    }
  }

  const double* values;  ///< Of the channel.
  int64_t channel;       ///< Counted through the batch.
  const Footprint& rows;
  const WindowAxis& across;
  Reach columns;
};

/// Sets each element of y to `summarize(patch, offset)`, where `offset` is that of the element.
template <class Summarize>
void pool(const Pool& op, const Tensor& x, Tensor& y, const Workers& workers,
          const Summarize& summarize) {
  constexpr int64_t kBlockElements = 4096;  // Small channels share the work of placing a window.
  const std::vector<WindowAxis> axes = op.axes(x.shape());
  const WindowAxis& across = axes.back();
  const Lanes from(x.shape(), 0, 2);
  const Lanes to(y.shape(), 0, 2);
  const int64_t block = ceil_divide(kBlockElements, from.inner + to.inner);
  workers.share(from.length, 8 * (from.inner + to.inner), [&](int64_t begin, int64_t end) {
    std::vector<double> values;
    std::vector<double> results;
    for (int64_t first = begin; first < end; first += block) {
      const int64_t count = std::min(block, end - first);
      values.resize(count * from.inner);
      results.resize(count * to.inner);
      load<double>(x, values, first * from.inner);
      for_each_footprint(std::span(axes).first(axes.size() - 1), [&](const Footprint& rows) {
        for (int64_t c = 0; c < count; ++c) {
          const int64_t start = (c * to.inner) + (rows.output * across.output);
          for (int64_t i = 0; i < across.output; ++i) {
            const PooledPatch patch{
                values.data() + (c * from.inner), first + c, rows, across, {across, i}};
            results[start + i] = summarize(patch, (first * to.inner) + start + i);
          }
        }
      });
      store<double>(results, y, first * to.inner);
    }
  });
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

void reduce_channels(Reduce::Kind kind, const Tensor& x, Tensor& y, const Workers& workers) {
  const AxisOrder axes = row_major(x.shape().size());
  reduce(kind, x, std::span(axes).subspan(2), y, workers);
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

void MaxPool::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  const auto sizes = std::span(inputs[0].shape()).subspan(2);
  const int64_t input_size = element_count(sizes);
  const std::span<int64_t> indices =
      outputs.size() > 1 ? outputs[1].data<int64_t>() : std::span<int64_t>();
  pool(*this, inputs[0], outputs[0], workers, [&](const PooledPatch& patch, int64_t offset) {
    if (patch.size() == 0) {
      if (!indices.empty()) indices[offset] = -1;
      return -std::numeric_limits<double>::infinity();
    }
    int64_t best = patch.first();
    double most = patch.values[best];
    patch.for_each([&](int64_t at) {
      const double x = patch.values[at];
      // Without a branch, which could not be foreseen.
      best += (at - best) & -static_cast<int64_t>(x > most);
      most = std::max(most, x);
      if (std::isnan(x)) [[unlikely]] {
        best = at;
        most = x;
      }
    });
    if (!indices.empty()) {
      indices[offset] =
          (patch.channel * input_size) + (column_major ? transposed_offset(best, sizes) : best);
    }
    return most;
  });
}

void AveragePool::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  pool(*this, inputs[0], outputs[0], workers, [&](const PooledPatch& patch, int64_t /*offset*/) {
    const int64_t count = count_include_pad ? patch.padded_size() : patch.size();
    // The mean of equal values is that value, however their sum rounds.
    bool are_equal = count > 0 && count == patch.size();
    double sum = 0;
    patch.for_each([&](int64_t at) {
      sum += patch.values[at];
      are_equal = are_equal && patch.values[at] == patch.values[patch.first()];
    });
    return are_equal ? patch.values[patch.first()] : sum / static_cast<double>(count);
  });
}

void LpPool::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  const auto power = static_cast<double>(p);
  pool(*this, inputs[0], outputs[0], workers, [&](const PooledPatch& patch, int64_t /*offset*/) {
    double sum = 0;
    patch.for_each([&](int64_t at) {
      const double x = std::abs(patch.values[at]);
      sum += p == 1 ? x : x * (p == 2 ? x : std::pow(x, power - 1));
    });
    return p == 1 ? sum : std::pow(sum, 1 / power);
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

void GlobalAveragePool::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  reduce_channels(Reduce::Kind::Mean, inputs[0], outputs[0], workers);
}

void GlobalMaxPool::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  reduce_channels(Reduce::Kind::Max, inputs[0], outputs[0], workers);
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
