// GridSample of up to three spatial axes, in any mode.
#include "ops/windows/grid_sample.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "cpu/windows/point_sampler.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

class GridSampleKernel final : public Kernel {
 public:
  static constexpr std::size_t kMostAxes = 3;

  explicit GridSampleKernel(const ops::GridSample& op) : op_(op) {}

  std::string_view name() const override { return "grid sample"; }

  std::optional<AxisOrder> needs_copy(std::size_t /*input*/,
                                      const Strided& /*view*/) const override {
    return std::nullopt;
  }

  AxisOrder output_order(InputViews inputs, const Shape& output) const override {
    return is_consecutive(*inputs[0], 1) ? channels_last(output.size()) : row_major(output.size());
  }

  bool can_write(const Strided& view) const override { return as_points(view).has_value(); }

 private:
  /// [N, C, points].
  static std::optional<Strided> as_points(const Strided& view) {
    return view.reshaped(
        {view.shape[0], view.shape[1], element_count(std::span(view.shape).subspan(2))});
  }

  /// Adds the taps of a point whose coordinates lie `step` apart, the innermost axis first.
  template <std::size_t kAxes>
  void add_point(const Operand& x, const float* point, int64_t step, PointSampler& sampler) const {
    std::array<ops::GridTaps, kAxes> taps;
    for (std::size_t i = 0; i < kAxes; ++i)
      op_.taps_at(point[static_cast<int64_t>(i) * step], x.shape[1 + kAxes - i], taps[i]);
    const int64_t* const strides = &x.strides[2];
    const auto add_row = [&](int64_t offset, double weight) {
      for (const ops::GridTap& tap : taps[0])
        sampler.add(offset + (tap.index * strides[kAxes - 1]),
                    static_cast<float>(weight * tap.weight));
    };
    if constexpr (kAxes == 1) {
      add_row(0, 1);
    } else if constexpr (kAxes == 2) {
      for (const ops::GridTap& row : taps[1]) add_row(row.index * strides[0], row.weight);
    } else {
      for (const ops::GridTap& layer : taps[2]) {
        for (const ops::GridTap& row : taps[1])
          add_row((layer.index * strides[0]) + (row.index * strides[1]), layer.weight * row.weight);
      }
    }
    sampler.end_point();
  }

  /// Adds `count` points of picture `item`, from `first` on.
  template <std::size_t kAxes>
  void add_points(const Operand& x, const Operand& grid, int64_t item, int64_t first, int64_t count,
                  PointSampler& sampler) const {
    std::array<int64_t, kAxes> position;
    for (std::size_t i = kAxes; i-- > 0; first /= grid.shape[1 + i])
      position[i] = first % grid.shape[1 + i];
    for (int64_t done = 0; done < count; ++done) {
      const float* point = grid.first<float>() + (item * grid.strides[0]);
      for (std::size_t i = 0; i < kAxes; ++i) point += position[i] * grid.strides[1 + i];
      add_point<kAxes>(x, point, grid.strides.back(), sampler);
      for (std::size_t i = kAxes; i-- > 0 && ++position[i] == grid.shape[1 + i];) position[i] = 0;
    }
  }

  void compute(const Call& call, Stream& stream) const override {
    const std::size_t axes = call.inputs[0].rank() - 2;
    if (axes > kMostAxes || element_count(call.inputs[0].shape) == 0)
      return runtime::run_plain(op_, call, stream);
    const Strided y = *as_points(call.outputs[0]);
    const int64_t points = y.shape[2];
    const int64_t taps = int64_t{1}
                         << (axes * (op_.mode == ops::GridSample::Mode::Nearest ? 0 : op_.reach()));
    const Operand x =
        for_sampling(stream, call.inputs[0],
                     static_cast<double>(y.shape[0] * points) * static_cast<double>(taps));
    constexpr std::array kByAxes{&GridSampleKernel::add_points<1>, &GridSampleKernel::add_points<2>,
                                 &GridSampleKernel::add_points<3>};
    const auto sample = [&](int64_t begin, int64_t end) {
      PointSampler sampler(stream.simd, simd::Combiner::Sum, x, y.strides[2], y.strides[1]);
      while (begin < end) {
        const int64_t item = begin / points;
        const int64_t first = begin % points;
        const int64_t count = std::min(points - first, end - begin);
        sampler.start(
            item, call.outputs[0].first<float>() + (item * y.strides[0]) + (first * y.strides[2]));
        (this->*kByAxes[axes - 1])(x, call.inputs[1], item, first, count, sampler);
        begin += count;
      }
      sampler.flush();
    };
    stream.workers().share(y.shape[0] * points, taps * (8 + y.shape[1]), sample);
  }

  ops::GridSample op_;
};

}  // namespace

KernelPtr lower_grid_sample(const Node& node, const Lowering& /*lowering*/) {
  const auto* op = node.as<ops::GridSample>();
  if (op == nullptr || node.inputs[1]->type != DataType::Float32) return nullptr;
  return std::make_unique<GridSampleKernel>(*op);
}

}  // namespace ferrule::cpu
