#include "ops/reductions/reduce.h"

#include <limits>

#include "graph/evaluate.h"
#include "ops/axis_set.h"
#include "ops/loops.h"
#include "ops/rules.h"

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

/// (x, axis): CumSum and CumProd.
class Cumulative final : public Op {
 public:
  Cumulative(bool multiplies, const Attributes& attributes)
      : multiplies_(multiplies),
        exclusive_(flag(attributes, "exclusive")),
        reverse_(flag(attributes, "reverse")) {}

  std::string_view name() const override { return multiplies_ ? "CumProd" : "CumSum"; }
  Arity arity() const override { return {2}; }

  DataType output_type(InputTypes inputs, std::size_t /*index*/) const override {
    expect_type(inputs[1], Types::Index, "axis");
    return expect_type(inputs[0], Types::Number, "input");
  }

  void infer(InputFacts inputs, OutputFacts outputs) const override {
    expect_scalar(inputs[1], "axis");
    outputs[0].shape = inputs[0]->shape;
  }

  void compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const override {
    const Tensor& x = inputs[0];
    const Lanes lanes(x.shape(), resolve_axis(scalar<int64_t>(inputs[1]), x.shape().size()));
    with_wide_type(x.type(), [&]<class T>(T) {
      lanes.transform<T>(x, outputs[0], [&](std::span<T> lane) {
        T total = multiplies_ ? 1 : 0;
        for (std::size_t i = 0; i < lane.size(); ++i) {
          T& value = lane[reverse_ ? lane.size() - 1 - i : i];
          const T before = total;
          total = multiplies_ ? multiply(total, value) : add(total, value);
          value = exclusive_ ? before : total;
        }
      });
    });
  }

 private:
  bool multiplies_;
  bool exclusive_;
  bool reverse_;
};

}  // namespace

void reduce(ReduceKind kind, const Tensor& x, std::span<const std::size_t> axes, Tensor& y) {
  if (x.size() == 0) {
    store<double>(std::vector(y.size(), of_nothing(kind, y.type())), y);
    return;
  }
  AxisOrder order = row_major(x.shape().size());
  std::erase_if(order, [&](std::size_t axis) { return std::ranges::binary_search(axes, axis); });
  order.insert(order.end(), axes.begin(), axes.end());
  const Tensor rows = arrange(x, Strided::dense(x.shape()).permuted(order));
  with_wide_type(is_exact(kind) ? x.type() : DataType::Float64, [&]<class T>(T) {
    std::vector<T> row(x.size() / y.size());
    std::vector<T> result(y.size());
    for (int64_t i = 0; i < std::ssize(result); ++i) {
      load<T>(rows, row, i * std::ssize(row));
      if constexpr (std::is_integral_v<T>) {
        result[i] = reduce_exactly<T>(kind, row);
      } else {
        result[i] = reduce_floats(kind, row);
      }
    }
    store<T>(result, y);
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

void Reduce::compute(Inputs inputs, Outputs outputs, const Workers& /*workers*/) const {
  reduce(kind, inputs[0], axes(TensorFacts(inputs)).value_or(AxisOrder{}), outputs[0]);
}

OpPtr make_cum_prod(const Attributes& attributes) {
  return std::make_shared<Cumulative>(true, attributes);
}

OpPtr make_cum_sum(const Attributes& attributes) {
  return std::make_shared<Cumulative>(false, attributes);
}

OpPtr make_reduce(ReduceKind kind, const Attributes& attributes) {
  return std::make_shared<Reduce>(kind, flag(attributes, "keepdims", true),
                                  flag(attributes, "noop_with_empty_axes"));
}

}  // namespace ferrule::ops
