// Reductions over any axes, global pools among them.
#include "ops/reductions/reduce.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "cpu/reductions/lines.h"
#include "cpu/rows.h"
#include "cpu/simd/moves.h"
#include "ops/windows/pool.h"
#include "runtime/plain.h"

namespace ferrule::cpu {
namespace {

using ReduceKind = ops::Reduce::Kind;

simd::Fold fold_of(ReduceKind kind) {
  using simd::Fold;
  if (kind == ReduceKind::Prod) return Fold::Product;
  if (kind == ReduceKind::Min) return Fold::Min;
  if (kind == ReduceKind::Max) return Fold::Max;
  if (kind == ReduceKind::L1) return Fold::Sizes;
  if (kind == ReduceKind::L2 || kind == ReduceKind::SumSquare) return Fold::Squares;
  return kind == ReduceKind::LogSumExp ? Fold::LogSumExp : Fold::Sum;
}

bool has_fold(ReduceKind kind, DataType type) {
  if (type == DataType::Float32 || type == DataType::Float64) return true;
  if (type == DataType::Int32 || type == DataType::Int64)
    return kind != ReduceKind::L2 && kind != ReduceKind::LogSum && kind != ReduceKind::LogSumExp;
  return (kind == ReduceKind::Min || kind == ReduceKind::Max) &&
         (type == DataType::UInt8 || type == DataType::Int8 || type == DataType::Bool);
}

DataType type_of_totals(simd::Fold fold, DataType type) {
  if (!simd::widens(fold)) return type;
  return type == DataType::Int32 || type == DataType::Int64 ? DataType::Int64 : DataType::Float64;
}

/// The folds of a block's lines, in whichever type they have.
struct alignas(64) LineTotals {
  /// Turns the first `count`, of `terms` elements each, into results of `type`.
  const void* conclude(const simd::Routines& simd, ReduceKind kind, DataType type, int64_t count,
                       int64_t terms) {
    const auto replace = [&](auto* all, const auto& function) {
      std::transform(all, all + count, all, function);
    };
    const bool is_mean = kind == ReduceKind::Mean;
    if (type == DataType::Bool) replace(bytes, [](std::uint8_t x) { return x != 0; });
    if (!simd::widens(fold_of(kind))) return bytes;
    if (type == DataType::Int32 || type == DataType::Int64) {
      if (is_mean) replace(integers, [&](int64_t x) { return x / terms; });
      if (type == DataType::Int64) return integers;
      for (int64_t i = 0; i < count; ++i) narrow_integers[i] = static_cast<int32_t>(integers[i]);
      return narrow_integers;
    }
    const auto divisor = static_cast<double>(is_mean ? terms : 1);
    if (kind == ReduceKind::LogSum) replace(reals, [](double x) { return std::log(x); });
    if (type == DataType::Float32) {
      simd.reductions.narrow(count, reals, 1 / divisor, kind == ReduceKind::L2, narrow_reals);
      return narrow_reals;
    }
    if (kind == ReduceKind::L2) replace(reals, [](double x) { return std::sqrt(x); });
    if (is_mean) replace(reals, [&](double x) { return x / divisor; });
    return reals;
  }

