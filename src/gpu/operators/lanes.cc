// Reductions, Softmax and normalisations: operators on the lanes of a tensor along some axes.
#include <algorithm>
#include <bit>
#include <utility>

#include "base/errors.h"
#include "gpu/operators/axes.h"
#include "gpu/operators/kernels.h"
#include "ops/reductions/normalization.h"
#include "ops/reductions/reduce.h"
#include "ops/reductions/softmax.h"
#include "ops/selection/ranking.h"
#include "ops/windows/pool.h"

namespace ferrule::gpu {

#include "gpu/kernels/lanes.params"

namespace {

/// The most elements of a lane that one thread takes, so that three passes stay within the
/// kernels' limit on loops.
constexpr int64_t kMaxTurns = 8192;

int64_t power_of_two_from(int64_t least) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(least)));
}

/// Shares out the lanes among teams of threads.
class Teams {
 public:
  /// The operands are x, and then any of y, the scale and the bias. `spanned` marks a lane's axes.
  Teams(const Shape& shape, const std::vector<bool>& spanned, const std::vector<Strides>& operands,
        const std::vector<Argument>& arguments)
      : lanes_(only(shape, spanned, false), operands),
        along_(only(shape, spanned, true), operands) {
    length_ = along_.count();
    if (length_ == 0) unsupported("the lanes are empty");
    is_wide_ = !along_.repeats(0);
    for (std::size_t i = 0; i < operands.size(); ++i) {
      is_wide_ = is_wide_ && (along_.repeats(i) ||
                              (along_.is_four_wide(i, arguments[i]) && lanes_.keeps_fours(i)));
    }
    // Neighbouring threads take neighbours in memory: of one lane, or else of several.
    const bool lies_across =
        std::abs(along_.all()[0].strides[0]) != 1 && std::abs(lanes_.all()[0].strides[0]) == 1;
    if (is_wide_) along_.take_fours();
    constexpr int64_t kEnoughLanes = 1 << 15;
    const int64_t side_by_side = std::min<int64_t>(power_of_two_from(lanes_.count()),
                                                   lanes_.count() < kEnoughLanes ? 16 : 64);
    team_ = std::min(power_of_two_from(ceil_divide(along_.count(), kKeptTurns)),
                     kWalkThreads / (lies_across ? side_by_side : 1));
    apart_ = lies_across ? kWalkThreads / team_ : 1;
  }

  int64_t steps() const { return along_.count(); }
  int64_t turns() const { return ceil_divide(steps(), team_); }
  int64_t group_count() const { return ceil_divide(lanes_.count(), kWalkThreads / team_); }

  /// Whether the lanes have one axis, along which so many of the first operands are four-wide, and
  /// their teams can keep them in registers.
  bool has_short_rows(std::size_t operands) const {
    const auto steps = std::span(along_.all()[0].strides).first(operands);
    return is_wide_ && along_.all().size() == 1 && turns() <= kKeptTurns &&
           std::ranges::count(steps, 4) == std::ssize(steps);
  }

  LaneParameters parameters(int kind) const {
    return {.lanes = lanes_.walk(),
            .along = along_.walk(),
            .wide = is_wide_ ? 1 : 0,
            .team = to_int(team_),
            .apart = to_int(apart_),
            .team_bits = std::countr_zero(static_cast<std::uint64_t>(team_)),
            .apart_bits = std::countr_zero(static_cast<std::uint64_t>(apart_)),
            .kind = kind,
            .part = to_int(steps()),
            .share = 1 / static_cast<float>(length_),
            .last_weight = 1};
  }

  /// For a kernel that cannot cut a lane in parts.
  std::array<int64_t, 3> whole_groups() const {
    if (turns() > kMaxTurns) unsupported("lanes of {} elements are too long", length_);
    return flat_groups(group_count());
  }

 private:
  static Shape only(Shape shape, const std::vector<bool>& spanned, bool wanted) {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (spanned[axis] != wanted) shape[axis] = 1;
    }
    return shape;
  }

  Axes lanes_;
  Axes along_;
  int64_t length_;
  bool is_wide_;
  int64_t team_;
  int64_t apart_;
};

