#include "ops/reductions/cumulative.h"

#include "ops/reductions/softmax.h"
#include "ops/rules.h"
#include "ops/shared_loops.h"

namespace ferrule::ops {
namespace {

class LogCumSumExp final : public LaneOp {
 public:
  using LaneOp::LaneOp;
  std::string_view name() const override { return "LogCumSumExp"; }

 private:
  void rescale(std::span<double> lane) const override {
    for (std::size_t i = 1; i < lane.size(); ++i) {
      const double top = larger(lane[i - 1], lane[i]);
      lane[i] =
          std::isfinite(top) ? top + std::log1p(std::exp(-std::abs(lane[i] - lane[i - 1]))) : top;
    }
  }
};

}  // namespace

Cumulative::Cumulative(bool multiplies, const Attributes& attributes)
    : multiplies(multiplies),
      exclusive(flag(attributes, "exclusive")),
      reverse(flag(attributes, "reverse")) {}

DataType Cumulative::output_type(InputTypes inputs, std::size_t /*index*/) const {
  expect_type(inputs[1], Types::Index, "axis");
  return expect_type(inputs[0], Types::Number, "input");
}

void Cumulative::infer(InputFacts inputs, OutputFacts outputs) const {
  expect_scalar(inputs[1], "axis");
  outputs[0].shape = inputs[0]->shape;
}

void Cumulative::compute(Inputs inputs, Outputs outputs, const Workers& workers) const {
  const Tensor& x = inputs[0];
  const Lanes lanes(x.shape(), resolve_axis(scalar<int64_t>(inputs[1]), x.shape().size()));
  with_wide_type(x.type(), [&]<class T>(T) {
    transform_lanes<T>(workers, lanes, x, outputs[0], 8, [&](std::span<T> lane) {
      T total = multiplies ? 1 : 0;
      for (std::size_t i = 0; i < lane.size(); ++i) {
        T& value = lane[reverse ? lane.size() - 1 - i : i];
        const T before = total;
        total = multiplies ? multiply(total, value) : add(total, value);
        value = exclusive ? before : total;
      }
    });
  });
}

OpPtr make_cum_prod(const Attributes& attributes) {
  return std::make_shared<Cumulative>(true, attributes);
}

OpPtr make_cum_sum(const Attributes& attributes) {
  return std::make_shared<Cumulative>(false, attributes);
}

OpPtr make_log_cum_sum_exp(const Attributes& attributes) {
  return std::make_shared<LogCumSumExp>(attributes.get<int64_t>("axis", 0));
}

}  // namespace ferrule::ops
