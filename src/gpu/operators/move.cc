// Operators that only move elements, of any type.
#include <algorithm>
#include <numeric>
#include <utility>

#include "base/errors.h"
#include "gpu/operators/axes.h"
#include "gpu/operators/kernels.h"
#include "gpu/operators/scan.h"
#include "gpu/operators/sort.h"
#include "ops/movement/gather.h"
#include "ops/movement/rearrange.h"
#include "runtime/plain.h"

namespace ferrule::gpu {

#include "gpu/kernels/move.params"
#include "gpu/kernels/scatter.params"
#include "gpu/kernels/transpose.params"

namespace {

/// y[i] = x[i, and the positions that the indices give at i], for each i in `shape`.
struct Move {
  DataType type;
  Shape shape;
  Strides y;
  Strides x;

  /// For a gather.
  Strides indices = {};
  int64_t index_step = 0;
  Shape indexed_sizes = {};
  Strides indexed_strides = {};

  /// What a thread can move: words or halves if the elements are made of them, and otherwise bytes.
  int64_t unit() const { return std::gcd<int64_t>(element_size(type), 4); }
  int64_t units() const { return static_cast<int64_t>(element_size(type)) / unit(); }

  /// In units, with an axis more for those of an element.
  Axes axes(int64_t index_words) const {
    std::vector<Axes::Axis> axes = {{units(), {1, 1}}};
    for (std::size_t i = 0; i < shape.size(); ++i) {
      const int64_t index = indices.empty() ? 0 : indices[i];
      axes.push_back({shape[i], {y[i] * units(), x[i] * units(), index * index_words}});
    }
    return Axes(std::move(axes));
  }

  MoveParameters parameters(Axes& axes, const Argument& from, const Argument& to) const {
    const bool is_wide =
        unit() > 1 && axes.is_four_wide(0, to) && axes.is_four_wide(1, from) && axes.repeats(2) &&
        std::ranges::all_of(indexed_strides, [&](int64_t step) { return step * units() % 4 == 0; });
    if (is_wide) axes.take_fours();
    return {axes.walk(), to_int(is_wide ? 4 * unit() : unit())};
  }
};

/// If y is consecutive along one long axis of words or halves, and x along another.
bool launch_transpose(const Axes& axes, const Argument& x, const Argument& y, Encoder& encoder) {
  std::vector<Axes::Axis> tiles = axes.all();
  const auto is_long_run = [](const Axes::Axis& axis, std::size_t operand) {
    return axis.strides[operand] == 1 && axis.size >= kTransposeTile / 4;
  };
  const auto columns = std::find_if(tiles.begin() + 1, tiles.end(),
                                    [&](const Axes::Axis& axis) { return is_long_run(axis, 1); });
  if (!is_long_run(tiles[0], 0) || columns == tiles.end()) return false;
  TransposeParameters parameters{{},
                                 to_int(tiles[0].size),
                                 to_int(columns->size),
                                 to_int(tiles[0].strides[1]),
                                 to_int(columns->strides[0])};
  tiles[0].strides[2] = columns->strides[3] = 1;
  for (Axes::Axis* axis : {tiles.data(), &*columns}) {
    axis->size = ceil_divide(axis->size, kTransposeTile);
    for (int64_t& stride : axis->strides) stride *= kTransposeTile;
  }
  parameters.tiles = Axes(std::move(tiles)).walk();
  encoder.launch("transpose", {x}, {y}, parameters, flat_groups(parameters.tiles.count));
  return true;
}

void launch_copy(const Move& move, const Argument& x, Encoder& encoder) {
  const Argument y = encoder.output(0);
  Axes axes = move.axes(0);
  if ((move.unit() == 4 || y.is_half) && launch_transpose(axes, x, y, encoder)) return;
  const MoveParameters parameters = move.parameters(axes, x, y);
  encoder.launch("copy", {x}, {y}, parameters, axes.groups());
}

class CopyKernel final : public StridedKernel {
 public:
  std::string_view name() const override { return "copy"; }

