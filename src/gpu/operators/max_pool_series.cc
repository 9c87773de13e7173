// MaxPoolSeries, over pictures however they lie.
#include "ops/windows/max_pool_series.h"

#include "gpu/operators/axes.h"
#include "gpu/operators/kernels.h"

namespace ferrule::gpu {

#include "gpu/kernels/max_pool_series.params"

namespace {

static_assert(2 * ops::MaxPoolSeries::kMaxReach < kSeriesSide);

class MaxPoolSeriesKernel final : public StridedKernel {
 public:
  explicit MaxPoolSeriesKernel(const ops::MaxPoolSeries& op) : op_(op) {}

  std::string_view name() const override { return "max pool series"; }
  Halves reads_halves(std::size_t /*input*/) const override { return Halves::Forwarded; }
  bool writes_halves() const override { return true; }

  void encode(const Call& call, Encoder& encoder) const override {
    const Operand& x = call.inputs[0];
    const Operand& y = call.outputs[0];
    const SeriesAxis down = axis_of(call, 2);
    const SeriesAxis across = axis_of(call, 3);
    Axes groups({x.shape[0], x.shape[1], ceil_divide(down.size, down.tile),
                 ceil_divide(across.size, across.tile)},
                {{x.strides[0], x.strides[1], 0, 0},
                 {y.strides[0], y.strides[1], 0, 0},
                 position_along(2, 4),
                 position_along(3, 4)});
    const int part_step = to_int(x.shape[1] * y.strides[1]);
    const int steps = down.x_step | down.y_step | across.x_step | across.y_step | part_step;
    const bool is_wide = groups.is_four_wide(0, encoder.input(0)) &&
                         groups.is_four_wide(1, encoder.output(0)) && steps % 4 == 0;
    if (is_wide) groups.take_fours();
    const MaxPoolSeriesParameters parameters{.groups = groups.walk(),
                                             .down = down,
                                             .across = across,
                                             .count = to_int(op_.count),
                                             .part_step = part_step,
                                             .wide = is_wide ? 1 : 0};
    encoder.launch("max_pool_series", {encoder.input(0)}, {encoder.output(0)}, parameters,
                   flat_groups(groups.count()));
  }

 private:
  SeriesAxis axis_of(const Call& call, std::size_t axis) const {
    const int64_t size = call.inputs[0].shape[axis];
    const int64_t radius = op_.radii[axis - 2];
    to_int(size + (2 * int64_t{kSeriesSide}));  // The farthest that the kernel counts.
    return {.size = to_int(size),
            .radius = to_int(radius),
            .tile = to_int(size <= kSeriesSide ? size : kSeriesSide - (2 * radius * op_.count)),
            .x_step = to_int(step_along(call.inputs[0], axis)),
            .y_step = to_int(step_along(call.outputs[0], axis))};
  }

  ops::MaxPoolSeries op_;
};

}  // namespace

KernelPtr lower_max_pool_series(const Node& node, Lowering& /*lowering*/) {
  const auto* op = node.as<ops::MaxPoolSeries>();
  return op != nullptr ? std::make_unique<MaxPoolSeriesKernel>(*op) : nullptr;
}

}  // namespace ferrule::gpu