  union {
    double reals[simd::Lines::kMostLines];
    int64_t integers[simd::Lines::kMostLines];
    std::uint8_t bytes[simd::Lines::kMostLines];
  };
  float narrow_reals[simd::Lines::kMostLines];
  std::int32_t narrow_integers[simd::Lines::kMostLines];
};

/// Each pass folds the longest run of axes that is left, in pieces if it is long. `out` has the
/// rank of `from`.
void reduce_in_passes(Stream& stream, ReduceKind kind, Operand from, const AxisOrder& axes,
                      const Operand& out) {
  const simd::Routines& simd = stream.simd;
  const int64_t results = element_count(out.shape);
  const int64_t terms = element_count(from.shape) / results;
  simd::Fold fold = fold_of(kind);
  const DataType type = type_of_totals(fold, from.type);
  const auto size = static_cast<int64_t>(element_size(type));
  for (int64_t pass = 0;; ++pass) {
    const std::size_t axis = join_axes({static_cast<Strided*>(&from), 1}, axes);
    Shape shape = from.shape;
    shape[axis] = 1;
    const int64_t lines = element_count(shape);
    Operand to{Strided::dense(std::move(shape), from.order()), type};
    std::vector<Strided> views{from, to};
    if (lines == results) views.push_back(out);
    const LineBlocks blocks(views, axis, from.type, {.cuts_rows = true, .cuts_columns = true});
    const bool is_last = lines == results && blocks.pieces() == 1;
    if (!is_last) {
      const int64_t floats = ceil_divide(lines * blocks.pieces() * size, sizeof(float));
      to.buffer = reinterpret_cast<std::byte*>(pass % 2 == 0 ? stream.shared_scratch(floats)
                                                             : stream.staging(floats));
    }
    const int64_t work = fold == simd::Fold::LogSumExp ? 3 : 1;
    blocks.for_each(stream, work, [&](const LineBlocks::Block& block, float* scratch) {
      LineTotals totals;
      simd.reductions.fold(fold, blocks.read(simd, block, from.buffer, scratch), totals.bytes);
      const auto put = [&](const void* values, const Operand& place, int64_t at, int64_t step) {
        const auto bytes = static_cast<int64_t>(element_size(place.type));
        simd.moves.copy(bytes, 1, block.count, {static_cast<const std::byte*>(values), 0, 1},
                        {place.buffer + (at * bytes), 0, step});
      };
      if (is_last) {
        put(totals.conclude(simd, kind, out.type, block.count, terms), out, block.offsets[2],
            blocks.step(2));
      } else {
        put(totals.bytes, to, block.offsets[1] + (block.piece * lines), blocks.step(1));
      }
    });
    if (is_last) return;
    to.shape[axis] = blocks.pieces();
    to.strides[axis] = lines;
    from = std::move(to);
    if (fold == simd::Fold::Squares || fold == simd::Fold::Sizes) fold = simd::Fold::Sum;
  }
}

/// Whether `mean` may be what rounding or overflow has made of `terms` copies of `first`.
bool may_be_mean_of_copies(double mean, double first, int64_t terms) {
  return std::isinf(mean) ||
         std::abs(mean - first) <= std::abs(first) * 0x1p-52 * static_cast<double>(terms);
}

bool may_be_mean_of_copies(int64_t /*mean*/, int64_t first, int64_t terms) {
  return first > INT64_MAX / terms || first < INT64_MIN / terms;
}

/// The mean of equal values is that value, even where there is no wider type to sum them in.
template <class T>
void mend_means(Stream& stream, const Operand& in, const AxisOrder& axes, const Operand& out) {
  Strided starts = in;
  Strided terms{Shape(in.rank(), 1), in.strides};
  for (const std::size_t axis : axes) std::swap(starts.shape[axis], terms.shape[axis]);
  const RowWalk line({terms});
  const RowWalk walk({out, starts});
  for_each_run(stream, walk, 4, [&](RowWalk::Offsets at, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      T& mean = out.elements<T>()[at[0] + (i * walk.step(0))];
      const T* first = in.elements<T>() + at[1] + (i * walk.step(1));
      if (mean == *first || !may_be_mean_of_copies(mean, *first, line.rows() * line.length()))
        continue;
      bool are_equal = true;
      line.for_each([&](RowWalk::Offsets row) {
        for (int64_t k = 0; k < line.length() && are_equal; ++k)
          are_equal = first[row[0] + (k * line.step(0))] == *first;
      });
      if (are_equal) mean = *first;
    }
  });
}

template <class T>
bool are_all_finite(const Operand& x) {
  const RowWalk walk({x});
  bool are_finite = true;
  walk.for_each([&](RowWalk::Offsets at) {
    for (int64_t i = 0; i < walk.length(); ++i)
      are_finite = are_finite && std::isfinite(x.elements<T>()[at[0] + (i * walk.step(0))]);
  });
  return are_finite;
}

class ReduceKernel final : public Kernel {
 public:
  /// Without `axes`, it is a Reduce whose axes only a run shows.
  ReduceKernel(OpPtr op, ReduceKind kind, std::optional<AxisOrder> axes)
      : op_(std::move(op)), kind_(kind), axes_(std::move(axes)) {}