  void encode(const Call& call, Encoder& encoder) const override {
    const Operand& y = call.outputs[0];
    launch_copy({y.type, y.shape, y.strides, call.inputs[0].strides}, encoder.input(0), encoder);
  }
};

class TileKernel final : public StridedKernel {
 public:
  std::string_view name() const override { return "tile"; }

  void encode(const Call& call, Encoder& encoder) const override {
    const Operand& x = call.inputs[0];
    const Operand& y = call.outputs[0];
    Move move{y.type, x.shape, y.strides, x.strides};
    for (std::size_t axis = 0; axis < x.rank(); ++axis) {
      move.shape.push_back(y.shape[axis] / x.shape[axis]);
      move.y.push_back(y.strides[axis] * x.shape[axis]);
      move.x.push_back(0);
    }
    launch_copy(move, encoder.input(0), encoder);
  }
};

class BlocksKernel final : public StridedKernel {
 public:
  explicit BlocksKernel(const ops::Blocks& op) : op_(op) {}

  std::string_view name() const override { return "blocks"; }

  void encode(const Call& call, Encoder& encoder) const override {
    const Operand& deep = op_.to_space ? call.inputs[0] : call.outputs[0];
    const Operand& wide = op_.to_space ? call.outputs[0] : call.inputs[0];
    const int64_t side = op_.block;
    const int64_t channels = wide.shape[1];
    // The axes are those of `deep`, with fewer channels, and then a block's rows and columns.
    const Strides& w = wide.strides;
    const Strides& d = deep.strides;
    const int64_t in_block = op_.channel_first ? d[1] : d[1] * channels;
    Move move{deep.type,
              {deep.shape[0], channels, deep.shape[2], deep.shape[3], side, side},
              {w[0], w[1], w[2] * side, w[3] * side, w[2], w[3]},
              {d[0], op_.channel_first ? d[1] * side * side : d[1], d[2], d[3], in_block * side,
               in_block}};
    if (!op_.to_space) std::swap(move.x, move.y);
    launch_copy(move, encoder.input(0), encoder);
  }

 private:
  ops::Blocks op_;
};

/// Range and ConstantOfShape. Sizes decide their elements, so the host computes them when it binds.
class TableKernel final : public Kernel {
 public:
  TableKernel(OpPtr op, bool is_uniform) : op_(std::move(op)), is_uniform_(is_uniform) {}

  std::string_view name() const override { return "table"; }

  void encode(const Call& call, Encoder& encoder) const override {
    // The session's memory limit does not count a table.
    constexpr int64_t kMaxElements = 1 << 16;
    const Operand& y = call.outputs[0];
    if (!is_uniform_ && element_count(y.shape) > kMaxElements) unsupported("the table is too long");
    std::vector<Tensor> inputs;
    for (const Operand& input : call.inputs) inputs.push_back(runtime::to_tensor(input));
    Tensor table = Tensor::uninitialized(y.type, is_uniform_ ? Shape{} : y.shape);
    op_->compute(inputs, {&table, 1}, {});
    const Strides strides = Strided::dense(table.shape()).broadcast(y.shape).strides;
    launch_copy({y.type, y.shape, y.strides, strides}, encoder.table(table.bytes()), encoder);
  }

