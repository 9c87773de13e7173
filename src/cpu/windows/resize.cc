// Resize, of any rank and in any layout.
#include "ops/windows/resize.h"

#include <algorithm>

#include "cpu/windows/separable.h"
#include "graph/evaluate.h"
#include "ops/elements.h"
#include "ops/quantized/quantized.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

class ResizeKernel final : public SeparableKernel {
 public:
  explicit ResizeKernel(const ops::Resize& op) : op_(op) {}

  std::string_view name() const override { return "resize"; }

 private:
  bool picks() const { return op_.options.mode == ops::Resize::Mode::Nearest; }

  std::vector<ops::Taps> taps(const Call& call) const {
    std::vector<Tensor> parameters(1);
    for (const Operand& input : std::span(call.inputs).subspan(1)) {
      parameters.push_back(runtime::to_tensor(input));
    }
    const TensorFacts known(parameters);
    const Fact x{DataType::Float32, to_dims(call.inputs[0].shape)};
    std::vector<const Fact*> facts(InputFacts(known).begin(), InputFacts(known).end());
    facts[0] = &x;
    return op_.taps(facts);
  }

  SampleTable table_of(const ops::Taps& taps) const {
    SampleTable table(picks() ? simd::Combiner::Pick : simd::Combiner::Sum);
    table.bounds.reserve((taps.indices.size() / taps.width) + 1);
    table.taps.reserve(taps.indices.size());
    for (int64_t first = 0; first < std::ssize(taps.indices); first += taps.width) {
      for (int64_t i = first; i < first + taps.width; ++i) {
        const auto weight = static_cast<float>(taps.weights[i]);
        if (weight != 0) table.add(taps.indices[i], weight);
      }
      table.end_output();
    }
    return table;
  }

  /// The passes go in `order`. That is far too much work if an axis grows before another shrinks,
  /// and both by much. A long table that serves only a few rows does not repay its making.
  static bool is_tractable(const std::vector<ops::Taps>& taps, const AxisOrder& order,
                           const Shape& from, const Shape& to) {
    auto size = static_cast<double>(element_count(from));
    const double most = 8 * (size + static_cast<double>(element_count(to)));
    for (const std::size_t axis : order) {
      size *= static_cast<double>(to[axis]) / static_cast<double>(from[axis]);
      if (taps[axis].is_identity) continue;
      const bool is_wasted = to[axis] > 4096 && element_count(to) < 4 * to[axis];
      if (is_wasted || size > most || taps[axis].width > kMostTapsOfOutput ||
          std::ssize(taps[axis].indices) > kMostTapsOfTable) {
        return false;
      }
    }
    return true;
  }

  /// Picking moves bits, so it may take any four bytes for a float. Restates the axes so, if the
  /// elements allow it.
  static bool as_words(const Operand& x, const Operand& y, std::vector<SampledAxis>& axes) {
    const auto size = static_cast<int64_t>(element_size(x.type));
    SampledAxis inner{size, 1, 1};
    const SampledAxis& last = axes.back();
    const bool joins = last.table == nullptr && last.from_stride == 1 && last.to_stride == 1;
    if (joins) inner.outputs *= last.outputs;
    const auto is_whole = [&](int64_t elements) { return elements * size % 4 == 0; };
    const auto is_aligned = [&](const Operand& operand) {
      return reinterpret_cast<std::uintptr_t>(operand.buffer + (operand.offset * size)) % 4 == 0;
    };
    const auto steps_wholly = [&](const SampledAxis& axis) {
      return is_whole(axis.from_stride) && is_whole(axis.to_stride);
    };
    if (inner.outputs % 4 != 0 || !is_aligned(x) || !is_aligned(y) ||
        !std::all_of(axes.begin(), axes.end() - (joins ? 1 : 0), steps_wholly)) {
      return false;
    }
    if (joins) axes.pop_back();
    for (SampledAxis& axis : axes) {
      axis.from_stride = axis.from_stride * size / 4;
      axis.to_stride = axis.to_stride * size / 4;
    }
    axes.push_back({inner.outputs / 4, 1, 1});
    return true;
  }

  void extrapolate(Stream& stream, const std::vector<ops::Taps>& taps, const Operand& y) const {
    for (std::size_t axis = 0; axis < taps.size(); ++axis) {
      if (taps[axis].outside.empty()) continue;
      Tensor element(y.type, {});
      const double value = op_.options.extrapolation_value;
      ops::store<double>({&value, 1}, element);
      for (const int64_t position : taps[axis].outside) {
        const Strided slice = y.sliced(axis, position, 1);
        copy(stream, {Strided{}.broadcast(slice.shape), y.type, element.bytes().data()},
             {slice, y.type, y.buffer});
      }
    }
  }

  void compute(const Call& call, Stream& stream) const override {
    const Operand& x = call.inputs[0];
    const Operand& y = call.outputs[0];
    const std::vector<ops::Taps> all = taps(call);
    if (std::ranges::all_of(all, &ops::Taps::is_identity)) return copy(stream, x, y);
    const AxisOrder order = order_of(x);
    if (!is_tractable(all, order, x.shape, y.shape)) return runtime::run_plain(op_, call, stream);

    std::vector<std::optional<SampleTable>> tables(x.rank());
    std::vector<SampledAxis> axes;
    axes.reserve(x.rank() + 1);
    for (const std::size_t axis : order) {
      if (!all[axis].is_identity) tables[axis] = table_of(all[axis]);
      if (!tables[axis] && y.shape[axis] == 1) continue;
      axes.push_back({y.shape[axis], x.strides[axis], y.strides[axis],
                      tables[axis] ? &*tables[axis] : nullptr});
    }
    const DataType type = picks() && as_words(x, y, axes) ? DataType::Float32 : x.type;
    if (type != DataType::Float32 && !ops::is_byte(type) && type != DataType::Bool)
      return runtime::run_plain(op_, call, stream);
    const auto size = static_cast<int64_t>(element_size(x.type));
    resample(stream, type, x.buffer + (x.offset * size), y.buffer + (y.offset * size), axes);
    extrapolate(stream, all, y);
  }

  ops::Resize op_;
};

}  // namespace

KernelPtr lower_resize(const Node& node, const Lowering& /*lowering*/) {
  const auto* op = node.as<ops::Resize>();
  if (op == nullptr) return nullptr;
  const DataType type = node.inputs[0]->type;
  const bool is_real = ops::is_float(type) || ops::is_integer(type) || type == DataType::Bool;
  const bool suits = op->options.mode == ops::Resize::Mode::Nearest
                         ? is_real
                         : type == DataType::Float32 || ops::is_byte(type);
  return suits ? std::make_unique<ResizeKernel>(*op) : nullptr;
}

}  // namespace ferrule::cpu
