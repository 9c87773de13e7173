// MaxPool, AveragePool and LpPool, of any rank and in any layout.
#include "ops/windows/pool.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "cpu/windows/separable.h"
#include "ops/quantized/quantized.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

class PoolKernel final : public SeparableKernel {
 public:
  PoolKernel(OpPtr op, simd::Combiner combiner) : op_(std::move(op)), combiner_(combiner) {}

  std::string_view name() const override {
    if (combiner_ == simd::Combiner::Max) return "max pool";
    return combiner_ == simd::Combiner::Mean ? "average pool" : "norm pool";
  }

 private:
  /// Outputs along the last axis that share one table: `count` from `first` on, and as many again
  /// for each further repeat.
  struct Part {
    int64_t first;
    int64_t count;
    int64_t repeats = 1;
  };

  /// A table for the whole of a long signal would take longer to make than to use.
  static std::vector<Part> parts_of(const ops::WindowAxis& axis, int64_t rows) {
    constexpr int64_t kBlock = 128;
    // Between these, the windows lie wholly on the input.
    const int64_t begin = ceil_divide(axis.pad_begin, axis.stride);
    const int64_t last_start =
        axis.pad_begin + axis.input - 1 - ((axis.kernel - 1) * axis.dilation);
    const int64_t end = std::min(floor_divide(last_start, axis.stride) + 1, axis.output);
    const int64_t repeats = (end - begin) / kBlock;
    if (repeats < (rows < 32 ? 3 : 16)) return {{0, axis.output}};
    const int64_t rest = begin + (repeats * kBlock);
    std::vector<Part> parts{{0, begin}, {begin, kBlock, repeats}, {rest, axis.output - rest}};
    std::erase_if(parts, [](const Part& part) { return part.count == 0; });
    return parts;
  }

  /// Where the rows of a window start, in steps along the last axis. That is for small windows
  /// whose rows no other window shares: one pass then does it all, and sums in the textbook's
  /// order.
  static std::optional<Shape> window_rows(const Operand& x,
                                          const std::vector<ops::WindowAxis>& windows) {
    constexpr int64_t kMostRows = 4;
    const int64_t step = x.strides.back();
    if (x.type != DataType::Float32 || step <= 0) return std::nullopt;
    Shape rows{0};
    for (std::size_t i = 0; i + 1 < windows.size(); ++i) {
      const ops::WindowAxis& axis = windows[i];
      const int64_t stride = x.strides[i + 2];
      if (axis.kernel > std::min(axis.stride, kMostRows / std::ssize(rows)) || axis.pad_begin > 0 ||
          ops::Reach(axis, axis.output - 1).inside < axis.kernel || stride < step ||
          stride % step != 0) {
        return std::nullopt;
      }
      for (const int64_t outer : std::exchange(rows, {})) {
        for (int64_t k = 0; k < axis.kernel; ++k)
          rows.push_back(outer + (k * axis.dilation * (stride / step)));
      }
    }
    return rows;
  }

  /// None if it is too large, or if a window misses the input.
  std::optional<SampleTable> table_of(const ops::WindowAxis& axis, const Part& part,
                                      const Shape& rows) const {
    const int64_t most = std::min(axis.kernel, axis.input) * std::ssize(rows);
    if (most > kMostTapsOfOutput || part.count * most > kMostTapsOfTable) return std::nullopt;
    const auto* average = dynamic_cast<const ops::AveragePool*>(op_.get());
    // A power of two keeps a sum from overflowing, and does not change how it rounds.
    const float weight = 1 / static_cast<float>(std::bit_ceil(static_cast<std::uint64_t>(most)));
    SampleTable table(combiner_);
    table.bounds.reserve(part.count + 1);
    table.taps.reserve(part.count * most);
    for (int64_t output = part.first; output < part.first + part.count; ++output) {
      const ops::Reach reach(axis, output);
      if (reach.inside == 0) return std::nullopt;
      for (const int64_t row : rows) {
        for (int64_t k = 0; k < reach.inside; ++k)
          table.add(row + reach.first + (k * axis.dilation), weight);
      }
      table.end_output();
      if (average == nullptr) continue;
      const int64_t counted = average->count_include_pad ? reach.padded : reach.inside;
      table.divisors.push_back(weight * static_cast<float>(counted * std::ssize(rows)));
    }
    return table;
  }

  /// Returns false if the plain kernel must do it.
  bool pool(Stream& stream, const Operand& x, const Operand& y,
            const std::vector<ops::WindowAxis>& windows, const Part& part) const {
    const std::optional<Shape> rows = window_rows(x, windows);
    std::vector<std::optional<SampleTable>> tables(x.rank());
    std::vector<SampledAxis> axes;
    axes.reserve(x.rank() + 1);
    for (const std::size_t axis : order_of(x)) {
      SampledAxis sampled{y.shape[axis], x.strides[axis], y.strides[axis]};
      const bool is_last = axis + 1 == x.rank();
      if (is_last && part.repeats > 1) {
        axes.push_back({part.repeats, part.count * windows.back().stride * sampled.from_stride,
                        part.count * sampled.to_stride});
      }
      if (is_last) sampled.outputs = part.count;
      if (axis >= 2 && rows && !is_last) {
        sampled.from_stride *= std::min(windows[axis - 2].stride, x.shape[axis]);
      } else if (axis >= 2) {
        tables[axis] = table_of(windows[axis - 2], is_last ? part : Part{0, sampled.outputs},
                                rows.value_or(Shape{0}));
        if (!tables[axis]) return false;
        sampled.table = &*tables[axis];
      }
      axes.push_back(sampled);
    }
    const auto size = static_cast<int64_t>(element_size(x.type));
    resample(stream, x.type, x.buffer + (x.offset * size),
             y.buffer + ((y.offset + (part.first * y.strides.back())) * size), axes);
    return true;
  }

  void compute(const Call& call, Stream& stream) const override {
    const auto windows = static_cast<const ops::Pool&>(*op_).axes(call.inputs[0].shape);
    const int64_t rows = element_count(call.outputs[0].shape) / windows.back().output;
    for (const Part& part : parts_of(windows.back(), rows)) {
      if (!pool(stream, call.inputs[0], call.outputs[0], windows, part))
        return runtime::run_plain(*op_, call, stream);
    }
  }

  OpPtr op_;
  simd::Combiner combiner_;
};

}  // namespace

KernelPtr lower_pool(const Node& node, const Lowering& /*lowering*/) {
  const DataType type = node.inputs[0]->type;
  if ((type != DataType::Float32 && !ops::is_byte(type)) || node.outputs.size() > 1) return nullptr;
  const auto kernel = [&](simd::Combiner combiner) {
    return std::make_unique<PoolKernel>(node.op, combiner);
  };
  if (node.as<ops::MaxPool>() != nullptr) return kernel(simd::Combiner::Max);
  if (node.as<ops::AveragePool>() != nullptr) return kernel(simd::Combiner::Mean);
  const auto* norm = node.as<ops::LpPool>();
  return norm != nullptr && norm->p == 2 ? kernel(simd::Combiner::Norm) : nullptr;
}

}  // namespace ferrule::cpu