std::vector<bool> axes_between(std::size_t first, std::size_t end, std::size_t rank) {
  std::vector<bool> spanned(rank);
  for (std::size_t axis = first; axis < end; ++axis) spanned[axis] = true;
  return spanned;
}

class ReduceKernel final : public StridedKernel {
 public:
  /// Without an operator, it pools whole channels.
  ReduceKernel(std::shared_ptr<const ops::Reduce> op, int kind, int finish)
      : op_(std::move(op)), kind_(kind), finish_(finish) {}

  std::string_view name() const override { return "reduce"; }
  Halves reads_halves(std::size_t input) const override {
    return input == 0 ? Halves::Accepted : Halves::Refused;
  }

  AxisOrder output_order(InputViews inputs, const Shape& output) const override {
    return inputs[0]->rank() == output.size() ? inputs[0]->order() : row_major(output.size());
  }

  void encode(const Call& call, Encoder& encoder) const override {
    const Operand& x = call.inputs[0];
    const Operand& y = call.outputs[0];
    std::vector<bool> spanned = spanned_axes(call);
    Shape kept = x.shape;
    Strides results(x.rank());
    for (std::size_t axis = 0, next = 0; axis < x.rank(); ++axis) {
      if (spanned[axis]) kept[axis] = 1;
      if (!spanned[axis]) results[axis] = y.strides[next];
      if (!spanned[axis] || y.rank() == x.rank()) ++next;
    }
    const Argument from = encoder.input(0);
    const Argument to = encoder.output(0);
    const Teams whole(x.shape, spanned, {x.strides, results}, {from, to});
    const int64_t part = ceil_divide(whole.steps(), parts_for(whole, encoder.driver().limits()));
    const int64_t parts = ceil_divide(whole.steps(), part);
    if (parts == 1) return launch_last(whole, kind_, 1, from, to, encoder);

    // Each part of a lane gives a number, and those are the lanes of a second launch.
    Strided partial = Strided::dense(kept, x.order());
    for (std::size_t axis = 0; axis < x.rank(); ++axis) {
      if (spanned[axis]) partial.strides[axis] = 0;
    }
    const int64_t lanes = element_count(kept);
    const Argument scratch = encoder.scratch(lanes * parts * sizeof(float));
    const Teams first(x.shape, spanned, {x.strides, partial.strides}, {from, scratch});
    LaneParameters parameters = first.parameters(kind_);
    parameters.finish = finish_ == kLaneMean ? kLaneMean : kLaneAsItIs;
    parameters.part = to_int(part);
    parameters.part_stride = to_int(lanes);
    std::array<int64_t, 3> groups = flat_groups(first.group_count());
    groups[2] = parts;
    encoder.launch("reduce", {from}, {scratch}, parameters, groups);

    kept.push_back(parts);
    partial.strides.push_back(lanes);
    results.push_back(0);
    const Teams second(kept, axes_between(x.rank(), kept.size(), kept.size()),
                       {partial.strides, results}, {scratch, to});
    const float last_weight =
        static_cast<float>(whole.steps() - ((parts - 1) * part)) / static_cast<float>(part);
    launch_last(second, kind_ > kLaneMax ? kLaneSum : kind_, last_weight, scratch, to, encoder);
  }

 private:
  std::vector<bool> spanned_axes(const Call& call) const {
    const std::size_t rank = call.inputs[0].rank();
    if (!op_) return axes_between(2, rank, rank);
    std::vector<bool> spanned(rank);
    const std::vector<std::size_t> axes = op_->axes(CallFacts(call)).value();
    for (const std::size_t axis : axes) spanned[axis] = true;
    return spanned;
  }

  /// Enough to fill the device, and to keep each thread's sum short.
  static int64_t parts_for(const Teams& teams, const Limits& limits) {
    const int64_t to_fill = ceil_divide(int64_t{4} * limits.compute_units, teams.group_count());
    return std::max(std::min(to_fill, teams.turns() / 32), ceil_divide(teams.turns(), 1024));
  }

  void launch_last(const Teams& teams, int kind, float last_weight, const Argument& from,
                   const Argument& to, Encoder& encoder) const {
    LaneParameters parameters = teams.parameters(kind);
    parameters.finish = finish_;
    parameters.last_weight = last_weight;
    encoder.launch("reduce", {from}, {to}, parameters, teams.whole_groups());
  }

