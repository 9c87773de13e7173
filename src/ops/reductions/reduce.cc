#include "ops/reductions/reduce.h"

#include <limits>

#include "graph/evaluate.h"
#include "ops/axis_set.h"
#include "ops/rules.h"
#include "ops/shared_loops.h"

namespace ferrule::ops {
namespace {

using ReduceKind = Reduce::Kind;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <class T, class Step>
T fold(std::span<const T> values, T result, const Step& step) {
  for (const T value : values) result = step(result, value);
  return result;
}

/// For a row that is not empty, and a kind that stays among the integers.
template <class T>
T reduce_exactly(ReduceKind kind, std::span<const T> row) {
  switch (kind) {
    case ReduceKind::Prod:
      return fold<T>(row, 1, [](T a, T b) { return multiply(a, b); });
    case ReduceKind::Min:
      return fold<T>(row, row[0], [](T a, T b) { return smaller(a, b); });
    case ReduceKind::Max:
      return fold<T>(row, row[0], [](T a, T b) { return larger(a, b); });
    case ReduceKind::L1:
      return fold<T>(row, 0, [](T a, T b) { return add(a, magnitude(b)); });
    case ReduceKind::SumSquare:
      return fold<T>(row, 0, [](T a, T b) { return add(a, multiply(b, b)); });
    default:
      const T sum = fold<T>(row, 0, [](T a, T b) { return add(a, b); });
      if (kind == ReduceKind::Sum) return sum;
      // The mean of equal values is that value, however their sum rounds or overflows.
      const bool are_equal = std::ranges::adjacent_find(row, std::not_equal_to()) == row.end();
      return are_equal ? row[0] : sum / static_cast<T>(row.size());
  }
}

bool is_exact(ReduceKind kind) {
  return kind != ReduceKind::L2 && kind != ReduceKind::LogSum && kind != ReduceKind::LogSumExp;
}

double reduce_floats(ReduceKind kind, std::span<const double> row) {
  if (is_exact(kind)) return reduce_exactly(kind, row);
  if (kind == ReduceKind::L2) return std::sqrt(reduce_exactly(ReduceKind::SumSquare, row));
  if (kind == ReduceKind::LogSum) return std::log(reduce_exactly(ReduceKind::Sum, row));
  const double top = reduce_exactly(ReduceKind::Max, row);
  if (!std::isfinite(top)) return top;
  return top +
         std::log(fold(row, 0.0, [&](double sum, double x) { return sum + std::exp(x - top); }));
}

/// The result for no elements. An integer type takes the value that is nearest to it.
double of_nothing(ReduceKind kind, DataType type) {
  switch (kind) {
    case ReduceKind::Prod:
      return 1;
    case ReduceKind::Min:
      return kInfinity;
    case ReduceKind::Max:
      return type == DataType::Bool ? 0 : -kInfinity;
    case ReduceKind::LogSum:
    case ReduceKind::LogSumExp:
      return -kInfinity;
    default:
      return 0;
  }
}

}  // namespace

void reduce(ReduceKind kind, const Tensor& x, std::span<const std::size_t> axes, Tensor& y,
            const Workers& workers) {
  if (x.size() == 0) {
    store<double>(std::vector(y.size(), of_nothing(kind, y.type())), y);
    return;
  }
  AxisOrder order = row_major(x.shape().size());
  std::erase_if(order, [&](std::size_t axis) { return std::ranges::binary_search(axes, axis); });
  order.insert(order.end(), axes.begin(), axes.end());
  const Tensor rows = arrange(x, Strided::dense(x.shape()).permuted(order));
  with_wide_type(is_exact(kind) ? x.type() : DataType::Float64, [&]<class T>(T) {
    const Lanes lanes(Shape{std::ssize(y), std::ssize(x) / std::ssize(y)}, 1);
    map_lanes<T>(workers, lanes, rows, 1, y, 8, [&](std::span<const T> row, std::span<T> result) {
      if constexpr (std::is_integral_v<T>) {
        result[0] = reduce_exactly<T>(kind, row);
      } else {
        result[0] = reduce_floats(kind, row);
      }
    });
  });
}

std::string_view Reduce::name() const {
  constexpr std::array kNames = {"ReduceSum",    "ReduceMean",     "ReduceProd", "ReduceMin",
                                 "ReduceMax",    "ReduceL1",       "ReduceL2",   "ReduceSumSquare",
                                 "ReduceLogSum", "ReduceLogSumExp"};
  return kNames[static_cast<std::size_t>(kind)];
}

DataType Reduce::output_type(InputTypes inputs, std::size_t /*index*/) const {
  expect_type(inputs[1], Types::Index, "axes");
  return expect_type(inputs[0],
                     kind == Kind::Min || kind == Kind::Max ? Types::NumberOrBool : Types::Number,
                     "input");
}

std::optional<std::vector<std::size_t>> Reduce::axes(InputFacts inputs) const {
  const std::size_t rank = inputs[0]->rank();
  auto listed = distinct_axes(inputs[1], rank);
  if (!listed) return std::nullopt;
  if (listed->empty() && !noop_with_empty_axes) return row_major(rank);
  return listed;
}

void Reduce::infer(InputFacts inputs, OutputFacts outputs) const {
  Dims shape = inputs[0]->dims();
  if (const auto reduced = axes(inputs)) {
    for (auto axis = reduced->rbegin(); axis != reduced->rend(); ++axis) {
      shape[*axis] = 1;
      if (!keep_dims) shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(*axis));
    }
    outputs[0].shape = std::move(shape);
  } else if (keep_dims) {
    outputs[0].shape = unknown_dims(shape.size());
  } else if (product(inputs[1]->dims()) == 1 && !shape.empty()) {
    outputs[0].shape = unknown_dims(shape.size() - 1);
  }
}

void Reduce::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  reduce(kind, inputs[0], axes(TensorFacts(inputs)).value_or(AxisOrder{}), outputs[0], workers);
}

DataType GlobalLpPool::output_type(InputTypes inputs, std::size_t /*index*/) const {
  return common_type(inputs, Types::Float);
}

void GlobalLpPool::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_min_rank(inputs[0], 2, "input");
  Dims& shape = outputs[0].shape.emplace(inputs[0]->dims());
  std::fill(shape.begin() + 2, shape.end(), 1);
}

void GlobalLpPool::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  const Shape& shape = inputs[0].shape();
  const auto power = static_cast<double>(p);
  map_lanes<double>(workers, {shape, 2, shape.size()}, inputs[0], 1, outputs[0], 64,
                    [&](std::span<const double> plane, std::span<double> norm) {
                      double sum = 0;
                      for (const double x : plane) sum += std::pow(std::abs(x), power);
                      norm[0] = std::pow(sum, 1 / power);
                    });
}

OpPtr make_global_lp_pool(const Attributes& attributes) {
  return std::make_shared<GlobalLpPool>(bounded(attributes, "p", 1, 2));
}

OpPtr make_reduce(ReduceKind kind, const Attributes& attributes) {
  return std::make_shared<Reduce>(kind, flag(attributes, "keepdims", true),
                                  flag(attributes, "noop_with_empty_axes"));
}

}  // namespace ferrule::ops
