// TopK of floats, and the sort that it is made of.
#include <algorithm>

#include "gpu/operators/axes.h"
#include "gpu/operators/kernels.h"
#include "gpu/operators/sort.h"
#include "ops/selection/ranking.h"

namespace ferrule::gpu {

#include "gpu/kernels/top_k.params"

namespace {

void launch_top_k(TopKParameters p, const Argument& x, const Sorted& sorted, Encoder& encoder) {
  const int64_t lanes = p.lanes.count;
  Argument entries;
  for (int64_t span = std::min(p.size, kTopKFirstSpan);; span *= kTopKMerged) {
    p.new_span = to_int(std::min<int64_t>(span, p.size));
    p.new_runs = to_int(ceil_divide(p.size, span));
    const bool is_last = p.new_runs == 1;
    const int64_t words = to_int(2 * lanes * p.new_runs * std::min(p.k, p.new_span));
    const Argument y = is_last ? sorted.values : encoder.scratch(words * sizeof(uint));
    const Argument indices = is_last ? sorted.positions : Argument{};
    const int64_t groups = p.runs == 0
                               ? ceil_divide(to_int(lanes * p.new_runs), kWalkThreads / span)
                               : ceil_divide(lanes * p.runs * std::min(p.k, p.span), kWalkThreads);
    encoder.launch(p.runs == 0 ? "top_k_sort" : "top_k_merge", {x, entries}, {y, indices}, p,
                   flat_groups(groups));
    if (is_last) return;
    entries = y;
    p.runs = p.new_runs;
    p.span = p.new_span;
  }
}

class TopKKernel final : public StridedKernel {
 public:
  explicit TopKKernel(const ops::TopK& op) : axis_(op.axis), largest_(op.largest) {}

  std::string_view name() const override { return "top k"; }

  void encode(const Call& call, Encoder& encoder) const override {
    const Argument indices = call.outputs.size() > 1 ? encoder.output(1) : Argument{};
    launch_top_k(describe(call), encoder.input(0), {encoder.output(0), indices}, encoder);
  }

 private:
  TopKParameters describe(const Call& call) const {
    const Operand& x = call.inputs[0];
    const Operand& values = call.outputs[0];
    const std::size_t along = resolve_axis(axis_, x.rank());
    Strides words = call.outputs.back().strides;
    for (int64_t& stride : words) stride *= 2;
    Shape starts = x.shape;
    starts[along] = 1;
    return {
        .lanes = Axes(starts, {x.strides, values.strides, words}).walk(),
        .steps = {to_int(x.strides[along]), to_int(values.strides[along]), to_int(words[along])},
        .size = to_int(x.shape[along]),
        .k = to_int(values.shape[along]),
        .largest = largest_ ? 1 : 0,
        .has_indices = call.outputs.size() > 1 ? 1 : 0};
  }

  int64_t axis_;
  bool largest_;
};

}  // namespace

Sorted launch_sort(const Argument& x, int64_t lanes, int64_t length, bool descending,
                   Encoder& encoder) {
  const std::size_t count = to_int(lanes * length);
  const Sorted sorted{encoder.scratch(count * sizeof(float)),
                      encoder.scratch(count * sizeof(int64_t))};
  const TopKParameters p{.lanes = Axes({lanes}, {{length}, {length}, {2 * length}}).walk(),
                         .steps = {1, 1, 2},
                         .size = to_int(length),
                         .k = to_int(length),
                         .largest = descending ? 1 : 0,
                         .has_indices = 1};
  launch_top_k(p, x, sorted, encoder);
  return sorted;
}

KernelPtr lower_top_k(const Node& node, Lowering& /*lowering*/) {
  const auto* op = node.as<ops::TopK>();
  return op != nullptr && node.inputs[0]->type == DataType::Float32
             ? std::make_unique<TopKKernel>(*op)
             : nullptr;
}

}  // namespace ferrule::gpu