 private:
  OpPtr op_;
  bool is_uniform_;
};

/// Takes the axes of x from `first` on that the indices give positions along.
void index_axes(Move& move, const Operand& x, std::size_t first, std::size_t count) {
  for (std::size_t axis = first; axis < first + count; ++axis) {
    move.indexed_sizes.push_back(x.shape[axis]);
    move.indexed_strides.push_back(step_along(x, axis));
  }
}

void append(Strides& to, const Strides& from, std::size_t begin, std::size_t end) {
  to.insert(to.end(), from.data() + begin, from.data() + end);
}

void gather_slices(Move& move, const Operand& x, const Operand& indices, int64_t axis) {
  const std::size_t along = resolve_axis(axis, x.rank());
  append(move.x, x.strides, 0, along);
  move.x.resize(along + indices.rank());
  append(move.x, x.strides, along + 1, x.rank());
  move.indices.resize(along);
  append(move.indices, indices.strides, 0, indices.rank());
  index_axes(move, x, along, 1);
}

void gather_elements(Move& move, const Operand& x, const Operand& indices, int64_t axis) {
  const std::size_t along = resolve_axis(axis, x.rank());
  move.x = x.strides;
  move.x[along] = 0;
  move.indices = indices.strides;
  index_axes(move, x, along, 1);
}

void gather_tuples(Move& move, const Operand& x, const Operand& indices, int64_t batch_rank) {
  const auto batch = static_cast<std::size_t>(batch_rank);
  const auto depth = static_cast<std::size_t>(indices.shape.back());
  append(move.x, x.strides, 0, batch);
  move.x.resize(indices.rank() - 1);
  append(move.x, x.strides, batch + depth, x.rank());
  append(move.indices, indices.strides, 0, indices.rank() - 1);
  move.index_step = depth > 1 ? indices.strides.back() : 0;
  index_axes(move, x, batch, depth);
}

/// Of the call's second input.
int index_words(const Call& call) { return call.inputs[1].type == DataType::Int64 ? 2 : 1; }

MoveParameters with_indices(MoveParameters parameters, const Move& move, const Call& call) {
  if (std::ssize(move.indexed_sizes) > kMaxIndexDepth) unsupported("the indices are too deep");
  parameters.index_words = index_words(call);
  parameters.index_step = to_int(move.index_step * parameters.index_words);
  for (std::size_t i = 0; i < move.indexed_sizes.size(); ++i) {
    parameters.indexed[parameters.depth++] = {to_int(move.indexed_sizes[i]),
                                              to_int(move.indexed_strides[i] * move.units())};
  }
  return parameters;
}

class GatherKernel final : public StridedKernel {
 public:
  using Describe = void (*)(Move&, const Operand& x, const Operand& indices, int64_t attribute);

  GatherKernel(Describe describe, int64_t attribute) : describe_(describe), attribute_(attribute) {}

  std::string_view name() const override { return "gather"; }
  Halves reads_halves(std::size_t input) const override {
    return input == 0 ? Halves::Copied : Halves::Refused;
  }

  AxisOrder output_order(InputViews /*inputs*/, const Shape& output) const override {
    return row_major(output.size());
  }

  void encode(const Call& call, Encoder& encoder) const override {
    const Operand& y = call.outputs[0];
    Move move{y.type, y.shape, y.strides, {}};
    describe_(move, call.inputs[0], call.inputs[1], attribute_);
    move.indices.resize(y.rank());
    const Argument from = encoder.input(0);
    const Argument to = encoder.output(0);
    Axes axes = move.axes(index_words(call));
    const MoveParameters parameters = with_indices(move.parameters(axes, from, to), move, call);
    encoder.launch("gather", {from, encoder.input(1)}, {to, encoder.fault()}, parameters,
                   axes.groups());
  }

 private:
  Describe describe_;
  int64_t attribute_;
};

/// Sorts the updates by their targets, so that those of one element are applied in their order.
class ScatterKernel final : public Kernel {
 public:
  /// Without an axis, the indices are tuples.
  ScatterKernel(std::optional<int64_t> axis, Function function)
      : axis_(axis), function_(function) {}

  std::string_view name() const override { return "scatter"; }

  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override {
    return input == 2 ? Kernel::needs_copy(input, view) : std::nullopt;
  }