  std::shared_ptr<const ops::Reduce> op_;
  int kind_;
  int finish_;
};

class ArgExtremeKernel final : public StridedKernel {
 public:
  explicit ArgExtremeKernel(const ops::ArgExtreme& op) : op_(op) {}

  std::string_view name() const override { return "arg extreme"; }

  AxisOrder output_order(InputViews /*inputs*/, const Shape& output) const override {
    return row_major(output.size());
  }

  void encode(const Call& call, Encoder& encoder) const override {
    const Operand& x = call.inputs[0];
    const std::size_t along = resolve_axis(op_.axis, x.rank());
    Strides results = call.outputs[0].strides;
    if (!op_.keep_dims) results.insert(results.begin() + static_cast<std::ptrdiff_t>(along), 0);
    results[along] = 0;
    const Argument from = encoder.input(0);
    const Argument to = encoder.output(0);
    const Teams teams(x.shape, axes_between(along, along + 1, x.rank()), {x.strides, results},
                      {from, to});
    LaneParameters parameters = teams.parameters(op_.largest ? kLaneMax : kLaneMin);
    parameters.finish = op_.select_last ? kLaneLast : kLaneFirst;
    encoder.launch("arg_extreme", {from}, {to}, parameters, teams.whole_groups());
  }

 private:
  ops::ArgExtreme op_;
};

class SoftmaxKernel final : public StridedKernel {
 public:
  SoftmaxKernel(const ops::LaneOp& op, int kind)
      : axis_(op.axis), flattens_(op.flatten), kind_(kind) {}

  std::string_view name() const override { return "softmax"; }

  void encode(const Call& call, Encoder& encoder) const override {
    const Operand& x = call.inputs[0];
    const std::size_t first = resolve_axis(axis_, x.rank());
    const Argument from = encoder.input(0);
    const Argument to = encoder.output(0);
    const Teams teams(x.shape, axes_between(first, flattens_ ? x.rank() : first + 1, x.rank()),
                      {x.strides, call.outputs[0].strides}, {from, to});
    encoder.launch("softmax", {from}, {to}, teams.parameters(kind_), teams.whole_groups());
  }

 private:
  int64_t axis_;
  bool flattens_;
  int kind_;
};

struct Normalization {
  float epsilon;
  bool centres = true;

  /// Lanes start at this axis, and the scale and the bias broadcast. Without one, a lane is a group
  /// of channels, and those two have an element for each channel or for each group.
  std::optional<int64_t> axis = {};
  int64_t groups = 0;  ///< 0 for as many as there are channels.
  bool per_group = false;
};

class NormalizeKernel final : public StridedKernel {
 public:
  explicit NormalizeKernel(Normalization how) : how_(how) {}

  std::string_view name() const override { return "normalize"; }
  Halves reads_halves(std::size_t input) const override {
    return input == 0 ? Halves::Accepted : Halves::Refused;
  }
  bool writes_halves() const override { return true; }

  void encode(const Call& call, Encoder& encoder) const override {
    Shape shape = call.inputs[0].shape;
    std::vector<Strides> strides = {call.inputs[0].strides, call.outputs[0].strides};
    std::vector<Argument> arguments = {encoder.input(0), encoder.output(0)};
    for (std::size_t i = 1; i < call.inputs.size() && call.inputs[i]; ++i) {
      arguments.push_back(encoder.input(i));
      strides.push_back(how_.axis ? call.inputs[i].broadcast(shape).strides
                                  : Strides(shape.size()));
      if (!how_.axis) strides.back()[1] = call.inputs[i].strides[0];
    }
    if (!how_.axis) split_channels(shape, strides);
    const std::size_t first = how_.axis ? resolve_axis(*how_.axis, shape.size()) : 2;
    const Teams teams(shape, axes_between(first, shape.size(), shape.size()), strides, arguments);
    LaneParameters parameters = teams.parameters((how_.centres ? kLaneCentres : 0) |
                                                 (arguments.size() == 4 ? kLaneHasBias : 0));
    parameters.epsilon = how_.epsilon;
    const bool has_rows = arguments.size() > 2 && teams.has_short_rows(arguments.size());
    arguments.resize(4);
    encoder.launch(has_rows ? "normalize_rows" : "normalize",
                   {arguments[0], arguments[2], arguments[3]}, {arguments[1]}, parameters,
                   teams.whole_groups());
  }

