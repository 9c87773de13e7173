// Operators on boxes in a picture: non-maximum suppression and RoiAlign.
#include "ops/selection/boxes.h"

#include <algorithm>

#include "base/errors.h"
#include "gpu/operators/axes.h"
#include "gpu/operators/kernels.h"
#include "gpu/operators/scan.h"
#include "gpu/operators/sort.h"
#include "ops/windows/roi.h"

namespace ferrule::gpu {

#include "gpu/kernels/roi_align.params"
#include "gpu/kernels/suppress.params"

namespace {

class SuppressKernel final : public Kernel {
 public:
  explicit SuppressKernel(bool is_centered) : is_centered_(is_centered) {}

  std::string_view name() const override { return "suppress"; }

  void encode(const Call& call, Encoder& encoder) const override {
    constexpr int64_t kMostBoxes = 1 << 18;  // Each block of them takes two launches.
    const Shape& shape = call.inputs[1].shape;
    const int64_t rows = call.outputs[0].shape[0];
    if (shape[2] > kMostBoxes) unsupported("{} boxes are too many", shape[2]);
    const int64_t lanes = rows != 0 ? shape[0] * shape[1] : 0;
    const SuppressParameters p{
        .lanes = to_int(lanes),
        .classes = to_int(shape[1]),
        .size = to_int(shape[2]),
        .entries = to_int(ceil_divide(shape[2], kSuppressBlock) * kSuppressBlock),
        .capacity = to_int(rows != 0 ? rows / lanes : 0),
        .is_centered = is_centered_ ? 1 : 0,
        .has_overlap = call.inputs[3] ? 1 : 0,
        .has_least = call.inputs[4] ? 1 : 0};
    const Choice choice = lanes != 0 ? launch_choice(p, encoder) : Choice{};
    const Argument starts = lanes != 0 ? encoder.scratch(lanes * sizeof(int64_t)) : Argument{};
    Scan{.shape = {lanes},
         .axis = 0,
         .x = {choice.counts, DataType::Int32, {1}},
         .y = {starts, DataType::Int64, {1}},
         .is_exclusive = true,
         .total = encoder.output(1)}
        .launch(encoder);
    encoder.launch("suppress_list", {choice.states, choice.positions, starts, encoder.input(3)},
                   {encoder.output(0), encoder.fault()}, p,
                   threads(std::max<int64_t>(lanes * p.size, 1)));
  }

 private:
  struct Choice {
    Argument positions;
    Argument states;
    Argument counts;
  };

  static std::array<int64_t, 3> threads(int64_t count) {
    return flat_groups(ceil_divide(to_int(count), kWalkThreads));
  }

  static Choice launch_choice(SuppressParameters p, Encoder& encoder) {
    constexpr int64_t kEnoughThreads = 1 << 16;
    const auto words = [&](int64_t count) { return encoder.scratch(count * sizeof(uint)); };
    const int64_t lanes = p.lanes;
    const auto [scores, positions] = launch_sort(encoder.input(1), lanes, p.size, true, encoder);
    const Argument least = encoder.input(4);
    const Argument corners = words(4 * lanes * p.entries);
    const Argument states = words(lanes * p.entries);
    const Argument rivals = words(lanes * kSuppressBlock * kSuppressWords);
    const Argument counts = words(lanes);
    encoder.launch("suppress_prepare", {encoder.input(0), scores, positions, least},
                   {corners, states, counts}, p, threads(lanes * p.entries));
    for (; p.first < p.entries; p.first += kSuppressBlock) {
      const int64_t unsettled = lanes * (p.entries - p.first);
      p.parts = unsettled < kEnoughThreads ? kSuppressWords : 1;
      encoder.launch("suppress_compare", {corners, counts, encoder.input(3)}, {states, rivals}, p,
                     threads(unsettled * p.parts));
      encoder.launch("suppress_choose", {rivals, scores, least}, {states, counts}, p,
                     threads(lanes));
    }
    return {positions, states, counts};
  }

  bool is_centered_;
};

class RoiAlignKernel final : public StridedKernel {
 public:
  explicit RoiAlignKernel(const ops::RoiAlign& op) : op_(op) {}

  std::string_view name() const override { return "roi align"; }

  void encode(const Call& call, Encoder& encoder) const override {
    const Operand& x = call.inputs[0];
    const Operand& boxes = call.inputs[1];
    const Operand& y = call.outputs[0];
    constexpr int64_t kLongest = 1 << 22;  // Floats count so far exactly.
    if (element_count(x.shape) == 0 || std::max(x.shape[2], x.shape[3]) > kLongest) {
      unsupported("the picture is empty or too large");
    }
    const auto stride = [&](std::size_t axis) { return step_along(x, axis); };
    const auto along = [&](std::size_t axis, int64_t edge) {
      return RoiAxis{to_int(x.shape[axis]), to_int(stride(axis)), to_int(y.shape[axis]),
                     to_int(edge * boxes.strides[1]), to_int((edge + 2) * boxes.strides[1])};
    };
    const Argument from = encoder.input(0);
    const Argument to = encoder.output(0);
    Axes axes(y.shape, {y.strides,
                        {0, x.strides[1], 0, 0},
                        position_along(0, 4),
                        position_along(2, 4),
                        position_along(3, 4)});
    const bool is_wide = axes.is_four_wide(0, to) && axes.is_four_wide(1, from) &&
                         (stride(0) | stride(2) | stride(3)) % 4 == 0;
    if (is_wide) axes.take_fours();
    const RoiAlignParameters parameters{.walk = axes.walk(),
                                        .down = along(2, 1),
                                        .across = along(3, 0),
                                        .pictures = to_int(x.shape[0]),
                                        .picture_stride = to_int(stride(0)),
                                        .box_stride = to_int(boxes.strides[0]),
                                        .index_stride = to_int(call.inputs[2].strides[0]),
                                        .index_type = to_number_type(call.inputs[2].type),
                                        .ratio = to_int(std::max<int64_t>(op_.ratio, 0)),
                                        .scale = static_cast<float>(op_.scale),
                                        .takes_max = op_.takes_max ? 1 : 0,
                                        .half_pixel = op_.half_pixel ? 1 : 0,
                                        .wide = is_wide ? 1 : 0};
    encoder.launch("roi_align", {from, encoder.input(1), encoder.input(2)}, {to, encoder.fault()},
                   parameters, axes.groups());
  }

 private:
  ops::RoiAlign op_;
};

}  // namespace

KernelPtr lower_boxes(const Node& node, Lowering& /*lowering*/) {
  if (const auto* op = node.as<ops::PaddedNonMaxSuppression>()) {
    return std::make_unique<SuppressKernel>(op->centered);
  }
  const auto* op = node.as<ops::RoiAlign>();
  const bool fits = op != nullptr && node.inputs[0]->type == DataType::Float32 &&
                    (op->ratio <= 0 || op->ratio * op->ratio <= kRoiMaxSamples);
  return fits ? std::make_unique<RoiAlignKernel>(*op) : nullptr;
}

}  // namespace ferrule::gpu