  std::string_view name() const override { return "reduce"; }

  std::optional<AxisOrder> needs_copy(std::size_t input, const Strided& view) const override {
    return input == 0 ? std::nullopt : Kernel::needs_copy(input, view);
  }

  /// As the axes that remain lie in the input.
  AxisOrder output_order(InputViews inputs, const Shape& output) const override {
    AxisOrder order = inputs[0]->order();
    if (output.size() == order.size()) return order;
    if (!axes_) return row_major(output.size());
    std::erase_if(order, [&](std::size_t axis) { return std::ranges::count(*axes_, axis) > 0; });
    for (std::size_t& axis : order) axis -= std::ranges::lower_bound(*axes_, axis) - axes_->begin();
    return order;
  }

  bool can_write(const Strided& /*view*/) const override { return true; }

 private:
  AxisOrder axes_in(const Call& call) const {
    if (axes_) return *axes_;
    const Fact x{call.inputs[0].type, to_dims(call.inputs[0].shape)};
    const Fact list = call.inputs[1] ? Fact::of(runtime::to_tensor(call.inputs[1])) : Fact{};
    return static_cast<const ops::Reduce&>(*op_)
        .axes(std::array{&x, call.inputs[1] ? &list : nullptr})
        .value_or(AxisOrder{});
  }

  void compute(const Call& call, Stream& stream) const override {
    const Operand& in = call.inputs[0];
    const AxisOrder axes = axes_in(call);
    if (axes.empty() || element_count(in.shape) == 0) {
      runtime::run_plain(*op_, call, stream);
      return;
    }
    Operand out = call.outputs[0];
    for (std::size_t i = 0; out.rank() < in.rank(); ++i) {
      out.shape.insert(out.shape.begin() + static_cast<std::ptrdiff_t>(axes[i]), 1);
      out.strides.insert(out.strides.begin() + static_cast<std::ptrdiff_t>(axes[i]), 0);
    }
    reduce_in_passes(stream, kind_, in, axes, out);
    // One lane's part of a product may overflow where the whole, taken in order, does not.
    if (kind_ == ReduceKind::Prod &&
        ((in.type == DataType::Float32 && !are_all_finite<float>(out)) ||
         (in.type == DataType::Float64 && !are_all_finite<double>(out)))) {
      runtime::run_plain(*op_, call, stream);
    }
    if (kind_ != ReduceKind::Mean) return;
    if (in.type == DataType::Float64) mend_means<double>(stream, in, axes, out);
    if (in.type == DataType::Int64) mend_means<int64_t>(stream, in, axes, out);
  }

  OpPtr op_;
  ReduceKind kind_;
  std::optional<AxisOrder> axes_;
};

std::optional<ReduceKind> kind_of_global_pool(const Node& node) {
  if (node.as<ops::GlobalAveragePool>() != nullptr) return ReduceKind::Mean;
  if (node.as<ops::GlobalMaxPool>() != nullptr) return ReduceKind::Max;
  const auto* op = node.as<ops::GlobalLpPool>();
  if (op == nullptr || op->p > 2) return std::nullopt;
  return op->p == 1 ? ReduceKind::L1 : ReduceKind::L2;
}

}  // namespace

KernelPtr lower_reduce(const Node& node, const Lowering& /*lowering*/) {
  const Value& x = *node.inputs[0];
  if (const auto kind = kind_of_global_pool(node)) {
    if (!x.shape || x.rank() <= 2 || !has_fold(*kind, x.type)) return nullptr;
    return std::make_unique<ReduceKernel>(node.op, *kind, axes_from(2, x.rank()));
  }
  const auto* op = node.as<ops::Reduce>();
  if (op == nullptr || !has_fold(op->kind, x.type)) return nullptr;
  const std::vector<const Fact*> inputs(node.inputs.begin(), node.inputs.end());
  return std::make_unique<ReduceKernel>(node.op, op->kind,
                                        x.shape ? op->axes(inputs) : std::nullopt);
}

}  // namespace ferrule::cpu