 private:
  /// Axis 1 becomes the groups, and a new last axis the channels in one.
  void split_channels(Shape& shape, std::vector<Strides>& strides) const {
    const int64_t members = how_.groups > 0 ? shape[1] / how_.groups : 1;
    shape[1] /= members;
    shape.push_back(members);
    for (std::size_t i = 0; i < strides.size(); ++i) {
      const bool is_per_group = how_.per_group && i >= 2;
      strides[i].push_back(is_per_group ? 0 : strides[i][1]);
      if (!is_per_group) strides[i][1] *= members;
    }
  }

  Normalization how_;
};

KernelPtr lower_reduce(const std::shared_ptr<const ops::Reduce>& op) {
  const auto make = [&](int kind, int finish = kLaneAsItIs) {
    return std::make_unique<ReduceKernel>(op, kind, finish);
  };
  switch (op->kind) {
    case ops::Reduce::Kind::Sum:
      return make(kLaneSum);
    case ops::Reduce::Kind::Mean:
      return make(kLaneSum, kLaneMean);
    case ops::Reduce::Kind::Prod:
      return make(kLaneProduct);
    case ops::Reduce::Kind::Min:
      return make(kLaneMin);
    case ops::Reduce::Kind::Max:
      return make(kLaneMax);
    case ops::Reduce::Kind::L1:
      return make(kLaneSumOfSizes);
    case ops::Reduce::Kind::L2:
      return make(kLaneSumOfSquares, kLaneRoot);
    case ops::Reduce::Kind::SumSquare:
      return make(kLaneSumOfSquares);
    case ops::Reduce::Kind::LogSum:
      return make(kLaneSum, kLaneLogarithm);
    default:
      return nullptr;
  }
}

std::optional<Normalization> normalization_of(const Node& node) {
  if (const auto* op = node.as<ops::LayerNormalization>()) return {{op->epsilon, true, op->axis}};
  if (const auto* op = node.as<ops::RMSNormalization>()) return {{op->epsilon, false, op->axis}};
  if (const auto* op = node.as<ops::InstanceNormalization>()) return {{op->epsilon}};
  if (const auto* op = node.as<ops::GroupNormalization>()) {
    return {{op->epsilon, true, std::nullopt, op->groups, op->per_group}};
  }
  return std::nullopt;
}

}  // namespace

KernelPtr lower_lanes(const Node& node, Lowering& /*lowering*/) {
  if (node.inputs[0]->type != DataType::Float32 || node.outputs.size() != 1) return nullptr;
  if (const auto op = std::dynamic_pointer_cast<const ops::Reduce>(node.op))
    return lower_reduce(op);
  if (node.as<ops::GlobalAveragePool>() != nullptr) {
    return std::make_unique<ReduceKernel>(nullptr, kLaneSum, kLaneMean);
  }
  if (node.as<ops::GlobalMaxPool>() != nullptr) {
    return std::make_unique<ReduceKernel>(nullptr, kLaneMax, kLaneAsItIs);
  }
  if (const auto* op = node.as<ops::ArgExtreme>()) return std::make_unique<ArgExtremeKernel>(*op);
  if (const auto* op = node.as<ops::Softmax>()) {
    return std::make_unique<SoftmaxKernel>(*op, kLaneSoftmax);
  }
  if (const auto* op = node.as<ops::LogSoftmax>()) {
    return std::make_unique<SoftmaxKernel>(*op, kLaneLogSoftmax);
  }
  const std::optional<Normalization> how = normalization_of(node);
  const auto is_float = [](const Value* x) { return x == nullptr || x->type == DataType::Float32; };
  return how && std::ranges::all_of(node.inputs, is_float) ? std::make_unique<NormalizeKernel>(*how)
                                                           : nullptr;
}

}  // namespace ferrule::gpu