  void encode(const Call& call, Encoder& encoder) const override {
    const Operand& y = call.outputs[0];
    if (element_count(y.shape) > kLargestSortedInteger) unsupported("the output is too large");
    CopyKernel().encode(call, encoder);
    const int64_t updates = to_int(element_count(call.inputs[2].shape));
    if (updates == 0) return;
    const Argument targets = launch_targets(call, encoder);
    const auto rows = static_cast<int64_t>(targets.bytes / sizeof(uint));
    const Sorted sorted = launch_sort(targets, 1, rows, false, encoder);

    // A thread loops over the updates of its element, which may be all of those of its launch.
    const int64_t stretch = function_ == Function::Identity ? rows : 1 << 15;
    ScatterParameters p{.row = to_divisor(updates / rows),
                        .type = to_number_type(y.type),
                        .function = static_cast<int>(function_)};
    for (; p.begin < rows; p.begin = p.end) {
      p.end = to_int(std::min(p.begin + stretch, rows));
      encoder.launch("scatter", {sorted.values, sorted.positions, encoder.input(2)},
                     {encoder.output(0)}, p,
                     flat_groups(ceil_divide(int64_t{p.end - p.begin} * p.row.size, kWalkThreads)));
    }
  }

 private:
  /// Where in y each row of the updates starts.
  Argument launch_targets(const Call& call, Encoder& encoder) const {
    const Operand& indices = call.inputs[1];
    Move move{DataType::Int32, indices.shape, {}, {}};
    if (axis_) {
      gather_elements(move, call.outputs[0], indices, *axis_);
    } else {
      gather_tuples(move, call.outputs[0], indices, 0);
      move.shape.pop_back();
    }
    move.y = Strided::dense(move.shape).strides;
    const Axes axes = move.axes(index_words(call));
    const Argument targets = encoder.scratch(axes.count() * sizeof(uint));
    encoder.launch("scatter_targets", {{}, encoder.input(1)}, {targets, encoder.fault()},
                   with_indices({axes.walk()}, move, call), axes.groups());
    return targets;
  }

  std::optional<int64_t> axis_;
  Function function_;
};

KernelPtr lower_scatter(DataType type, std::optional<int64_t> axis, ops::ScatterReduction how) {
  using enum ops::ScatterReduction;
  constexpr std::array kFunctions = {std::pair{Add, Function::Add}, std::pair{Mul, Function::Mul},
                                     std::pair{Max, Function::Max}, std::pair{Min, Function::Min}};
  const std::size_t size = element_size(type);
  if (how == None && (size == 1 || size == 4 || size == 8)) {
    return std::make_unique<ScatterKernel>(axis, Function::Identity);
  }
  if (type != DataType::Float32 && type != DataType::Int32 && type != DataType::Int64)
    return nullptr;
  for (const auto& [reduction, function] : kFunctions) {
    if (how == reduction) return std::make_unique<ScatterKernel>(axis, function);
  }
  return nullptr;
}

}  // namespace

KernelPtr make_copier() { return std::make_unique<CopyKernel>(); }

KernelPtr lower_move(const Node& node, Lowering& /*lowering*/) {
  if (const auto* op = node.as<ops::Gather>()) {
    return std::make_unique<GatherKernel>(gather_slices, op->axis);
  }
  if (const auto* op = node.as<ops::GatherElements>()) {
    return std::make_unique<GatherKernel>(gather_elements, op->axis);
  }
  if (const auto* op = node.as<ops::GatherND>()) {
    return std::make_unique<GatherKernel>(gather_tuples, op->batch_rank);
  }
  if (const auto* op = node.as<ops::ScatterElements>()) {
    return lower_scatter(node.inputs[0]->type, op->axis, op->reduction);
  }
  if (const auto* op = node.as<ops::ScatterND>()) {
    return lower_scatter(node.inputs[0]->type, std::nullopt, op->reduction);
  }
  if (const auto* op = node.as<ops::Blocks>()) return std::make_unique<BlocksKernel>(*op);
  const std::string_view name = node.op->name();
  if (name == "Tile") return std::make_unique<TileKernel>();
  if (name == "Range") return std::make_unique<TableKernel>(node.op, false);
  return name == "ConstantOfShape" ? std::make_unique<TableKernel>(node.op, true) : nullptr;
}

}  // namespace ferrule::gpu
